"""A concatenation as strided copies, one for each input, with as few dims as each copy needs.

From here on nothing knows of ranks, `dim` or memory formats: a copy is sizes and two sets of strides.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import numpy.typing as npt

from kernellab.ops.copy.conversion import Conversion, conversions
from kernellab.runtime.layout import Layout, merge_dims

Ints = npt.NDArray[np.int64]
Mask = npt.NDArray[np.bool_]
Dim = tuple[int, ...]

# Along fewer elements than this, gathering from as many streams is as good as transposing tiles.
_SHORTEST_TILE_SIDE = 8


@dataclass(frozen=True)
class Copies:
    """Copies of one kind. Every array has a row for each; offsets and strides are in bytes."""

    conversion: Conversion
    transposed: bool
    """Dim 0 is the fastest in the target and dim 1 in the source. Otherwise dims are in target order."""
    inputs: Ints
    misalignments: Ints
    """Of the first source element."""
    offsets: Ints
    """Of the first target element."""
    dims: Ints
    """Shape (copies, 3, rank): sizes, source strides, target strides. Innermost first; at least two dims."""
    target_misalignment: int

    def __len__(self) -> int:
        return len(self.inputs)

    def select(self, chosen: Mask) -> "Copies":
        return Copies(
            self.conversion,
            self.transposed,
            self.inputs[chosen],
            self.misalignments[chosen],
            self.offsets[chosen],
            self.dims[chosen],
            self.target_misalignment,
        )

    @property
    def sizes(self) -> Ints:
        return self.dims[:, 0]

    @property
    def source_strides(self) -> Ints:
        return self.dims[:, 1]

    @property
    def target_strides(self) -> Ints:
        return self.dims[:, 2]

    @cached_property
    def elements(self) -> Ints:
        return np.multiply.reduce(self.sizes, axis=1)

    @cached_property
    def bytes(self) -> Ints:
        """Loaded and stored."""
        return self.elements * (self.conversion.source.itemsize + self.conversion.target.itemsize)

    @cached_property
    def run_bytes(self) -> Ints:
        """The length of the innermost dim in the target."""
        return self.sizes[:, 0] * self.conversion.target.itemsize

    @cached_property
    def contiguous(self) -> Mask:
        """Whether neighbours along the fastest dims are neighbours in memory, on both sides."""
        return (self.source_strides[:, int(self.transposed)] == self.conversion.source.itemsize) & (
            self.target_strides[:, 0] == self.conversion.target.itemsize
        )

    def ordered(self, side: int, start: int) -> "Copies":
        """With the dims from `start` on sorted by source (1) or target (2) strides, and no idle ones."""
        dims, real = self.dims.copy(), self.sizes[:, start:] > 1
        order = np.where(real, dims[:, side, start:], np.iinfo(np.int64).max).argsort(axis=1)
        dims[:, :, start:] = np.take_along_axis(dims[:, :, start:], order[:, None], axis=2)
        return replace(self, dims=dims[:, :, : max(2, start + int(real.sum(axis=1).max()))])

    def padded_dims(self, rank: int) -> Ints:
        """A copy of `dims`, with outer dims of size one added."""
        dims = np.zeros((len(self), 3, rank), np.int64)
        dims[:, 0] = 1
        dims[:, :, : self.dims.shape[2]] = self.dims
        return dims


def joined(batches: Sequence[Copies]) -> Copies:
    """Copies with one conversion as one batch, with their dims in the target's order."""
    rank = max(copies.dims.shape[2] for copies in batches)
    parts = [
        (copies.inputs, copies.misalignments, copies.offsets, copies.padded_dims(rank)) for copies in batches
    ]
    inputs, misalignments, offsets, dims = map(np.concatenate, zip(*parts, strict=True))
    order, first = inputs.argsort(), batches[0]
    arrays = (inputs[order], misalignments[order], offsets[order], dims[order])
    return Copies(first.conversion, False, *arrays, first.target_misalignment).ordered(2, 0)


def copies_of(inputs: Sequence[Layout], dim: int, target: Layout) -> list[Copies]:
    """The copies for any inputs. Inputs that have the same layout are worked out once."""
    step = target.strides[dim] * target.dtype.itemsize
    places: defaultdict[Layout, list[tuple[int, int]]] = defaultdict(list)
    position = 0
    for index, layout in enumerate(inputs):
        if len(layout.shape) == len(target.shape):
            places[layout].append((index, position * step))
            position += layout.shape[dim]

    kinds: defaultdict[tuple[Conversion, bool], list[tuple[Layout, list[Dim]]]] = defaultdict(list)
    for layout in places:
        if 0 in layout.shape:
            continue
        flips = (layout.conjugated != target.conjugated, layout.negated != target.negated)
        for conversion in conversions(layout.dtype, target.dtype, *flips):
            transposed, dims = _loop_nest(layout, target, conversion)
            kinds[conversion, transposed].append((layout, dims))

    batches = []
    for (conversion, transposed), members in kinds.items():
        rank = max(2, *(len(dims) for _, dims in members))
        distinct = np.array([dims + [(1, 0, 0)] * (rank - len(dims)) for _, dims in members])
        rows = [
            (index, layout.misalignment + conversion.source_skip, offset + conversion.target_skip, member)
            for member, (layout, _) in enumerate(members)
            for index, offset in places[layout]
        ]
        indices, misalignments, offsets, which = np.array(sorted(rows)).T
        dims_of_each = distinct.transpose(0, 2, 1)[which]
        batches.append(
            Copies(conversion, transposed, indices, misalignments, offsets, dims_of_each, target.misalignment)
        )
    return batches


def _loop_nest(source: Layout, target: Layout, conversion: Conversion) -> tuple[bool, list[Dim]]:
    """Whether the copy is a transposition, and its dims."""
    source_size, target_size = source.dtype.itemsize, target.dtype.itemsize
    element = (1, conversion.source.itemsize, conversion.target.itemsize)
    dims: list[Dim] = [
        (size, source_stride * source_size, target_stride * target_size)
        for target_stride, size, source_stride in sorted(
            zip(target.strides, source.shape, source.strides, strict=True)
        )
    ]
    if conversion.is_plain and source_size > element[1]:
        # A complex128 is two words.
        dims.insert(0, (source_size // element[1], *element[1:]))
    dims = merge_dims(dims) or [element]

    fastest = min(range(len(dims)), key=lambda index: dims[index][1] or math.inf)
    if fastest and dims[0][1] and (dims[0][0] >= _SHORTEST_TILE_SIDE or fastest > 1):
        dims.insert(1, dims.pop(fastest))
        return True, dims
    # Where the target has gaps, each element is a run: other inputs fill the rest of its row.
    return False, dims if dims[0][2] == element[2] else [element, *dims]
