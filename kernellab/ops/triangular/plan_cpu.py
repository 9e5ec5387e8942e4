"""Which CPU kernel takes a walk, and the table that describes the walk to it."""

import math
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from kernellab.ops.triangular.walk import (
    CONTIGUOUS,
    COPYING,
    PADDING,
    TRANSPOSED,
    UNTRANSPOSED,
    Dim,
    Walk,
)
from kernellab.runtime.guards import Guard, Path

Ints = npt.NDArray[np.int64]

BODY, TRANSPOSER, RANK, ITEMS, MARGIN, SKIP, ITEMSIZE, IN_PLACE, KEPT, LENGTH, DIMS = range(11)
"""The table: addresses of two kernels, facts of the walk, its dims with strides in bytes, and last, for small
matrices, a pattern of `LENGTH` bytes or a list of `LENGTH` elements whose first `KEPT` are copied."""
SIZE, SOURCE, TARGET, SLOPE, FIELDS = range(5)

_BYTES_PER_THREAD = 192 << 10
_ELEMENT_COST, _ROW_COST = 8, 128
_SHORT_ROW_BYTES = 128
_LARGEST_PATTERN_BYTES = 8 << 10
_LEAST_PATTERN_BYTES = 1 << 10
_MOST_LISTED = 256
_FEWEST_MATRICES = 16
_SHORTEST_TILE_SIDE = 16


@dataclass(frozen=True)
class Loop:
    """One parallel loop over `items`, which is worth cutting into at most `parts`."""

    table: Ints
    items: int
    parts: int


def _matrix_size(walk: Walk) -> int:
    return math.prod(dim.size for dim in walk.dims[: walk.matrix_rank])


_MANY = Guard[Walk](
    "many matrices",
    lambda walk: walk.matrix_rank > 0 and walk.elements >= _FEWEST_MATRICES * _matrix_size(walk),
    lambda walk: f"the same triangle does not recur {_FEWEST_MATRICES} times",
)
_SHORT_ROWS = Guard[Walk](
    "small matrices",
    lambda walk: (
        walk.row_bytes <= _SHORT_ROW_BYTES and _matrix_size(walk) * walk.itemsize <= _LARGEST_PATTERN_BYTES
    ),
    lambda walk: f"a matrix has {_matrix_size(walk):,} elements, in rows of {walk.row_bytes:,} bytes",
)
_BACK_TO_BACK = Guard[Walk](
    "back to back",
    lambda walk: walk.is_dense(walk.matrix_rank + 1),
    lambda walk: "the matrices do not follow one another, in the same order on both sides",
)
_TINY = Guard[Walk](
    "tiny matrices",
    lambda walk: _matrix_size(walk) <= _MOST_LISTED,
    lambda walk: f"a matrix has {_matrix_size(walk):,} elements, more than {_MOST_LISTED}",
)
_NO_BETTER_IN_TILES = Guard[Walk](
    "no room for tiles across the batch",
    lambda walk: (
        walk.source_fastest < walk.matrix_rank
        or min(dim.size for dim in walk.tiled_dims[:2]) < _SHORTEST_TILE_SIDE
    ),
    lambda walk: "the input is fastest along the batch, and rows are long enough for tiles",
)

PATTERN = Path("pattern", (COPYING, _MANY, _SHORT_ROWS, _BACK_TO_BACK))
LISTED = Path("listed", (_MANY, _TINY, _NO_BETTER_IN_TILES))
RUNS = Path("runs", (UNTRANSPOSED, CONTIGUOUS))
TILES = Path("tiles", (TRANSPOSED, CONTIGUOUS))
ELEMENTS = Path[Walk]("elements")
PATHS = (PATTERN, LISTED, RUNS, TILES, ELEMENTS)

DETAILS = {
    PATTERN.name: "the batch is one stream of vectors, masked by a pattern that repeats",
    LISTED.name: "each matrix follows one list of offsets to copy and to zero",
    RUNS.name: "each row is a run that is kept and a run of zeros, in vector loads and stores",
    TILES.name: "tiles that keep anything are transposed in registers; runs of zeros fill the rest",
    ELEMENTS.name: "one element at a time, a cached tile after another",
}


def plan_loop(path: Path[Walk], walk: Walk) -> Loop:
    header = [0] * DIMS
    header[MARGIN], header[SKIP], header[ITEMSIZE] = walk.margin, walk.skip, walk.itemsize
    header[IN_PLACE] = walk.in_place
    dims, extra = walk.tiled_dims, np.empty(0, np.int64)
    if path is PATTERN or path is LISTED:
        dims = (*walk.dims[walk.matrix_rank :], PADDING)
        header[KEPT], header[LENGTH], extra = _pattern(walk) if path is PATTERN else _list(walk)
    header[RANK], header[ITEMS] = len(dims), math.prod(dim.size for dim in dims)
    fields = [field for dim in dims for field in _in_bytes(dim, walk.itemsize)]
    table = np.concatenate([np.array(header + fields, np.int64), extra])
    return Loop(table, header[ITEMS], _work(path, walk) // _BYTES_PER_THREAD)


def _work(path: Path[Walk], walk: Walk) -> int:
    """The bytes that a plain copy would move in the same time."""
    if path is PATTERN:
        return walk.bytes
    if path is LISTED or path is ELEMENTS:
        return max(walk.bytes, walk.bytes // walk.itemsize * _ELEMENT_COST)
    return walk.bytes + walk.elements // walk.dims[0].size * _ROW_COST


def _in_bytes(dim: Dim, itemsize: int) -> Dim:
    return Dim(dim.size, dim.source * itemsize, dim.target * itemsize, dim.slope)


def _matrix(walk: Walk) -> tuple[Ints, npt.NDArray[np.bool_]]:
    """Both offsets of each element of a matrix, in the target's order, and whether it is kept."""
    dims = np.array([_in_bytes(dim, walk.itemsize) for dim in reversed(walk.dims[: walk.matrix_rank])])
    sums = np.indices(dims[:, SIZE].tolist()).reshape(len(dims), -1).T @ dims[:, SOURCE:]
    return sums[:, :2], sums[:, 2] + walk.margin >= 0


def _pattern(walk: Walk) -> tuple[int, int, Ints]:
    mask = np.where(_matrix(walk)[1], 0xFF, 0).astype(np.uint8).repeat(walk.itemsize)
    # Whole matrices, and whole cache lines.
    period = math.lcm(len(mask), 64 if len(mask) < _LEAST_PATTERN_BYTES // 2 else 8)
    length = -(-_LEAST_PATTERN_BYTES // period) * period
    return 0, length, np.tile(mask, length // len(mask)).view(np.int64)


def _list(walk: Walk) -> tuple[int, int, Ints]:
    offsets, kept = _matrix(walk)
    copied = offsets[:0] if walk.in_place else offsets[kept]
    listed = np.concatenate([copied, offsets[~kept]])
    return len(copied), len(listed), listed.ravel()
