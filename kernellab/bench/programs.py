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


@dataclass(frozen=True, kw_only=True)
class Program(Workload):
    """It lives in memory only, as no file can hold a function."""

    function: Callable[..., Any] = field(compare=False)
    make_arguments: Callable[[], tuple[Any, ...]] = field(compare=False)


def measure_program(program: Program, setup: Setup) -> Row:
    """The patched function is checked against the plain one. The floor counts its arguments and results."""
    patched = patch()
    functions = {OURS: patched(program.function), TORCH: program.function}
    try:
        arguments, expected = _seeded_run(program, functions[TORCH], setup.device)
        actual = _seeded_run(program, functions[OURS], setup.device)[1]
        fault = _first_difference(actual, expected, _USUAL_TOLERANCE)
        fault = fault and _first_difference(actual, expected, _tolerance_inside(program, arguments))
        functions[OURS](*arguments)  # Layouts that come again are planned, and that may compile.
    except Exception as error:
        return Row(program, "skipped" if is_out_of_memory(error) else "failed", reason_of(error))
    path = ", ".join(patched.to_kernellab) or "nothing"
    moved = max(1, sum(tensor.numel() * tensor.itemsize for tensor in tensors_in((arguments, expected))))
    del actual, expected
    calls = {name: partial(function, *arguments) for name, function in functions.items()}
    timings, errors = take_turns(calls, setup.device, setup.seconds)
    outcomes = {name: Measurement("failed", reason_of(error)) for name, error in errors.items()}
    for name, timing in timings.items():
        outcomes[name] = (
            Measurement("wrong", fault, timing) if fault and name == OURS else Measurement(timing=timing)
        )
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


def _first_difference(actual: list[torch.Tensor], expected: list[torch.Tensor], least: float) -> str | None:
    if len(actual) != len(expected):
        return f"returned {len(actual)} tensors, expected {len(expected)}"
    for one, wanted in zip(actual, expected, strict=True):
        values = wanted.values() if wanted.is_nested else wanted
        inexact = values.is_floating_point() or values.is_complex()
        largest = float(values.abs().nan_to_num(0, 0, 0).max()) if inexact and values.numel() else 0.0
        share = max(least, _TOLERANCES.get(wanted.dtype, 0))
        if fault := difference(one, wanted, 0, largest and largest * share):
            return fault.replace("the reference", "the unpatched result")
    return None
