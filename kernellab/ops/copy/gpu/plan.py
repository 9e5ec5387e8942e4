"""How the programs of the copying kernels share the work.

One launch serves all copies of a kind. Its programs are numbered band by band, and in each band every copy
has slots in proportion to its size. So a huge input and a tiny one are balanced, and inputs that share rows
of the result write them at about the same time, while the rows are still in the L2 cache.
"""

import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from kernellab.ops.copy.conversion import WORDS, Conversion
from kernellab.ops.copy.copies import Copies, Ints, joined
from kernellab.ops.copy.gpu.paths import (
    BOXES,
    COLUMNS,
    ELEMENTS,
    PATHS,
    SECTOR,
    SHIFTED_RUNS,
    TILES,
    VECTOR_RUNS,
    VECTOR_TILES,
    WORD_RUNS,
    aligned,
    is_matrices,
    lanes_in,
    widths_of,
)
from kernellab.ops.copy.routing import Route, route
from kernellab.runtime.boxes import SOURCE, TARGET, box_block, cut_into_boxes
from kernellab.runtime.layout import ALIGNMENT
from kernellab.runtime.tuples import leaves

FIRST, SHARE, OFFSET, DIMS = range(4)
"""A record: its first slot in a band, its items per band, where it writes, then sizes, source strides and
target strides."""

USUAL_RANK = 4
"""Records have this many dims, or the next power of two that is enough: rank seldom compiles anything."""
USUAL_FIELDS = DIMS + 3 * USUAL_RANK
INLINE = 8
"""Up to this many records of the usual rank travel as kernel arguments. More need a table in GPU memory."""

SHIFT_MARGIN = 22
"""Bytes at the ends of a run that the shifting kernel copies singly, at least, so as to stay inside it."""

_OWN_LAUNCH_BYTES = 16 << 20
_MANY_INPUTS = 256
_FEWEST_LAUNCHED_APART = 1 << 18
_FEWEST_GATHERING = 2048
_WIDEST_TRANSPOSED = 16
_MOST_SHIFT = 3
_LEAST_ROWS_APART = 16 * SECTOR
_PACKED = {1: 4, 2: 2}
_SLOTS_PER_BAND = 256
_SLOTS_PER_COPY = 8


class Shape(NamedTuple):
    """One program's work: `rows` by `columns` accesses of `lanes` elements. A tile counts elements."""

    rows: int
    columns: int
    lanes: int = 1
    warps: int = 4
    depth: int = 2
    """Of gathered rows: the dims that columns and rows are counted through."""
    packed: int = 1
    """Of a tile of single elements: how many are stored as one word."""


# Finding its record costs a warp as much as moving 1.5 KiB, so shapes aim to give each warp this much.
_BYTES_PER_WARP = 2 << 10
_VECTOR_BLOCK = Shape(1, 1024, warps=8)
_SCALAR_BLOCK = Shape(1, 1024, warps=2)
_SHIFTED_BLOCK = Shape(1, 256, warps=1)
_GATHERED_ROWS = Shape(32, 256, warps=8)
_GATHERED_COLUMNS = Shape(128, 32, warps=8)
_VECTOR_TILES = (Shape(128, 128, warps=16), Shape(64, 64), Shape(32, 32, warps=1))
_SCALAR_TILES = (Shape(32, 256, warps=8), Shape(64, 32))
_NARROW_TILES = (Shape(32, 128),)
_MOST_BOXED_BYTES = 64 << 10
_LARGEST_TILE_BYTES = 32 << 10


@dataclass(frozen=True)
class Launch:
    route: Route
    kernel: str
    conversion: Conversion
    """Between the types that the kernel loads and stores. A plain copy's may be wider than its elements."""
    shape: Shape
    records: npt.NDArray[np.signedinteger]
    """32-bit if every index and offset fits, else 64-bit; the kernel computes in the same type."""
    owners: npt.NDArray[np.int32]
    """The record that each slot of a band belongs to."""
    programs: int
    rank: int
    shift: int = 0
    """A slot is 2 ** shift programs. Of gathered rows, a program takes so many turns."""

    @property
    def needs_table(self) -> bool:
        return len(self.records) > INLINE or self.records.shape[1] > USUAL_FIELDS


def plan_launches(batches: Sequence[Copies]) -> tuple[Launch, ...]:
    if len(batches) == 2 and batches[0].conversion == batches[1].conversion and _are_few(batches):
        return (_runs(Route(ELEMENTS, joined(batches))),)
    routes = (found for copies in batches for found in route(PATHS, copies, _worth_a_launch(copies)))
    return tuple(map(_launch, routes))


def _are_few(batches: Sequence[Copies]) -> bool:
    """Whether a second launch would cost more than reading a transposed input in the result's order."""
    return sum(int(copies.elements.sum()) for copies in batches) < _FEWEST_LAUNCHED_APART


def _worth_a_launch(copies: Copies) -> int:
    """The bytes that a faster path must take from a slower one. Whole words gain less than a table costs."""
    if len(copies) > INLINE and not copies.transposed and copies.conversion.source.itemsize >= 4:
        return sys.maxsize
    # Many inputs keep the host busier than the GPU, and each launch sends their addresses.
    return _OWN_LAUNCH_BYTES * (1 if copies.transposed else max(1, len(copies) // _MANY_INPUTS))


def _launch(found: Route) -> Launch:
    if found.path is COLUMNS:
        return _columns(found)
    if found.path is BOXES:
        return _boxes(found)
    if found.path is SHIFTED_RUNS:
        return _shifted_runs(found)
    return _tiles(found) if found.path in (VECTOR_TILES, TILES) else _runs(found)


def _runs(found: Route) -> Launch:
    path, copies = found
    width = {VECTOR_RUNS.name: ALIGNMENT, WORD_RUNS.name: 4}.get(path.name, 1)
    per_access = lanes_in(copies, width)
    conversion, lanes = _as_words(copies.conversion, per_access)
    shape = (_VECTOR_BLOCK if path is VECTOR_RUNS else _SCALAR_BLOCK)._replace(lanes=lanes)
    records = _records(copies.ordered(TARGET, 0) if copies.transposed else copies, per_access)
    return _banded(
        found, "copy_runs", conversion, shape, records, copies.elements // per_access, shape.columns
    )


def _shifted_runs(found: Route) -> Launch:
    copies = found.copies
    records = _records(copies, None)
    records[:, DIMS] = copies.run_bytes
    words = (copies.run_bytes - SHIFT_MARGIN) // 8 * (copies.elements // copies.sizes[:, 0])
    conversion = Conversion(WORDS[1], WORDS[1])
    return _banded(found, "shift_runs", conversion, _SHIFTED_BLOCK, records, words, _SHIFTED_BLOCK.columns)


def _tiles(found: Route) -> Launch:
    path, copies = found
    columns, rows = copies.sizes[:, 0], copies.sizes[:, 1]
    planes = copies.elements // (columns * rows)

    def tiles(shape: Shape) -> Ints:
        return -(-columns // shape.columns) * -(-rows // shape.rows) * planes

    itemsize = max(copies.conversion.source.itemsize, copies.conversion.target.itemsize)
    lanes = {
        shape: int(tiles(shape).sum()) * shape.rows * shape.columns
        for shape in (
            _VECTOR_TILES if path is VECTOR_TILES else _NARROW_TILES if itemsize < 4 else _SCALAR_TILES
        )
        if shape.rows * shape.columns * itemsize <= _LARGEST_TILE_BYTES
    }
    # Larger tiles touch longer runs of memory and split fewer sectors, which is worth some idle lanes.
    spare = 2 if (copies.run_bytes % SECTOR).any() else 1.5
    shape = next(shape for shape in lanes if lanes[shape] <= spare * min(lanes.values()))
    if path is VECTOR_TILES:
        warps = min(shape.warps, max(1, shape.rows * shape.columns * itemsize // _BYTES_PER_WARP))
        shape = shape._replace(lanes=lanes_in(copies, ALIGNMENT), warps=warps)
    elif (copies.target_strides[:, 0] == copies.conversion.target.itemsize).all():
        shape = shape._replace(packed=_PACKED.get(copies.conversion.target.itemsize, 1))
    return _banded(found, "transpose_tiles", copies.conversion, shape, _records(copies, 1), tiles(shape), 1)


def _boxes(found: Route) -> Launch:
    """After its usual start, a record holds its number of programs and the arguments of `runtime.boxes`."""
    copies, rank = found.copies, _rank(found.copies)
    units = (1, copies.conversion.source.itemsize, copies.conversion.target.itemsize)
    block = box_block(max(units), int(copies.elements.sum()), _MOST_BOXED_BYTES)
    index = _narrowed(_records(copies, 1), 1, int(copies.elements.max()) * 2).dtype
    bits = 8 * index.itemsize
    distinct, which = np.unique(copies.dims // np.array(units)[:, None], axis=0, return_inverse=True)
    rows = []
    for dims in distinct:
        boxes = cut_into_boxes(list(zip(*dims.tolist(), strict=True)), units[2], block)
        sides = (boxes.side(SOURCE, rank, bits), boxes.side(TARGET, rank, bits))
        described = leaves((*sides, boxes.shuffle(rank, bits), boxes.grid(rank, bits)))
        rows.append([*[0] * DIMS, boxes.programs, *described])
    records = np.array(rows, index)[which.ravel()]
    records[:, OFFSET] = copies.offsets // units[2]
    owners, programs, shift = _share_out(copies, records, records[:, DIMS].astype(np.int64), 1)
    shape = Shape(block.boxes, block.capacity, warps=block.warps)
    return Launch(found, "copy_boxes", copies.conversion, shape, records, owners, programs, rank, shift)


def _in_rows(copies: Copies) -> Copies:
    """The same copies with their columns first. Rows follow the source, unless that would split sectors."""
    dims, widths = copies.padded_dims(copies.dims.shape[2] + 1), widths_of(copies)
    single = widths == 1
    dims[single] = np.roll(dims[single], 1, axis=2)
    row_bytes = int(widths.sum()) * copies.conversion.target.itemsize
    may_part = row_bytes >= (_LEAST_ROWS_APART if row_bytes % SECTOR else 4 * SECTOR)
    is_expanded = ((dims[:, SOURCE, 1:] == 0) & (dims[:, 0, 1:] > 1)).any()
    side = SOURCE if may_part and not is_expanded else TARGET
    return replace(copies, dims=dims).ordered(side, 1)


def _widened(copies: Copies) -> Copies:
    """Matrices whose runs are whole words, as those. Each dtype has one width, so few are compiled."""
    width = 4 if copies.conversion.source.itemsize < 4 else 8
    if not (copies.conversion.is_plain and copies.contiguous.all() and aligned(copies, width).all()):
        return copies
    lanes, dims = lanes_in(copies, width), copies.dims.copy()
    dims[:, 0, 0] //= lanes
    dims[:, 1:, 0] *= lanes
    return replace(copies, conversion=_as_words(copies.conversion, lanes)[0], dims=dims)


def _columns(found: Route) -> Launch:
    copies = _widened(found.copies) if is_matrices(found.copies) else _in_rows(found.copies)
    depth, width = copies.dims.shape[2], int(copies.sizes[:, 0].sum())
    # Where each column has its own run of memory, neighbouring lanes would all load from different sectors.
    runs_down = width < 2 * len(copies) or (copies.source_strides[:, 1] <= _WIDEST_TRANSPOSED).all()
    transposing = depth == 2 and width >= _GATHERED_COLUMNS.columns and runs_down
    records = _records(copies, 1)
    owners = _assign_slots(records, records[:, DIMS])
    kernel, shape = ("gather_columns", _GATHERED_COLUMNS) if transposing else ("gather_rows", _GATHERED_ROWS)
    if depth > 2 or (not transposing and copies.conversion.target.itemsize < 4):
        shape = shape._replace(rows=shape.rows // 2, depth=depth if depth == 2 else max(depth, USUAL_RANK))
    rows = int(copies.sizes[0, 1:].prod())
    abreast = 1 if transposing else max(1, min(shape.columns // len(owners), rows // _GATHERED_ROWS.rows))
    # Eight rows of any width are whole sectors.
    records[:, SHARE] = abreast = abreast // 8 * 8 or abreast
    down, across = -(-rows // (abreast * shape.rows)), -(-len(owners) // shape.columns)
    # Looking up its column costs a lane more than moving a few dozen narrow elements, or deep ones.
    turns = max(1, min(down, down * across // _FEWEST_GATHERING))
    most_shift = _MOST_SHIFT if transposing or depth > 2 else 2 // copies.conversion.target.itemsize
    shift = min(turns.bit_length() - 1, most_shift)
    records = _narrowed(records, 1, rows + (shape.rows * shape.columns << shift))
    programs = -(-down >> shift) * across
    return Launch(found, kernel, copies.conversion, shape, records, owners, programs, _rank(copies), shift)


@functools.cache
def _as_words(conversion: Conversion, per_access: int) -> tuple[Conversion, int]:
    """The types and lanes of one access. Plain copies of all dtypes share the same few compiled kernels."""
    if not conversion.is_plain:
        return conversion, per_access
    width = per_access * conversion.source.itemsize
    word = WORDS[min(width, 8)]
    return Conversion(word, word), width // word.itemsize


def _rank(copies: Copies) -> int:
    return max(USUAL_RANK, 1 << (copies.dims.shape[2] - 1).bit_length())


def _records(copies: Copies, per_access: int | None) -> Ints:
    """Records that count in accesses of so many elements, or in bytes for None."""
    rank = _rank(copies)
    dims = copies.padded_dims(rank)
    records = np.empty((len(copies), DIMS + 3 * rank), np.int64)
    records[:, OFFSET] = copies.offsets
    if per_access:
        target_unit = per_access * copies.conversion.target.itemsize
        records[:, OFFSET] //= target_unit
        dims[:, 1] //= per_access * copies.conversion.source.itemsize
        dims[:, 2] //= target_unit
        if per_access > 1:
            dims[:, 0, 0] //= per_access
            dims[:, 1:, 0] = 1
    records[:, DIMS:] = dims.reshape(len(copies), -1)
    return records


def _assign_slots(records: Ints, slots: Ints) -> npt.NDArray[np.int32]:
    records[:, FIRST] = np.add.accumulate(slots) - slots
    records[:, SHARE] = 0
    return np.arange(len(records), dtype=np.int32).repeat(slots)


def _banded(
    found: Route, kernel: str, conversion: Conversion, shape: Shape, records: Ints, items: Ints, block: int
) -> Launch:
    owners, programs, shift = _share_out(found.copies, records, items, block)
    bands = (programs >> shift) // len(owners)
    records = _narrowed(records, shape.lanes, int(records[:, SHARE].max()) * bands + (block << shift))
    return Launch(found, kernel, conversion, shape, records, owners, programs, _rank(found.copies), shift)


def _share_out(
    copies: Copies, records: Ints, items: Ints, block: int
) -> tuple[npt.NDArray[np.int32], int, int]:
    """Share out `items` of each copy among programs that take `block`. Gives owners, programs and shift."""
    bands, shift = _count_bands(int(items.sum()) // block, len(records)), 0
    if len(copies) > INLINE and (copies.sizes[:, 1] == 1).all():
        # No rows are shared, and memory serves a few streams better than many.
        bands, shift = 1, bands.bit_length() - 1
    shares = _share(items, bands, block)
    owners = _assign_slots(records, -(-shares // (block << shift)))
    records[:, SHARE] = shares
    return owners, bands * len(owners) << shift, shift


def _count_bands(blocks: int, count: int) -> int:
    return max(1, blocks // max(_SLOTS_PER_BAND, _SLOTS_PER_COPY * count))


def _share(items: Any, bands: int, block: int) -> Any:
    """A band's part of `items`, in whole warps' worth, so that it starts as well aligned as its copy does."""
    step = min(block, 32)
    return -(-items // (bands * step)) * step


def _narrowed(records: Ints, lanes: int, most_items: int) -> npt.NDArray[np.signedinteger]:
    """The records in 32 bits if that is safe: GPUs divide 64-bit integers several times more slowly."""
    dims = records[:, DIMS:].reshape(len(records), 3, -1)
    reach = int((dims[:, :1] * dims[:, 1:]).sum(axis=2).max()) + int(records[:, OFFSET].max())
    return records.astype(np.int32) if max(reach * lanes, most_items) < 2**31 else records
