"""The lessons' interactive plot, for a function of the user's own."""

import functools
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

from kernellab.bench.contenders import OURS, TORCH
from kernellab.bench.devices import is_out_of_memory
from kernellab.bench.programs import REFERENCE, Program, Version, checked_tolerance
from kernellab.interop.describing import describe, tensors_in
from kernellab.interop.forms import operation_named
from kernellab.lab.figures.explorer import Explorer
from kernellab.lab.sweeps.sweep import Grid, Sweep, UnfitError
from kernellab.lab.tracer.on_cpu import on_cpu
from kernellab.ops.operation import Operation
from kernellab.runtime.any_triton import watching
from kernellab.workloads import Workload

_SECONDS = 0.2


def explore_function(
    function: Callable[..., Any],
    arguments: Callable[..., Any],
    /,
    *,
    like: Any = None,
    **settings: Iterable[Any],
) -> Explorer:
    """Plot a function's time along the first setting, with torch and kernellab, and controls for the rest.

    Args:
        function: any torch code. It is timed as it is (`torch`) and inside `kl.patch()` (`kernellab`).
        arguments: takes one value of each setting by name, and gives the function's argument, or a tuple of
            them. Their device is where the function is timed.
        like: an operation, such as `torch.cumsum`, if `function` is your own version of it. It is then
            checked against the operation's definition, and races torch's and kernellab's. Or any other
            function, as a reference to check it against and to race. `tolerance=` is then no setting, but
            the error allowed, as a share of the largest value.
        settings: the values of each setting, such as `length=[128, 512, 2048]`.
    """
    if not callable(function) or not callable(arguments):
        raise TypeError(
            "explore_function(): expected your function, then a function that makes its arguments"
        )
    operation = _operation_like(like)
    is_version = like is not None and operation is None
    tolerance = checked_tolerance("explore_function", settings.pop("tolerance", None) if is_version else None)
    choices = {name: _by_label(name, values) for name, values in settings.items()}
    if not choices:
        raise ValueError("explore_function(): name a setting to sweep, such as length=[128, 512, 2048]")

    def make_arguments(labels: dict[str, Any]) -> tuple[Any, ...]:
        made = arguments(**{name: choices[name][label] for name, label in labels.items()})
        return made if isinstance(made, tuple) else (made,)

    start = {name: next(iter(values)) for name, values in choices.items()}
    first = make_arguments(start)
    device = "cuda" if any(tensor.is_cuda for tensor in tensors_in(first)) else "cpu"
    is_interpreted = like is not None and device == "cpu" and _launches_kernels(function, first)
    if is_interpreted and operation:
        like, operation = operation.torch_function, None

    @functools.cache
    def case(**labels: Any) -> Workload:
        name = ", ".join(f"{setting} {labels[setting]}" for setting in choices)
        make = functools.partial(make_arguments, labels)
        if operation:
            return replace(_described(operation, make), name=name, labels=labels)
        if like is None:
            return Program("program", (), name=name, labels=labels, function=function, make_arguments=make)
        return Version(
            "program",
            (),
            name=name,
            labels=labels,
            function=on_cpu()(function) if is_interpreted else function,
            make_arguments=make,
            reference=like,
            contender=_name_of(function),
            tolerance=tolerance,
            is_interpreted=is_interpreted,
        )

    ordered = [name for name, values in choices.items() if _rises(list(values))]
    grid = Grid(case, {name: list(values) for name, values in choices.items()}, start, ordered)
    mine = {} if operation is None else {_name_of(function): function}
    return Explorer(Sweep("own", device, grid, lambda: mine, _SECONDS), grid, next(iter(choices)))


def _operation_like(like: Any) -> Operation | None:
    try:
        return None if like is None else operation_named("explore_function", like)
    except ValueError:
        if callable(like):
            return None
        raise


def _launches_kernels(function: Callable[..., Any], arguments: tuple[Any, ...]) -> bool:
    launches: list[Any] = []
    # None of them runs. What else is wrong with the function is for its row to show.
    with watching().catching(launches.append), suppress(Exception):
        function(*arguments)
    return bool(launches)


def _by_label(name: str, values: Any) -> dict[Any, Any]:
    """A control shows numbers and text, so any other value goes by its name."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    labelled: dict[Any, Any] = {}
    for number, value in enumerate(values, start=1):
        label = _label(value)
        is_namesake = label in labelled and not isinstance(value, int | float | str)
        labelled[f"{label} #{number}" if is_namesake else label] = value
    if not labelled:
        raise ValueError(f"explore_function(): the setting {name} has no values")
    return labelled


def _label(value: Any) -> Any:
    if isinstance(value, int | float | str):
        return value
    if hasattr(value, "shape"):
        return f"{_label(value.dtype)} {_label(value.shape)}" if value.shape else value.item()
    if name := getattr(value, "__name__", None):
        return name
    return "×".join(map(str, value)) if isinstance(value, tuple | list) else str(value).removeprefix("torch.")


def _rises(labels: list[Any]) -> bool:
    numbers = all(isinstance(label, int | float) and not isinstance(label, bool) for label in labels)
    return numbers and all(low < high for low, high in pairwise(labels))


def _described(operation: Operation, make_arguments: Callable[[], tuple[Any, ...]]) -> Workload:
    try:
        return describe(operation, make_arguments(), {}, respell=False)
    except Exception as error:
        cause = (
            "there is too little memory" if is_out_of_memory(error) else f"{type(error).__name__}: {error}"
        )
        raise UnfitError(f"its arguments could not be made: {cause}") from error


def _name_of(function: Callable[..., Any]) -> str:
    name = getattr(function, "__name__", "")
    return (
        name if name.isidentifier() and name not in (OURS, TORCH, REFERENCE, "floor", "flag_gems") else "mine"
    )
