"""The lessons' interactive plot, for a function of the user's own."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any

from kernellab.bench.contenders import OURS, TORCH
from kernellab.bench.devices import is_out_of_memory
from kernellab.bench.programs import Program
from kernellab.interop.describing import describe, tensors_in
from kernellab.interop.forms import operation_named
from kernellab.lab.figures.explorer import Explorer
from kernellab.lab.sweeps.sweep import Grid, Sweep, UnfitError
from kernellab.ops.operation import Operation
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
            checked against the operation's definition, and races torch's and kernellab's.
        settings: the values of each setting, such as `length=[128, 512, 2048]`.
    """
    if not callable(function) or not callable(arguments):
        raise TypeError(
            "explore_function(): expected your function, then a function that makes its arguments"
        )
    choices = {name: _by_label(name, values) for name, values in settings.items()}
    if not choices:
        raise ValueError("explore_function(): name a setting to sweep, such as length=[128, 512, 2048]")
    operation = None if like is None else operation_named("explore_function", like)

    def make_arguments(labels: dict[str, Any]) -> tuple[Any, ...]:
        made = arguments(**{name: choices[name][label] for name, label in labels.items()})
        return made if isinstance(made, tuple) else (made,)

    @functools.cache
    def case(**labels: Any) -> Workload:
        name = ", ".join(f"{setting} {labels[setting]}" for setting in choices)
        make = functools.partial(make_arguments, labels)
        if operation is None:
            return Program("program", (), name=name, labels=labels, function=function, make_arguments=make)
        return replace(_described(operation, make), name=name, labels=labels)

    start = {name: next(iter(values)) for name, values in choices.items()}
    device = "cuda" if any(tensor.is_cuda for tensor in tensors_in(make_arguments(start))) else "cpu"
    ordered = [name for name, values in choices.items() if _rises(list(values))]
    grid = Grid(case, {name: list(values) for name, values in choices.items()}, start, ordered)
    mine = {} if operation is None else {_name_of(function): function}
    return Explorer(Sweep("own", device, grid, lambda: mine, _SECONDS), grid, next(iter(choices)))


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
    return name if name.isidentifier() and name not in (OURS, TORCH, "floor", "flag_gems") else "mine"
