"""Cutting a strided copy into boxes, for when no two dims are long enough to make a good tile.

A box spans as many of the source's fastest dims, and of the target's, as it takes to make long runs on both
sides. A program loads it in the source's order, shuffles it on the chip, and stores it in the target's. All
boxes have one shape, so a program works out the offsets inside a box once, and uses them for several. To
keep that so, the last box along a dim moves back until it fits. `gpu.boxes` is the kernels' half.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernellab.runtime.division import Steps, reciprocal, steps_of
from kernellab.runtime.layout import merge_dims

SIZE, SOURCE, TARGET = range(3)
"""A dim is a size, a stride on each side in elements, and any further strides that its user needs."""

BANKS = 32
_SECTOR = 32
_FEWEST_PROGRAMS = 2048


class Block(NamedTuple):
    """What one program takes: about so many `turns` of so many `boxes`, of up to `capacity` elements."""

    capacity: int
    warps: int
    boxes: int = 1
    turns: int = 1
    target_weight: int = 1
    """How many times longer its runs are in the target than in the source."""


class Cut(NamedTuple):
    """How programs share one dim."""

    programs: Any
    magic: Any
    shift: Any
    """For dividing by their number."""
    step: Any
    last: Any
    """Where the last box starts."""


class Grid(NamedTuple):
    """What a program needs to find its boxes."""

    volume: Any
    swizzle: Any
    """The bits of a place in shared memory that are flipped, so that threads do not queue at one bank."""
    looped: Any
    extent: Any
    """Of a box along the looped dim."""
    span: Any
    cuts: tuple[Cut, ...]


class Side(NamedTuple):
    """How offsets follow from a box, in one tensor."""

    inside: Steps
    strides: tuple[Any, ...]
    looped_stride: Any


def box_block(itemsize: int, elements: int, most_bytes: int) -> Block:
    """A turn is about 16 KiB. A program takes several, as working out its offsets costs more than one."""
    block = Block(1024, 4, min(16 // itemsize, 8))
    in_turn = block.capacity * block.boxes
    turns = min(most_bytes // (in_turn * itemsize), elements // (in_turn * _FEWEST_PROGRAMS))
    return block._replace(turns=max(turns, 1))


@dataclass(frozen=True)
class Boxes:
    dims: tuple[tuple[int, ...], ...]
    """The target's fastest comes first."""
    extents: tuple[int, ...]
    load_order: tuple[int, ...]
    looped: int
    """The dim along which a program's boxes lie."""
    span: int
    """How far they reach along it."""

    @property
    def volume(self) -> int:
        return math.prod(self.extents)

    @property
    def programs(self) -> int:
        return math.prod(-(-dim[SIZE] // step) for dim, step in zip(self.dims, self._steps, strict=True))

    @property
    def _steps(self) -> list[int]:
        return [self.span if at == self.looped else extent for at, extent in enumerate(self.extents)]

    @property
    def _shuffle(self) -> list[tuple[int, ...]]:
        """The box in the target's order, with the strides that it has once loaded."""
        strides, stride = {}, 1
        for at in self.load_order:
            strides[at] = stride
            stride *= self.extents[at]
        return merge_dims([(extent, strides[at]) for at, extent in enumerate(self.extents)]) or [(1, 1)]

    def grid(self, rank: int, bits: int) -> Grid:
        """For a kernel with room for `rank` dims."""
        # A stride with a large power of two would lead many threads to one bank.
        swizzle = BANKS - 1 if any(stride % 8 == 0 for _, stride in self._shuffle[:2]) else 0
        cuts = [Cut(0, 0, 0, 0, 0)] * rank
        for at, (dim, extent, step) in enumerate(zip(self.dims, self.extents, self._steps, strict=True)):
            count = -(-dim[SIZE] // step)
            cuts[at] = Cut(count, *reciprocal(count, bits), step, dim[SIZE] - extent)
        return Grid(self.volume, swizzle, self.looped, self.extents[self.looped], self.span, tuple(cuts))

    def shuffle(self, rank: int, bits: int) -> Steps:
        """From an element's place in the store to its place in the load."""
        return steps_of(self._shuffle, rank - 1, bits)

    def side(self, which: int, rank: int, bits: int) -> Side:
        """All but the target's follow the order of the load."""
        order = range(len(self.dims)) if which == TARGET else self.load_order
        inside = merge_dims([(self.extents[at], self.dims[at][which]) for at in order]) or [(1, 0)]
        strides = [dim[which] for dim in self.dims]
        padded = (*strides, *[0] * (rank - len(strides)))
        return Side(steps_of(inside, rank - 1, bits), padded, strides[self.looped])


def one_box(dims: Sequence[tuple[int, ...]]) -> Boxes:
    """All of the dims, loaded and stored in the order given."""
    sizes = tuple(dim[SIZE] for dim in dims)
    return Boxes(tuple(dims), sizes, tuple(range(len(dims))), 0, sizes[0])


def cut_into_boxes(dims: Sequence[tuple[int, ...]], itemsize: int, block: Block) -> Boxes:
    capacity, boxes = block.capacity, block.boxes * block.turns
    dims = sorted((dim for dim in dims if dim[SIZE] > 1), key=lambda dim: dim[TARGET]) or list(dims[:1])
    sizes, store_order = [dim[SIZE] for dim in dims], range(len(dims))
    load_order = sorted(store_order, key=lambda at: dims[at][SOURCE] or math.inf)
    if not dims[0][SOURCE] and sizes[0] >= BANKS:
        load_order = list(store_order)
    ones = [1] * len(dims)

    def both(run: int) -> list[int]:
        return _grown(_grown(ones, sizes, load_order, run), sizes, store_order, run * block.target_weight)

    def longest(box: Callable[[int], list[int]]) -> int:
        return bisect.bisect(range(1, capacity + 1), capacity, key=lambda run: math.prod(box(run)))

    read = _evened(_grown(ones, sizes, load_order, longest(both)), sizes, load_order, itemsize)
    run = longest(lambda run: _grown(read, sizes, store_order, run))
    extents = _evened(_grown(read, sizes, store_order, run), sizes, store_order, itemsize)

    counts = [-(-size // extent) for size, extent in zip(sizes, extents, strict=True)]
    looped = next((at for at in store_order if counts[at] >= boxes), counts.index(max(counts)))
    each = -(-counts[looped] // -(-counts[looped] // boxes))
    return Boxes(tuple(dims), tuple(extents), tuple(load_order), looped, each * extents[looped])


def _grown(extents: Sequence[int], sizes: Sequence[int], order: Sequence[int], run: int) -> list[int]:
    """A box that also holds about `run` elements that follow one another in this order."""
    grown = list(extents)
    for at in order:
        grown[at] = max(grown[at], min(sizes[at], run))
        if grown[at] < sizes[at]:
            break
        run //= sizes[at]
    return grown


def _evened(extents: list[int], sizes: Sequence[int], order: Sequence[int], itemsize: int) -> list[int]:
    """Trims the dim that cuts a run: to whole sectors, and so that the last box overlaps the least."""
    inner = itemsize
    for at in order:
        if extents[at] < sizes[at]:
            unit = _SECTOR // math.gcd(_SECTOR, inner)
            unit = unit if sizes[at] % unit == 0 and extents[at] >= unit else 1
            count = -(-sizes[at] // (extents[at] // unit * unit))
            extents[at] = -(-sizes[at] // (count * unit)) * unit
            break
        inner *= sizes[at]
    return extents
