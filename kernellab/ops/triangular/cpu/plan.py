"""Which CPU kernel takes a loop nest, and the table that describes the loop nest to it."""

import math
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from kernellab.ops.triangular.loops import (
    CONTIGUOUS,
    COPYING,
    PADDING,
    TRANSPOSED,
    UNTRANSPOSED,
    Dim,
    LoopNest,
)
from kernellab.runtime.guards import Guard, Path

Ints = npt.NDArray[np.int64]

BODY, TRANSPOSER, RANK, ITEMS, DISTANCE, SKIP, ITEMSIZE, IN_PLACE, CLEARED, KEPT, LENGTH, DIMS = range(12)
"""The table: addresses of two kernels, facts of the loop nest, and its dims with strides in bytes. For small
matrices it ends in a pattern of `LENGTH` bytes, or a list of `LENGTH` elements, the first `KEPT` to copy.
Before a list is followed, the first `CLEARED` bytes of the matrix are zeroed."""
SIZE, SOURCE, TARGET, SLOPE, FIELDS = range(5)

_BYTES_PER_THREAD = 192 << 10
_ELEMENT_COST, _ROW_COST = 8, 128
_SHORT_ROW_BYTES = 128
_LARGEST_PATTERN_BYTES = 8 << 10
_LEAST_PATTERN_BYTES = 1 << 10
_MOST_LISTED, _FEW_ZEROS = 256, 4
_FEWEST_MATRICES = 16
_SHORTEST_TILE_SIDE = 16


@dataclass(frozen=True)
class Loop:
    """One parallel loop over `items`, which is worth cutting into at most `parts`."""

    table: Ints
    items: int
    parts: int


def _matrix_size(nest: LoopNest) -> int:
    return math.prod(dim.size for dim in nest.dims[: nest.matrix_rank])


_MANY = Guard[LoopNest](
    "many matrices",
    lambda nest: nest.matrix_rank > 0 and nest.elements >= _FEWEST_MATRICES * _matrix_size(nest),
    lambda nest: f"the same triangle does not recur {_FEWEST_MATRICES} times",
)
_SHORT_ROWS = Guard[LoopNest](
    "small matrices",
    lambda nest: (
        nest.row_bytes <= _SHORT_ROW_BYTES and _matrix_size(nest) * nest.itemsize <= _LARGEST_PATTERN_BYTES
    ),
    lambda nest: f"a matrix has {_matrix_size(nest):,} elements, in rows of {nest.row_bytes:,} bytes",
)
_BACK_TO_BACK = Guard[LoopNest](
    "back to back",
    lambda nest: nest.is_dense(nest.matrix_rank + 1),
    lambda nest: "the matrices do not follow one another, in the same order on both sides",
)
_TINY = Guard[LoopNest](
    "tiny matrices",
    lambda nest: _matrix_size(nest) <= _MOST_LISTED,
    lambda nest: f"a matrix has {_matrix_size(nest):,} elements, more than {_MOST_LISTED}",
)
_NO_BETTER_IN_TILES = Guard[LoopNest](
    "no room for tiles across the batch",
    lambda nest: (
        nest.source_fastest < nest.matrix_rank
        or min(dim.size for dim in nest.tiled_dims[:2]) < _SHORTEST_TILE_SIDE
    ),
    lambda nest: "the input is fastest along the batch, and rows are long enough for tiles",
)

PATTERN = Path("pattern", (COPYING, _MANY, _SHORT_ROWS, _BACK_TO_BACK))
LISTED = Path("listed", (_MANY, _TINY, _NO_BETTER_IN_TILES))
RUNS = Path("runs", (UNTRANSPOSED, CONTIGUOUS))
TILES = Path("tiles", (TRANSPOSED, CONTIGUOUS))
ELEMENTS = Path[LoopNest]("elements")
PATHS = (PATTERN, LISTED, RUNS, TILES, ELEMENTS)

DETAILS = {
    PATTERN.name: "the batch is one stream of vectors, masked by a pattern that repeats",
    LISTED.name: "each matrix follows one list of offsets to copy and to zero",
    RUNS.name: "each row is a run that is kept and a run of zeros, in vector loads and stores",
    TILES.name: "tiles that keep anything are transposed in registers; runs of zeros fill the rest",
    ELEMENTS.name: "one element at a time, a cached tile after another",
}


def plan_loop(path: Path[LoopNest], nest: LoopNest) -> Loop:
    header = [0] * DIMS
    header[DISTANCE], header[SKIP], header[ITEMSIZE] = nest.distance, nest.skip, nest.itemsize
    header[IN_PLACE] = nest.in_place
    dims, extra = nest.tiled_dims, np.empty(0, np.int64)
    if path is PATTERN or path is LISTED:
        dims = (*nest.dims[nest.matrix_rank :], PADDING)
        header[CLEARED:DIMS], extra = _pattern(nest) if path is PATTERN else _list(nest)
    header[RANK], header[ITEMS] = len(dims), math.prod(dim.size for dim in dims)
    fields = [field for dim in dims for field in _in_bytes(dim, nest.itemsize)]
    table = np.concatenate([np.array(header + fields, np.int64), extra])
    return Loop(table, header[ITEMS], _work(path, nest) // _BYTES_PER_THREAD)


def _work(path: Path[LoopNest], nest: LoopNest) -> int:
    """The bytes that a plain copy would move in the same time."""
    if path is PATTERN:
        return nest.bytes
    if path is LISTED or path is ELEMENTS:
        return max(nest.bytes, nest.bytes // nest.itemsize * _ELEMENT_COST)
    return nest.bytes + nest.elements // nest.dims[0].size * _ROW_COST


def _in_bytes(dim: Dim, itemsize: int) -> Dim:
    return Dim(dim.size, dim.source * itemsize, dim.target * itemsize, dim.slope)


def _matrix(nest: LoopNest) -> tuple[Ints, npt.NDArray[np.bool_]]:
    """Both offsets of each element of a matrix, in the target's order, and whether it is kept."""
    dims = np.array([_in_bytes(dim, nest.itemsize) for dim in reversed(nest.dims[: nest.matrix_rank])])
    sums = np.indices(dims[:, SIZE].tolist()).reshape(len(dims), -1).T @ dims[:, SOURCE:]
    return sums[:, :2], sums[:, 2] + nest.distance >= 0


def _pattern(nest: LoopNest) -> tuple[list[int], Ints]:
    mask = np.where(_matrix(nest)[1], 0xFF, 0).astype(np.uint8).repeat(nest.itemsize)
    # Whole matrices, and whole cache lines.
    period = math.lcm(len(mask), 64 if len(mask) < _LEAST_PATTERN_BYTES // 2 else 8)
    length = -(-_LEAST_PATTERN_BYTES // period) * period
    return [0, 0, length], np.tile(mask, length // len(mask)).view(np.int64)


def _list(nest: LoopNest) -> tuple[list[int], Ints]:
    offsets, kept = _matrix(nest)
    copied, size = offsets[:0] if nest.in_place else offsets[kept], len(offsets) * nest.itemsize
    # A result without gaps takes vectors of zeros faster than it takes single ones.
    is_cleared = not nest.in_place and offsets[-1, 1] + nest.itemsize == size and (~kept).sum() > _FEW_ZEROS
    listed = copied if is_cleared else np.concatenate([copied, offsets[~kept]])
    return [size if is_cleared else 0, len(copied), len(listed)], listed.ravel()
