"""A triangle as a nest of loops, in which no kernel needs to know rows from columns.

An element's signed *distance* from the diagonal is `column - row - diagonal` for `triu`, and the opposite for
`tril`. It is kept if that is not negative. Like an address, the distance is a sum of index times step, so
each dim simply has a third stride, its *slope*: +1, -1, or 0 in the batch. Loops can then be interchanged and
coalesced freely, and `triu`, `tril` and a plain copy are one kernel.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from kernellab.runtime.guards import Guard
from kernellab.runtime.layout import ALIGNMENT, Layout, merge_dims


class Dim(NamedTuple):
    """Strides count elements."""

    size: int
    source: int
    target: int
    slope: int


PADDING = Dim(1, 0, 0, 0)


@dataclass(frozen=True)
class LoopNest:
    dims: tuple[Dim, ...]
    """The target's fastest comes first. There are at least two."""
    distance: int
    """Of the first element."""
    itemsize: int
    kept: int
    in_place: bool
    aligned: bool
    """Whether both sides start on a 16-byte boundary."""
    skip: int = 0
    """Bytes at the start of the target that an in-place call need not visit."""
    target_misalignment: int = 0

    @property
    def elements(self) -> int:
        return math.prod(dim.size for dim in self.dims)

    @property
    def bytes(self) -> int:
        return self.itemsize * (self.elements - self.kept if self.in_place else self.elements + self.kept)

    @property
    def row_bytes(self) -> int:
        return self.dims[0].size * self.itemsize

    @property
    def source_fastest(self) -> int:
        """The dim along which the source is best read."""
        moving = [at for at, dim in enumerate(self.dims) if dim.source]
        return min(moving, key=lambda at: self.dims[at].source) if self.dims[0].source else 0

    @property
    def tiled_dims(self) -> tuple[Dim, ...]:
        """The dims with the source's fastest in second place, unless it is in first."""
        second = self.source_fastest or 1
        return (self.dims[0], self.dims[second], *self.dims[1:second], *self.dims[second + 1 :])

    @property
    def matrix_rank(self) -> int:
        """How many leading dims it takes to include all that slope."""
        return max((at + 1 for at, dim in enumerate(self.dims) if dim.slope), default=0)

    def is_dense(self, rank: int) -> bool:
        """Whether the first `rank` dims are contiguous, in the same order on both sides."""
        merged = merge_dims([dim[:3] for dim in self.dims[:rank]])
        return all(dim[1:] == (1, 1) for dim in merged) and len(merged) <= 1


def count_kept(rising: int, falling: int, distance: int) -> int:
    """How many pairs of i < `rising` and j < `falling` have `distance + i - j >= 0`."""

    def corner(side: int) -> int:
        return max(side, 0) * (side + 1) // 2

    reach = distance + rising
    return corner(reach) - corner(reach - rising) - corner(reach - falling) + corner(distance - falling)


def loop_nest(source: Layout | None, target: Layout, diagonal: int, upper: bool) -> LoopNest:
    """The loop nest over a target that is not empty. Without a source, it is zeroed in place."""
    origin = source or target
    *batch, rows, columns = (
        Dim(*dim, 0) for dim in zip(target.shape, origin.strides, target.strides, strict=True)
    )
    rising, falling, distance = (columns, rows, -diagonal) if upper else (rows, columns, diagonal)
    distance = max(-rising.size, min(distance, falling.size))
    skip = 0
    if source is None:
        rising, falling, first = _cropped(rising, falling, distance)
        distance, skip = distance - first, first * falling.target * target.dtype.itemsize

    kept = count_kept(rising.size, falling.size, distance)
    if 0 < kept < rising.size * falling.size:
        rising, falling = rising._replace(slope=1), falling._replace(slope=-1)
    else:
        distance = 0 if kept else -1
    dims = sorted([*batch, rising, falling], key=lambda dim: dim.target)
    if not kept:
        origin, dims = target, [dim._replace(source=dim.target) for dim in dims]
    merged = [Dim(*dim) for dim in merge_dims(dims)] or [Dim(1, 1, 1, 0)]
    return LoopNest(
        dims=(*merged, PADDING) if len(merged) == 1 else tuple(merged),
        distance=distance,
        itemsize=target.dtype.itemsize,
        kept=kept * math.prod(dim.size for dim in batch),
        in_place=source is None,
        aligned=not (origin.misalignment | target.misalignment) % ALIGNMENT,
        skip=skip,
        target_misalignment=target.misalignment,
    )


def band_and_block(target: Layout, diagonal: int, upper: bool) -> tuple[LoopNest, LoopNest] | None:
    """In place: the rows or columns that the diagonal passes, and those after it, which hold only zeros."""
    rising, falling, sign = (-1, -2, 1) if upper else (-2, -1, -1)
    cut = target.shape[rising] - sign * diagonal
    if not 0 < cut < target.shape[falling]:
        return None

    def part(length: int, diagonal: int) -> LoopNest:
        shape = list(target.shape)
        shape[falling] = length
        return loop_nest(None, target._replace(shape=tuple(shape)), diagonal, upper)

    block = part(target.shape[falling] - cut, diagonal + sign * cut)
    return part(cut, diagonal), replace(block, skip=cut * target.strides[falling] * target.dtype.itemsize)


def _cropped(rising: Dim, falling: Dim, distance: int) -> tuple[Dim, Dim, int]:
    """The box around the zeros, and where along `falling` it starts: a wide matrix may have very few."""
    first = max(0, min(distance + 1, falling.size - 1))
    reach = max(1, min(rising.size, falling.size - 1 - distance))
    return rising._replace(size=reach), falling._replace(size=falling.size - first), first


def _why_gaps(nest: LoopNest) -> str:
    source, target = nest.dims[nest.source_fastest].source, nest.dims[0].target
    return f"the nearest neighbours are {source} elements apart in the input, and {target} in the result"


IN_PLACE = Guard[LoopNest](
    "in place", lambda nest: nest.in_place, lambda nest: "the kept elements must be copied"
)
COPYING = Guard[LoopNest](
    "out of place", lambda nest: not nest.in_place, lambda nest: "there is nothing to copy"
)
TRANSPOSED = Guard[LoopNest](
    "orders differ",
    lambda nest: nest.source_fastest > 0,
    lambda nest: "the input can be read in the result's order, so nothing needs transposing",
)
UNTRANSPOSED = Guard[LoopNest](
    "orders agree",
    lambda nest: nest.source_fastest == 0,
    lambda nest: "the input and the result are fastest along different dims",
)
CONTIGUOUS = Guard[LoopNest](
    "no gaps", lambda nest: nest.dims[nest.source_fastest].source == nest.dims[0].target == 1, _why_gaps
)


def rows_of_at_least(count: int) -> Guard[LoopNest]:
    return Guard(
        "long rows",
        lambda nest: nest.dims[0].size >= count,
        lambda nest: f"rows have {nest.dims[0].size} elements, fewer than {count}",
    )


def columns_of_at_least(count: int) -> Guard[LoopNest]:
    return Guard(
        "room for a tile",
        lambda nest: nest.tiled_dims[1].size >= count,
        lambda nest: f"a tile would have {nest.tiled_dims[1].size} rows, fewer than {count}",
    )
