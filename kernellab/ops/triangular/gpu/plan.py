"""Which Triton kernel takes a loop nest, on what grid, and in integers of what width.

Every grid has one axis, as only the first may be longer than 65,535.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from kernellab.ops.triangular.loops import (
    CONTIGUOUS,
    COPYING,
    IN_PLACE,
    PADDING,
    TRANSPOSED,
    UNTRANSPOSED,
    Dim,
    LoopNest,
    columns_of_at_least,
    rows_of_at_least,
)
from kernellab.runtime.boxes import box_block, cut_into_boxes
from kernellab.runtime.division import reciprocal
from kernellab.runtime.guards import Guard, Path
from kernellab.runtime.layout import ALIGNMENT, merge_dims


class KernelDim(NamedTuple):
    """A `Dim` as the kernels get it, with the multiplier and the shift that divide by its size."""

    size: Any
    source: Any
    target: Any
    slope: Any
    magic: Any
    shift: Any


_SOURCE, _TARGET, _SLOPE = map(Dim._fields.index, ("source", "target", "slope"))
USUAL_RANK = 3
SECTOR = 32


class Shape(NamedTuple):
    """What one program handles."""

    rows: int
    columns: int
    warps: int = 4


_VECTOR_BLOCK = Shape(1, 256)
_ELEMENT_BLOCK = Shape(1, 1024)
_WORD_BLOCK = Shape(1, 256)
_PACKED = {1: 4, 2: 2}
_ZERO_BLOCK = Shape(16, 8)
_ZERO_STEPS = 16
_LEAST_FOLDED_ROW = 64 << 10
# Tiles on odd widths share a sector of the result at each edge, which is costly, so they are wide and low.
_SCALAR_TILES = (Shape(16, 256, warps=8), Shape(16, 128))
_PACKED_TILES = (Shape(32, 256, warps=8),)
_VECTOR_TILES = (Shape(128, 128, warps=8), Shape(64, 64), Shape(32, 32, warps=1))
_MOST_BOXED_BYTES = 32 << 10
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
    tuples: tuple[tuple[Any, ...], ...]
    scalars: tuple[int, ...]


def _lanes(nest: LoopNest) -> int:
    return ALIGNMENT // nest.itemsize


def _whole_vectors(nest: LoopNest) -> bool:
    """Whether each run along either side's fastest dim is whole vectors, and starts on a boundary."""
    fastest = nest.source_fastest
    counts = [nest.dims[0].size, nest.dims[fastest].size, *(dim.target for dim in nest.dims[1:])]
    counts += [dim.source for at, dim in enumerate(nest.dims) if at != fastest]
    return math.gcd(*counts) % _lanes(nest) == 0


def _one_run(nest: LoopNest) -> bool:
    return nest.matrix_rank <= 2 and nest.is_dense(len(nest.dims))


def _would_idle(nest: LoopNest) -> bool:
    """Whether two in five lanes of packed tiles would, in a call that boxes can take instead."""
    width = nest.dims[0].size
    idle = -width % _PACKED_TILES[-1].columns
    return nest.itemsize < 4 and nest.elements >= _FEWEST_BOXED and 3 * idle >= 2 * width


_ALIGNED = Guard[LoopNest](
    "aligned start", lambda nest: nest.aligned, lambda nest: "a tensor starts between 16-byte boundaries"
)
_WHOLE_VECTORS = Guard[LoopNest](
    "whole vectors", _whole_vectors, lambda nest: "rows or columns start or end between 16-byte boundaries"
)
_VECTORS_FIT = Guard[LoopNest](
    "whole vectors, or one run",
    lambda nest: _whole_vectors(nest) or _one_run(nest),
    lambda nest: "rows start or end between 16-byte boundaries, and do not follow one another",
)
_RUNS_OF_SECTORS = Guard[LoopNest](
    "long rows",
    lambda nest: nest.row_bytes > 2 * SECTOR,
    lambda nest: f"a row of {nest.row_bytes} bytes is mostly its two ends",
)
_NARROW = Guard[LoopNest](
    "narrow or repeated elements",
    lambda nest: nest.itemsize < 4 or (nest.itemsize == 4 and not all(dim.source for dim in nest.dims)),
    lambda nest: f"elements of {nest.itemsize} bytes can afford to find their own offsets",
)
_DENSE_RESULT = Guard[LoopNest](
    "dense result",
    lambda nest: (
        not nest.target_misalignment
        and merge_dims([(dim.size, dim.target) for dim in nest.dims]) == [(nest.elements, 1)]
    ),
    lambda nest: "the result has gaps, or starts between 16-byte boundaries",
)
_COSTLY_ELEMENTS = Guard[LoopNest](
    "orders differ, or small elements",
    lambda nest: nest.source_fastest > 0 or (nest.itemsize < 4 and all(dim.source for dim in nest.dims)),
    lambda nest: "large or repeated elements that are read in order can afford to find their own offsets",
)
_MANY_BOXES = Guard[LoopNest](
    "several boxes",
    lambda nest: nest.elements >= _FEWEST_BOXED,
    lambda nest: f"{nest.elements:,} elements are not worth planning boxes for",
)
_FULL_TILES = Guard[LoopNest](
    "few idle lanes",
    lambda nest: not _would_idle(nest),
    lambda nest: f"rows of {nest.dims[0].size} narrow elements would leave much of their last tile empty",
)
_TILEABLE = (COPYING, TRANSPOSED, columns_of_at_least(16))

ZERO_RUNS = Path("zero runs", (IN_PLACE, CONTIGUOUS, _RUNS_OF_SECTORS))
VECTORS = Path("vectors", (COPYING, UNTRANSPOSED, CONTIGUOUS, _ALIGNED, _VECTORS_FIT))
VECTOR_TILES = Path("vector tiles", (*_TILEABLE, rows_of_at_least(16), CONTIGUOUS, _ALIGNED, _WHOLE_VECTORS))
TILES = Path("tiles", (*_TILEABLE, rows_of_at_least(96), _FULL_TILES))
WORDS = Path("words", (COPYING, UNTRANSPOSED, _NARROW, _DENSE_RESULT, rows_of_at_least(4)))
BOXES = Path("boxes", (COPYING, _COSTLY_ELEMENTS, _MANY_BOXES))
ELEMENTS = Path[LoopNest]("elements")
PATHS = (ZERO_RUNS, VECTORS, VECTOR_TILES, TILES, WORDS, BOXES, ELEMENTS)

DETAILS = {
    ZERO_RUNS.name: "a row's zeros go in aligned 16-byte stores, and singly at the ends",
    VECTORS.name: "16-byte loads and stores that may cross rows; a vector that keeps nothing is not loaded",
    VECTOR_TILES.name: "tiles transposed on the chip, with 16-byte loads of what is kept",
    TILES.name: "tiles transposed on the chip, with coalesced loads of single kept elements",
    WORDS.name: "loads of single kept elements, which are stored as whole words",
    BOXES.name: "boxes over several short dims, shuffled on the chip, with loads of single kept elements",
    ELEMENTS.name: "single elements in the result's order, each finding its own offsets",
}


def in_words(nest: LoopNest) -> LoopNest:
    """Triton has no 16-byte type, so such an element becomes a dim of two words."""
    if nest.itemsize <= 8:
        return nest
    doubled = [dim._replace(source=2 * dim.source, target=2 * dim.target) for dim in nest.dims]
    return replace(nest, dims=(Dim(2, 1, 1, 0), *doubled), itemsize=8, kept=2 * nest.kept)


def plan_launch(path: Path[LoopNest], nest: LoopNest, rank: int) -> Launch:
    """`rank` is the tensor's. Unlike the nest's it does not vary with the sizes, so it picks the kernel."""
    rank = max(rank, len(nest.dims))
    room = USUAL_RANK if rank <= USUAL_RANK else 1 << (rank - 1).bit_length()
    if path is ZERO_RUNS:
        return _zero_runs(_folded(nest, room), room)
    if path is VECTORS:
        return _vectors(nest, room)
    if path is WORDS:
        return _words(nest, room)
    if path is BOXES:
        return _boxes(nest, room)
    return _elements(nest, room) if path is ELEMENTS else _tiles(path, nest, room)


def _elements(nest: LoopNest, room: int) -> Launch:
    shape = _ELEMENT_BLOCK
    constants = {"BLOCK": shape.columns, "IN_PLACE": nest.in_place}
    programs = -(-nest.elements // shape.columns)
    return _launch("mask_elements", constants, shape, programs, nest, nest.dims, room, nest.elements)


def _vectors(nest: LoopNest, room: int) -> Launch:
    shape, lanes, width = _VECTOR_BLOCK, _lanes(nest), nest.dims[0].size
    # The most rows that one vector touches: it starts as late in a row as it can.
    touched = -(-(width - math.gcd(width, lanes) + lanes) // width) if nest.dims[1].size > 1 else 1
    constants = {"BLOCK": shape.columns, "ROWS": touched if touched <= 2 else lanes // 2}
    programs = -(-nest.elements // (shape.columns * lanes))
    return _launch("mask_vectors", constants, shape, programs, nest, nest.dims, room, nest.elements)


def _words(nest: LoopNest, room: int) -> Launch:
    # A word holds parts of two rows at most.
    shape, lanes = _WORD_BLOCK, min(_lanes(nest), 1 << nest.dims[0].size.bit_length() - 1)
    programs = -(-nest.elements // (shape.columns * lanes))
    constants = {"BLOCK": shape.columns, "LANES": lanes}
    return _launch("mask_words", constants, shape, programs, nest, nest.dims, room, nest.elements)


def _boxes(nest: LoopNest, room: int) -> Launch:
    block = box_block(nest.itemsize, nest.elements, _MOST_BOXED_BYTES)
    block = block._replace(warps=8) if nest.itemsize < 4 else block  # Distances take registers too.
    # Only kept elements are read, so long runs in the target are worth a few more programs.
    longer, boxes = (
        cut_into_boxes(nest.dims, nest.itemsize, block._replace(target_weight=one)) for one in (16, 4)
    )
    boxes = longer if longer.programs <= 1.25 * boxes.programs else boxes
    bits = _bits(nest, block.capacity)
    sides = [boxes.side(which, room, bits) for which in (_SOURCE, _TARGET, _SLOPE)]
    tuples = (boxes.grid(room, bits), boxes.shuffle(room, bits), *sides)
    constants = (("BLOCK", block.capacity), ("BOXES", block.boxes))
    return Launch(
        "mask_boxes", constants, block.warps, boxes.programs, nest.itemsize, bits, tuples, (nest.distance,)
    )


def _folded(nest: LoopNest, room: int) -> LoopNest:
    """A long row of nothing but zeros as enough rows for a program. They overlap by a few elements."""
    row, *outer = (dim for at, dim in enumerate(nest.dims) if dim.size > 1 or not at)
    if nest.kept or nest.row_bytes < _LEAST_FOLDED_ROW or len(outer) + 2 > room:
        return nest
    rows, pitch = _ZERO_BLOCK.rows, row.size // _ZERO_BLOCK.rows
    return replace(
        nest, dims=(row._replace(size=row.size - (rows - 1) * pitch), Dim(rows, pitch, pitch, 0), *outer)
    )


def _zero_runs(nest: LoopNest, room: int) -> Launch:
    shape, width = _ZERO_BLOCK, nest.dims[0].size
    # A row's first step starts on a sector boundary, which may lie before its zeros.
    steps = -(-(nest.row_bytes + SECTOR) // (shape.columns * ALIGNMENT))
    across = -(-steps // _ZERO_STEPS)
    height = nest.elements // width
    dims = (nest.dims[0]._replace(size=across), *nest.dims[1:])
    constants = {"ROWS": shape.rows, "COLUMNS": shape.columns}
    programs = across * -(-height // shape.rows)
    return _launch(
        "zero_runs", constants, shape, programs, nest, dims, room, width, height, -(-steps // across)
    )


def _tiles(path: Path[LoopNest], nest: LoopNest, room: int) -> Launch:
    columns, rows, *outer = nest.tiled_dims

    def grid(shape: Shape) -> tuple[Dim, Dim]:
        across, down = -(-columns.size // shape.columns), -(-rows.size // shape.rows)
        return columns._replace(size=across), rows._replace(size=down)

    packed = _PACKED.get(nest.itemsize, 1) if path is TILES and columns.target == 1 else 1
    covered = {
        shape: math.prod(dim.size for dim in grid(shape)) * shape.rows * shape.columns
        for shape in (_PACKED_TILES if packed > 1 else _SCALAR_TILES if path is TILES else _VECTOR_TILES)
        if shape.rows * shape.columns * nest.itemsize <= _LARGEST_TILE_BYTES
    }
    # Larger tiles touch longer runs of memory, and are worth a few idle lanes.
    shape = next(shape for shape in covered if covered[shape] <= 1.5 * min(covered.values()))
    constants = {
        "ROWS": shape.rows,
        "COLUMNS": shape.columns,
        "LANES": _lanes(nest) if path is VECTOR_TILES else 1,
        "PACKED": packed,
    }
    dims = (*grid(shape), *outer)
    programs = math.prod(dim.size for dim in dims)
    return _launch("mask_tiles", constants, shape, programs, nest, dims, room, columns.size, rows.size)


def _bits(nest: LoopNest, overrun: int) -> int:
    """The last program's indices run past the end, by less than `overrun`."""
    last_offset = max(sum((dim.size - 1) * dim[side] for dim in nest.dims) for side in (_SOURCE, _TARGET))
    return 32 if max(last_offset, nest.elements + overrun) < _FIRST_TOO_LARGE else 64


def _launch(
    kernel: str,
    constants: dict[str, int],
    shape: Shape,
    programs: int,
    nest: LoopNest,
    dims: Sequence[Dim],
    room: int,
    *scalars: int,
) -> Launch:
    bits = _bits(nest, shape.rows * shape.columns * ALIGNMENT * _ZERO_STEPS)
    padded = (*dims, *[PADDING] * (room - len(dims)))
    fields = tuple(KernelDim(*dim, *reciprocal(dim.size, bits)) for dim in padded)
    return Launch(
        kernel,
        tuple(constants.items()),
        shape.warps,
        programs,
        nest.itemsize,
        bits,
        (fields,),
        (nest.distance, *scalars),
    )
