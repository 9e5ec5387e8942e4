"""The sizes and layouts on which a user's own function is tried."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count, product
from typing import Any, NamedTuple

import torch

from kernellab.lab.checker.inputs import laid_out
from kernellab.lab.tracer.tensors import is_plain, map_tensors, named_tensors

_SIZES = (3, 17, 64, 70)
"""Below a small block, just over one, a multiple of the usual ones, and several with a rest."""
_LONG, _LONG_LAST = 260, 1100

Point = dict[str, Any]


class Work(NamedTuple):
    """What a run did."""

    accesses: int
    block: int
    """The most lanes that one of them had."""


class Points:
    """Each combination of the settings, with awkward sizes for the parameters that have no value."""

    def __init__(self, arguments: Callable[..., Any], settings: Mapping[str, Any]) -> None:
        free, choices = _free(arguments, settings), [_listed(name, one) for name, one in settings.items()]
        self._small = dict(zip(free, _small(len(free)), strict=True))
        self._work: dict[str, Work] = {}
        self.first = [
            dict(zip([*free, *settings], sizes + values, strict=True))
            for sizes, values in product(dict.fromkeys(_sizes(len(free))), product(*choices))
        ]

    def is_empty(self, point: Point) -> bool:
        return any(point[name] == 0 for name in self._small)

    def longer(self, point: Point, work: Work) -> list[Point]:
        """A long size is doubled until it spans a few blocks, unless the blocks grow with it."""
        if repr(point) in self._work:
            return []
        self._work[repr(point)] = work
        grown = [name for name, size in self._small.items() if point[name] != size]
        small = self._work.get(repr(point | self._small))
        if len(grown) != 1 or not small or not _LONG <= (size := point[grown[0]]) <= 2 * work.block:
            return []
        is_within_few_blocks = work.block == small.block and work.accesses < 3 * small.accesses
        return [point | {grown[0]: 2 * size + 1}] if is_within_few_blocks else []


def _free(arguments: Callable[..., Any], settings: Mapping[str, Any]) -> list[str]:
    signature = inspect.signature(arguments)
    try:
        signature.bind_partial(**settings)
    except TypeError as error:
        raise TypeError(f"check_function(): the settings do not fit arguments{signature}: {error}") from None
    return [
        one.name
        for one in signature.parameters.values()
        if one.name not in settings and one.default is one.empty
        if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    ]


def _listed(name: str, values: Any) -> list[Any]:
    is_single = isinstance(values, str | torch.Tensor) or not isinstance(values, Iterable)
    if listed := [values] if is_single else list(values):
        return listed
    raise ValueError(f"check_function(): the setting {name} has no values")


def _small(rank: int) -> tuple[int, ...]:
    return tuple(3 + 2 * axis for axis in range(rank))


def _sizes(rank: int) -> Iterator[tuple[int, ...]]:
    """Two sizes of one input differ, or a kernel could mix them up unseen. At most one is large."""
    small = _small(rank)
    yield from ((1,) * rank, small, (16,) * min(rank, 3) + small[3:])
    for turn in range(len(_SIZES) if rank <= 3 else 0):
        yield tuple(_SIZES[(turn + axis) % len(_SIZES)] for axis in range(rank))
    for axis in range(rank):
        long = _LONG_LAST if axis == rank - 1 else _LONG
        for size in (*(() if axis else (0,)), 1, *(_SIZES[1:] if rank > 3 else ()), long):
            yield (*small[:axis], size, *small[axis + 1 :])


def variants(made: tuple[Any, ...], layouts: Sequence[str], thorough: bool) -> Iterator[tuple[Any, ...]]:
    """Each layout for all the tensors at once, and if `thorough` for each alone."""
    tensors = sum(1 for _ in named_tensors(made))
    for layout in layouts:
        for chosen in (None, *range(tensors if thorough and tensors > 1 else 0)):
            yield _laid_out(made, layout, chosen)


def _laid_out(made: tuple[Any, ...], layout: str, chosen: int | None) -> tuple[Any, ...]:
    numbers = count()

    def change(tensor: torch.Tensor) -> torch.Tensor:
        if chosen not in (None, next(numbers)) or not is_plain(tensor) or not tensor.ndim:
            return tensor
        return laid_out(tensor.detach(), layout).requires_grad_(tensor.requires_grad)

    return tuple(map_tensors(change, made))
