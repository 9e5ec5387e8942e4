"""Any function of a user's as a row of results: as it is, and inside `kl.patch()`."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import partial
from typing import Any

import torch

from kernellab.bench.comparison import difference
from kernellab.bench.contenders import OURS, TORCH
from kernellab.bench.devices import is_out_of_memory
from kernellab.bench.measuring import Setup, reason_of
from kernellab.bench.rows import Measurement, Row
from kernellab.bench.timing import rounded, take_turns
from kernellab.interop.api import patch, record
from kernellab.interop.describing import tensors_in
from kernellab.workloads import Workload
from kernellab.workloads.tensors import dtype_of
from kernellab.workloads.workload import tensor_specs

# Rounding errors grow through a model, so the bar is a share of the result's largest value.
_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2}
_USUAL_TOLERANCE = 1e-4
_MOST_INTERPRETED_BYTES = 2**21
REFERENCE = "reference"


@dataclass(frozen=True, kw_only=True)
class Program(Workload):
    """It lives in memory only, as no file can hold a function."""

    function: Callable[..., Any] = field(compare=False)
    make_arguments: Callable[[], tuple[Any, ...]] = field(compare=False)


@dataclass(frozen=True, kw_only=True)
class Version(Program):
    """A user's own version of a reference of theirs."""

    reference: Callable[..., Any] = field(compare=False)
    contender: str
    tolerance: float | None = None
    is_interpreted: bool = False
    """Whether its kernels run in an interpreter, whose time says nothing."""


def measure_program(program: Program, setup: Setup) -> Row:
    """The patched function is checked against the plain one. The floor counts its arguments and results."""
    if isinstance(program, Version):
        return _measure_version(program, setup)
    patched = patch()
    functions = {OURS: patched(program.function), TORCH: program.function}
    try:
        arguments, expected = _seeded_run(program, functions[TORCH], setup.device)
        actual = _seeded_run(program, functions[OURS], setup.device)[1]
        fault = _first_difference(actual, expected, None)
        fault = fault and _first_difference(actual, expected, _tolerance_inside(program, arguments))
        functions[OURS](*arguments)  # Layouts that come again are planned, and that may compile.
    except Exception as error:
        return Row(program, "skipped" if is_out_of_memory(error) else "failed", reason_of(error))
    path = ", ".join(patched.to_kernellab) or "nothing"
    moved = _bytes_in((arguments, expected))
    del actual, expected
    calls = {name: partial(function, *arguments) for name, function in functions.items()}
    return _row(program, setup, moved, path, _raced(calls, setup, {OURS: fault}))


def _measure_version(version: Version, setup: Setup) -> Row:
    try:
        arguments, expected = _seeded_run(version, version.reference, setup.device)
    except Exception as error:
        return Row(version, "skipped" if is_out_of_memory(error) else "failed", reason_of(error))
    name, moved = version.contender, _bytes_in((arguments, expected))
    calls, fault, untimed = {REFERENCE: partial(version.reference, *arguments)}, None, {}
    if version.is_interpreted and moved > _MOST_INTERPRETED_BYTES:
        untimed[name] = Measurement("skipped", "too large to be checked without a GPU")
    else:
        try:
            own, actual = _seeded_run(version, version.function, setup.device)
            fault = _first_difference(actual, expected, version.tolerance, "the reference")
            calls = {name: partial(version.function, *own), **calls}
            del actual
        except Exception as error:
            untimed[name] = Measurement("skipped" if is_out_of_memory(error) else "failed", reason_of(error))
    del expected
    if version.is_interpreted and name in calls:
        del calls[name]
        right = Measurement("skipped", "its values are right, but only a GPU can time a Triton kernel")
        untimed[name] = Measurement("failed", fault) if fault else right
    return _row(version, setup, moved, "", untimed | _raced(calls, setup, {name: fault}))


def _bytes_in(values: Any) -> int:
    return max(1, sum(tensor.numel() * tensor.itemsize for tensor in tensors_in(values)))


def _raced(
    calls: Mapping[str, Callable[[], Any]], setup: Setup, faults: Mapping[str, str | None]
) -> dict[str, Measurement]:
    timings, errors = take_turns(calls, setup.device, setup.seconds)
    outcomes = {name: Measurement("failed", reason_of(error)) for name, error in errors.items()}
    for name, timing in timings.items():
        fault = faults.get(name)
        outcomes[name] = Measurement("wrong", fault, timing) if fault else Measurement(timing=timing)
    return outcomes


def _row(program: Program, setup: Setup, moved: int, path: str, outcomes: Mapping[str, Measurement]) -> Row:
    floor_us = rounded(moved / setup.bandwidth_gbs / 1e3)
    return Row(program, least_bytes=moved, floor_us=floor_us, path=path, contenders=outcomes)


def _seeded_run(
    program: Program, function: Callable[..., Any], device: torch.device
) -> tuple[tuple[Any, ...], list[torch.Tensor]]:
    """Fresh arguments, as the function may change them, and the tensors that it returns."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(program.seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(program.seed)
        arguments = program.make_arguments()
        # Copies, in case the function returns a buffer that its next call overwrites.
        return arguments, [tensor.detach().clone() for tensor in _values_in(function(*arguments))]


def _values_in(result: Any) -> Iterator[torch.Tensor]:
    """Its tensors and its numbers, such as a loss's `item()`."""
    if isinstance(result, torch.Tensor):
        yield result if result.is_nested else result.to_dense()
    elif isinstance(result, int | float):
        yield torch.tensor(result, dtype=torch.float64)
    elif is_dataclass(result):
        yield from _values_in([getattr(result, one.name) for one in fields(result)])
    elif isinstance(result, tuple | list | Mapping):
        for part in result.values() if isinstance(result, Mapping) else result:
            yield from _values_in(part)


def _tolerance_inside(program: Program, arguments: tuple[Any, ...]) -> float:
    """A float32 result is no more exact than the narrowest call behind it."""
    with record() as calls:
        program.function(*arguments)
    if any(workload.kwargs.get("dropout_p") for workload in calls):
        return math.inf  # Ours draws other masks than torch's.
    dtypes = {dtype_of(spec) for workload in calls for spec in tensor_specs(workload)}
    return max(_TOLERANCES.get(dtype, _USUAL_TOLERANCE) for dtype in (torch.float32, *dtypes))


def checked_tolerance(caller: str, tolerance: Any) -> float | None:
    if tolerance is None or (isinstance(tolerance, int | float) and tolerance >= 0):
        return tolerance
    raise ValueError(f"{caller}(): tolerance must be a share of the largest value, but got {tolerance!r}")


def allowed_error(expected: torch.Tensor, share: float | None = None) -> float:
    """A share of the largest value. By default, the dtype decides which."""
    values = expected.values() if expected.is_nested else expected
    if not (values.is_floating_point() or values.is_complex()) or not values.numel():
        return 0.0
    largest = float(values.detach().abs().nan_to_num(0, 0, 0).max())
    return largest and largest * (_TOLERANCES.get(values.dtype, _USUAL_TOLERANCE) if share is None else share)


def _first_difference(
    actual: list[torch.Tensor],
    expected: list[torch.Tensor],
    share: float | None,
    other: str = "the unpatched result",
) -> str | None:
    if len(actual) != len(expected):
        return f"returned {len(actual)} tensors, expected {len(expected)}"
    for one, wanted in zip(actual, expected, strict=True):
        if fault := difference(one, wanted, 0, allowed_error(wanted, share)):
            return fault.replace("the reference", other)
    return None
