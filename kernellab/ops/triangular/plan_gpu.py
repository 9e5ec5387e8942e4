"""Which Triton kernel takes a walk, on what grid, and in integers of what width.

Every grid has one axis, as only the first may be longer than 65,535.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from kernellab.ops.triangular.walk import (
    CONTIGUOUS,
    COPYING,
    IN_PLACE,
    PADDING,
    TRANSPOSED,
    UNTRANSPOSED,
    Dim,
    Walk,
    columns_of_at_least,
    rows_of_at_least,
)
from kernellab.runtime.boxes import box_block, cut_into_boxes
from kernellab.runtime.division import reciprocal
from kernellab.runtime.guards import Guard, Path
from kernellab.runtime.layout import ALIGNMENT

SIZE, SOURCE, TARGET, SLOPE, MAGIC, SHIFT, FIELDS = range(7)
"""A dim as the kernels get it: a `Dim`, then the multiplier and the shift that divide by its size."""

USUAL_RANK = 3
SECTOR = 32


class Shape(NamedTuple):
    """What one program handles."""

    rows: int
    columns: int
    warps: int = 4


_VECTOR_BLOCK = Shape(1, 256)
_ELEMENT_BLOCK = Shape(1, 1024)
_ZERO_BLOCK = Shape(16, 8)
_ZERO_STEPS = 16
# Tiles on odd widths share a sector of the result at each edge, which is costly, so they are wide and low.
_ROW_TILES = (Shape(4, 512),)
_SCALAR_TILES = (Shape(16, 256, warps=8), Shape(16, 128))
_VECTOR_TILES = (Shape(128, 128, warps=8), Shape(64, 64), Shape(32, 32, warps=1))
_LARGEST_TILE_BYTES = 32 << 10
_FEWEST_BOXED = 1 << 14
_FIRST_TOO_LARGE = 2**31


@dataclass(frozen=True)
class Launch:
    kernel: str
    constants: tuple[tuple[str, int], ...]
    warps: int
    programs: int
    itemsize: int
    bits: int
    """32 if every index and offset fits, else 64."""
    tuples: tuple[tuple[int, ...], ...]
    scalars: tuple[int, ...]


def _lanes(walk: Walk) -> int:
    return ALIGNMENT // walk.itemsize


def _whole_vectors(walk: Walk) -> bool:
    """Whether each run along either side's fastest dim is whole vectors, and starts on a boundary."""
    fastest = walk.source_fastest
    counts = [walk.dims[0].size, walk.dims[fastest].size, *(dim.target for dim in walk.dims[1:])]
    counts += [dim.source for at, dim in enumerate(walk.dims) if at != fastest]
    return math.gcd(*counts) % _lanes(walk) == 0


def _one_stretch(walk: Walk) -> bool:
    return walk.matrix_rank <= 2 and walk.is_dense(len(walk.dims))


_ALIGNED = Guard[Walk](
    "aligned start", lambda walk: walk.aligned, lambda walk: "a tensor starts between 16-byte boundaries"
)
_WHOLE_VECTORS = Guard[Walk](
    "whole vectors", _whole_vectors, lambda walk: "rows or columns start or end between 16-byte boundaries"
)
_VECTORS_FIT = Guard[Walk](
    "whole vectors, or one stretch",
    lambda walk: _whole_vectors(walk) or _one_stretch(walk),
    lambda walk: "rows start or end between 16-byte boundaries, and do not follow one another",
)
_RUNS_OF_SECTORS = Guard[Walk](
    "long rows",
    lambda walk: walk.row_bytes > 2 * SECTOR,
    lambda walk: f"a row of {walk.row_bytes} bytes is mostly its two ends",
)
_BYTES = Guard[Walk](
    "one-byte elements",
    lambda walk: walk.itemsize == 1,
    lambda walk: f"elements have {walk.itemsize} bytes, and only one-byte elements gain from this path",
)
_COSTLY_ELEMENTS = Guard[Walk](
    "orders differ, or small elements",
    lambda walk: walk.source_fastest > 0 or (walk.itemsize < 4 and all(dim.source for dim in walk.dims)),
    lambda walk: "large or repeated elements that are read in order can afford to find their own offsets",
)
_MANY_BOXES = Guard[Walk](
    "several boxes",
    lambda walk: walk.elements >= _FEWEST_BOXED,
    lambda walk: f"{walk.elements:,} elements are not worth planning boxes for",
)
_TILEABLE = (COPYING, TRANSPOSED, columns_of_at_least(16))

ZERO_RUNS = Path("zero runs", (IN_PLACE, CONTIGUOUS, _RUNS_OF_SECTORS))
VECTORS = Path("vectors", (COPYING, UNTRANSPOSED, CONTIGUOUS, _ALIGNED, _VECTORS_FIT))
VECTOR_TILES = Path("vector tiles", (*_TILEABLE, rows_of_at_least(16), CONTIGUOUS, _ALIGNED, _WHOLE_VECTORS))
TILES = Path("tiles", (*_TILEABLE, rows_of_at_least(96)))
ROWS = Path("rows", (COPYING, UNTRANSPOSED, _BYTES, rows_of_at_least(256), columns_of_at_least(4)))
BOXES = Path("boxes", (COPYING, _COSTLY_ELEMENTS, _MANY_BOXES))
ELEMENTS = Path[Walk]("elements")
PATHS = (ZERO_RUNS, VECTORS, VECTOR_TILES, TILES, ROWS, BOXES, ELEMENTS)

DETAILS = {
    ZERO_RUNS.name: "a row's zeros go in aligned 16-byte stores, and singly at the ends",
    VECTORS.name: "16-byte loads and stores that may cross rows; a vector that keeps nothing is not loaded",
    VECTOR_TILES.name: "tiles transposed on the chip, with 16-byte loads of what is kept",
    TILES.name: "tiles transposed on the chip, with coalesced loads of single kept elements",
    ROWS.name: "tiles of single elements, which need no division inside",
    BOXES.name: "boxes over several short dims, shuffled on the chip, with loads of single kept elements",
    ELEMENTS.name: "single elements in the result's order, each finding its own offsets",
}


def in_words(walk: Walk) -> Walk:
    """Triton has no 16-byte type, so such an element becomes a dim of two words."""
    if walk.itemsize <= 8:
        return walk
    doubled = [dim._replace(source=2 * dim.source, target=2 * dim.target) for dim in walk.dims]
    return replace(walk, dims=(Dim(2, 1, 1, 0), *doubled), itemsize=8, kept=2 * walk.kept)


def plan_launch(path: Path[Walk], walk: Walk, rank: int) -> Launch:
    """`rank` is the tensor's. Unlike the walk's it does not vary with the sizes, so it picks the kernel."""
    rank = max(rank, len(walk.dims))
    room = USUAL_RANK if rank <= USUAL_RANK else 1 << (rank - 1).bit_length()
    if path is ZERO_RUNS:
        return _zero_runs(walk, room)
    if path is VECTORS:
        return _vectors(walk, room)
    if path is BOXES:
        return _boxes(walk, room)
    return _elements(walk, room) if path is ELEMENTS else _tiles(path, walk, room)


def _elements(walk: Walk, room: int) -> Launch:
    shape = _ELEMENT_BLOCK
    constants = {"BLOCK": shape.columns, "IN_PLACE": walk.in_place}
    programs = -(-walk.elements // shape.columns)
    return _launch("mask_elements", constants, shape, programs, walk, walk.dims, room, walk.elements)


def _vectors(walk: Walk, room: int) -> Launch:
    shape, lanes, width = _VECTOR_BLOCK, _lanes(walk), walk.dims[0].size
    # The most rows that one vector touches: it starts as late in a row as it can.
    touched = -(-(width - math.gcd(width, lanes) + lanes) // width) if walk.dims[1].size > 1 else 1
    constants = {"BLOCK": shape.columns, "ROWS": touched if touched <= 2 else lanes // 2}
    programs = -(-walk.elements // (shape.columns * lanes))
    return _launch("mask_vectors", constants, shape, programs, walk, walk.dims, room, walk.elements)


def _boxes(walk: Walk, room: int) -> Launch:
    block = box_block(walk.itemsize)
    boxes = cut_into_boxes(walk.dims, walk.itemsize, block)
    bits = _bits(walk, block.capacity)
    sides = [boxes.side(which, room, bits) for which in (SOURCE, TARGET, SLOPE)]
    tuples = (boxes.grid(room, bits), boxes.shuffle(room, bits), *sides)
    constants = (("BLOCK", block.capacity), ("BOXES", block.boxes))
    return Launch(
        "mask_boxes", constants, block.warps, boxes.programs, walk.itemsize, bits, tuples, (walk.margin,)
    )


def _zero_runs(walk: Walk, room: int) -> Launch:
    shape, width = _ZERO_BLOCK, walk.dims[0].size
    # A row's first step starts on a sector boundary, which may lie before its zeros.
    steps = -(-(walk.row_bytes + SECTOR) // (shape.columns * ALIGNMENT))
    across = -(-steps // _ZERO_STEPS)
    height = walk.elements // width
    dims = (walk.dims[0]._replace(size=across), *walk.dims[1:])
    constants = {"ROWS": shape.rows, "COLUMNS": shape.columns}
    programs = across * -(-height // shape.rows)
    return _launch(
        "zero_runs", constants, shape, programs, walk, dims, room, width, height, -(-steps // across)
    )


def _tiles(path: Path[Walk], walk: Walk, room: int) -> Launch:
    columns, rows, *outer = walk.tiled_dims

    def grid(shape: Shape) -> tuple[Dim, Dim]:
        across, down = -(-columns.size // shape.columns), -(-rows.size // shape.rows)
        return columns._replace(size=across), rows._replace(size=down)

    covered = {
        shape: math.prod(dim.size for dim in grid(shape)) * shape.rows * shape.columns
        for shape in (_ROW_TILES if path is ROWS else _SCALAR_TILES if path is TILES else _VECTOR_TILES)
        if shape.rows * shape.columns * walk.itemsize <= _LARGEST_TILE_BYTES
    }
    # Larger tiles touch longer stretches of memory, and are worth a few idle lanes.
    shape = next(shape for shape in covered if covered[shape] <= 1.5 * min(covered.values()))
    constants = {
        "ROWS": shape.rows,
        "COLUMNS": shape.columns,
        "LANES": _lanes(walk) if path is VECTOR_TILES else 1,
        "TRANSPOSE": path is not ROWS,
    }
    dims = (*grid(shape), *outer)
    programs = math.prod(dim.size for dim in dims)
    return _launch("mask_tiles", constants, shape, programs, walk, dims, room, columns.size, rows.size)


def _bits(walk: Walk, overrun: int) -> int:
    """The last program's indices run past the end, by less than `overrun`."""
    last_offset = max(sum((dim.size - 1) * dim[side] for dim in walk.dims) for side in (SOURCE, TARGET))
    return 32 if max(last_offset, walk.elements + overrun) < _FIRST_TOO_LARGE else 64


def _launch(
    kernel: str,
    constants: dict[str, int],
    shape: Shape,
    programs: int,
    walk: Walk,
    dims: Sequence[Dim],
    room: int,
    *scalars: int,
) -> Launch:
    bits = _bits(walk, shape.rows * shape.columns * ALIGNMENT * _ZERO_STEPS)
    padded = (*dims, *[PADDING] * (room - len(dims)))
    fields = tuple(field for dim in padded for field in (*dim, *reciprocal(dim.size, bits)))
    return Launch(
        kernel,
        tuple(constants.items()),
        shape.warps,
        programs,
        walk.itemsize,
        bits,
        (fields,),
        (walk.margin, *scalars),
    )
