"""A launch that was caught, and what its programs report as they run.

This needs no Triton: Triton's interpreter and the NumPy executor both speak it.
"""

import inspect
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol


class BlockAsCondition(TypeError):
    """An `if` or a `while` was given a block of values, where it needs one."""


class Watcher(Protocol):
    def admit(self, kind: str, addresses: Any, mask: Any, width: int, order: str = "") -> Any:
        """Called before each `read`, `volatile read`, `write` or `atomic`. Gives the lanes to carry out.

        `order` is an atomic's `sem`, or `uncached` for a load that passes by the multiprocessor's own cache.
        """

    def done(self, changed: bool) -> None:
        """Called after each access, with whether memory is different for it."""

    def filler(self, shape: tuple[int, ...]) -> Any:
        """Float32 values for the masked lanes of a floating-point load with no `other`, if it has any."""

    def barrier(self) -> None: ...

    def tf32(self, values: Any) -> Any:
        """What a tensor core makes of a float32 operand of `tl.dot`."""

    def hint(self, value: int, multiple: int) -> None:
        """Called for `tl.multiple_of`, with the first value."""


@dataclass(frozen=True)
class Launch:
    kernel: Any
    grid: tuple[int, ...]
    arguments: Mapping[str, Any]
    """By name, with options such as `num_warps` among them."""
    variant: Any = None
    """Only the package's own launches have one."""
    config: str = ""
    """In words, the configuration that an autotuner gave it."""

    def values(self) -> Iterator[tuple[str, Any]]:
        """The arguments as tensors and Python's numbers, with tuples flattened."""
        for name, argument in self.arguments.items():
            yield from ((name, value) for value in _flattened(argument))


def _flattened(argument: Any) -> Iterator[Any]:
    if isinstance(argument, tuple):
        for item in argument:
            yield from _flattened(item)
    elif hasattr(argument, "block_shape"):
        yield argument.base
    else:
        yield argument.handle.data.item() if hasattr(argument, "handle") else argument


Receiver = Callable[[Launch], None]
Tune = Callable[[Any, Sequence[Any], Mapping[str, Any]], None]
"""Stands in for an autotuned kernel's `run`: it takes the tuner, the arguments and the keywords."""


def launch_of(kernel: Any, grid: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Launch:
    """What `kernel[grid](*arguments, **keywords)` asks for."""
    signature = inspect.signature(kernel.fn)
    own = {name: value for name, value in keywords.items() if name in signature.parameters}
    try:
        bound = signature.bind(*arguments, **own)
    except TypeError as error:
        names = ", ".join(signature.parameters)
        raise TypeError(f"the launch does not fit {kernel.fn.__name__}({names}): {error}") from None
    bound.apply_defaults()
    named = {**bound.arguments, **keywords}
    return Launch(kernel, _three_axes(grid(named) if callable(grid) else grid), named)


def _three_axes(grid: Any) -> tuple[int, ...]:
    fits = isinstance(grid, tuple | list) and 1 <= len(grid) <= 3
    if not fits or not all(hasattr(length, "__index__") for length in grid):
        raise TypeError(f"a grid is a tuple of one to three integers, such as (4,), but got {grid!r}")
    return (*map(operator.index, grid), 1, 1)[:3]


def first_config(tuner: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    run_config(tuner, configs_of(tuner, arguments, keywords)[0], arguments, keywords)


def configs_of(tuner: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    """Those that a GPU would try for this launch."""
    tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
    return list(tuner.prune_configs(keywords) if len(tuner.configs) > 1 else tuner.configs)


def run_config(
    tuner: Any, config: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], trials: int = 0
) -> None:
    """Launch with one configuration, after as many trial runs, with the hooks that a tuner calls."""
    named = {**dict(zip(tuner.arg_names, arguments, strict=False)), **keywords, **config.all_kwargs()}
    for left in reversed(range(trials + 1)):
        if trials and not left:
            tuner.pre_hook(named, reset_only=True)
        if config.pre_hook:
            config.pre_hook(named)
        if left:
            tuner.pre_hook(named)
        tuner.fn.run(*arguments, **keywords, **config.all_kwargs())
        if left:
            tuner.post_hook(named, exception=None)
