"""How the programs of `cat`'s Triton kernels share the work.

One launch serves all copies of a kind. Its programs are numbered band by band, and in each band every copy
has slots in proportion to its size. So a huge input and a tiny one are balanced, and inputs that share rows
of the result write them at about the same time, while the rows are still in the L2 cache.
"""

import functools
import math
import operator
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from kernellab.ops.cat.conversion import WORDS, Conversion
from kernellab.ops.cat.moves import Copy, Ints, Moves, joined
from kernellab.ops.cat.plan_gpu_paths import (
    BOXES,
    COLUMNS,
    ELEMENTS,
    FEWEST_GATHERED_ROWS,
    LONGEST_GATHERED_RUN,
    PATHS,
    SECTOR,
    SHIFTED_RUNS,
    TILES,
    VECTOR_RUNS,
    VECTOR_TILES,
    WORD_RUNS,
    is_matrices,
    lanes_in,
    widths_of,
)
from kernellab.ops.cat.routing import Route, route
from kernellab.runtime.boxes import SOURCE, TARGET, box_block, cut_into_boxes
from kernellab.runtime.layout import ALIGNMENT

FIRST, SHARE, OFFSET, DIMS = range(4)
"""A record: its first slot in a band, its items per band, where it writes, then sizes, source strides and
target strides."""

USUAL_RANK = 4
"""Records have this many dims, or the next power of two that is enough: rank seldom compiles anything."""
USUAL_FIELDS = DIMS + 3 * USUAL_RANK
INLINE = 8
"""Up to this many records of the usual rank travel as kernel arguments. More need a table in GPU memory."""

SHIFT_MARGIN = 22
"""Bytes at the ends of a run that the shifting kernel moves singly, at least, so as to stay inside it."""

_OWN_LAUNCH_BYTES = 16 << 20
_FEWEST_LAUNCHED_APART = 1 << 18
_SLOTS_PER_BAND = 256
_SLOTS_PER_MOVE = 8


class Shape(NamedTuple):
    """One program's work: `rows` by `columns` accesses of `lanes` elements. A tile counts elements."""

    rows: int
    columns: int
    lanes: int = 1
    warps: int = 4
    depth: int = 2
    """Of gathered rows: the dims that columns and rows are counted through."""


# Finding its record costs a warp as much as moving 1.5 KiB, so shapes aim to give each warp this much.
_BYTES_PER_WARP = 2 << 10
_VECTOR_BLOCK = Shape(1, 1024, warps=8)
_SCALAR_BLOCK = Shape(1, 1024, warps=2)
_SHIFTED_BLOCK = Shape(1, 256, warps=1)
_GATHERED_ROWS = Shape(32, 256, warps=8)
_GATHERED_DEEP = Shape(16, 256, warps=8)
_GATHERED_COLUMNS = Shape(128, 32, warps=8)
_VECTOR_TILES = (Shape(128, 128, warps=16), Shape(64, 64), Shape(32, 32, warps=1))
_SCALAR_TILES = (Shape(32, 256, warps=8), Shape(64, 32))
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
    """A slot is 2 ** shift programs."""

    @property
    def needs_table(self) -> bool:
        return len(self.records) > INLINE or self.records.shape[1] > USUAL_FIELDS


def plan_launches(batches: Sequence[Moves]) -> tuple[Launch, ...]:
    if len(batches) == 2 and batches[0].conversion == batches[1].conversion and _are_few(batches):
        return (_runs(Route(ELEMENTS, joined(batches))),)
    routes = (found for moves in batches for found in route(PATHS, moves, _worth_a_launch(moves)))
    return tuple(map(_launch, routes))


def _are_few(batches: Sequence[Moves]) -> bool:
    """Whether a second launch would cost more than reading a transposed input in the result's order."""
    return sum(int(moves.elements.sum()) for moves in batches) < _FEWEST_LAUNCHED_APART


def _worth_a_launch(moves: Moves) -> int:
    """The bytes that a faster path must take from a slower one. Whole words gain less than a table costs."""
    if len(moves) > INLINE and not moves.transposed and moves.conversion.source.itemsize >= 4:
        return sys.maxsize
    return _OWN_LAUNCH_BYTES


def _launch(found: Route) -> Launch:
    if found.path is COLUMNS:
        return _columns(found)
    if found.path is BOXES:
        return _boxes(found)
    if found.path is SHIFTED_RUNS:
        return _shifted_runs(found)
    return _tiles(found) if found.path in (VECTOR_TILES, TILES) else _runs(found)


def _runs(found: Route) -> Launch:
    path, moves = found
    width = {VECTOR_RUNS.name: ALIGNMENT, WORD_RUNS.name: 4}.get(path.name, 1)
    per_access = lanes_in(moves, width)
    conversion, lanes = _as_words(moves.conversion, per_access)
    shape = (_VECTOR_BLOCK if path is VECTOR_RUNS else _SCALAR_BLOCK)._replace(lanes=lanes)
    records = _records(moves.ordered(TARGET, 0) if moves.transposed else moves, per_access)
    return _banded(
        found, "copy_runs", conversion, shape, records, moves.elements // per_access, shape.columns
    )


def _shifted_runs(found: Route) -> Launch:
    moves = found.moves
    records = _records(moves, None)
    records[:, DIMS] = moves.run_bytes
    words = (moves.run_bytes - SHIFT_MARGIN) // 8 * (moves.elements // moves.sizes[:, 0])
    conversion = Conversion(WORDS[1], WORDS[1])
    return _banded(found, "shift_runs", conversion, _SHIFTED_BLOCK, records, words, _SHIFTED_BLOCK.columns)


def _tiles(found: Route) -> Launch:
    path, moves = found
    columns, rows = moves.sizes[:, 0], moves.sizes[:, 1]
    planes = moves.elements // (columns * rows)

    def tiles(shape: Shape) -> Ints:
        return -(-columns // shape.columns) * -(-rows // shape.rows) * planes

    itemsize = max(moves.conversion.source.itemsize, moves.conversion.target.itemsize)
    lanes = {
        shape: int(tiles(shape).sum()) * shape.rows * shape.columns
        for shape in (_VECTOR_TILES if path is VECTOR_TILES else _SCALAR_TILES)
        if shape.rows * shape.columns * itemsize <= _LARGEST_TILE_BYTES
    }
    # Larger tiles touch longer stretches of memory, and are worth a few idle lanes.
    shape = next(shape for shape in lanes if lanes[shape] <= 1.5 * min(lanes.values()))
    if path is VECTOR_TILES:
        warps = min(shape.warps, max(1, shape.rows * shape.columns * itemsize // _BYTES_PER_WARP))
        shape = shape._replace(lanes=lanes_in(moves, ALIGNMENT), warps=warps)
    return _banded(found, "transpose_tiles", moves.conversion, shape, _records(moves, 1), tiles(shape), 1)


def _boxes(found: Route) -> Launch:
    """After its usual start, a record holds its number of programs and the arguments of `runtime.boxes`."""
    moves, rank = found.moves, _rank(found.moves)
    units = (1, moves.conversion.source.itemsize, moves.conversion.target.itemsize)
    block = box_block(max(units))
    index = _narrowed(_records(moves, 1), 1, int(moves.elements.max()) * 2).dtype
    bits = 8 * index.itemsize
    distinct, which = np.unique(moves.dims // np.array(units)[:, None], axis=0, return_inverse=True)
    rows = []
    for dims in distinct:
        boxes = cut_into_boxes(list(zip(*dims.tolist(), strict=True)), units[2], block)
        sides = (*boxes.side(SOURCE, rank, bits), *boxes.side(TARGET, rank, bits))
        rows.append(
            [*[0] * DIMS, boxes.programs, *sides, *boxes.shuffle(rank, bits), *boxes.grid(rank, bits)]
        )
    records = np.array(rows, index)[which.ravel()]
    records[:, OFFSET] = moves.offsets // units[2]
    owners, programs, shift = _share_out(moves, records, records[:, DIMS].astype(np.int64), 1)
    shape = Shape(block.boxes, block.capacity, warps=block.warps)
    return Launch(found, "copy_boxes", moves.conversion, shape, records, owners, programs, rank, shift)


def _in_rows(moves: Moves) -> Moves:
    """The same copies with their columns first. Rows follow the source, unless that would split sectors."""
    dims, widths = moves.padded_dims(moves.dims.shape[2] + 1), widths_of(moves)
    single = widths == 1
    dims[single] = np.roll(dims[single], 1, axis=2)
    side = SOURCE if widths.sum() * moves.conversion.target.itemsize >= 4 * SECTOR else TARGET
    return replace(moves, dims=dims).ordered(side, 1)


def _columns(found: Route) -> Launch:
    moves = found.moves if is_matrices(found.moves) else _in_rows(found.moves)
    depth = moves.dims.shape[2]
    # In rows of many single columns, neighbouring lanes would all load from different sectors.
    transposing = (
        depth == 2 and len(moves) >= _GATHERED_COLUMNS.columns and moves.sizes[:, 0].sum() < 2 * len(moves)
    )
    records = _records(moves, 1)
    owners = _assign_slots(records, records[:, DIMS])
    kernel, shape = ("gather_columns", _GATHERED_COLUMNS) if transposing else ("gather_rows", _GATHERED_ROWS)
    if depth > 2:
        shape = _GATHERED_DEEP._replace(depth=max(depth, USUAL_RANK))
    abreast = 1 if transposing else max(1, shape.columns // len(owners))
    # Eight rows of any width are whole sectors.
    records[:, SHARE] = abreast = abreast // 8 * 8 or abreast
    rows = int(moves.sizes[0, 1:].prod())
    programs = -(-rows // (abreast * shape.rows)) * -(-len(owners) // shape.columns)
    records = _narrowed(records, 1, rows + shape.rows * shape.columns)
    return Launch(found, kernel, moves.conversion, shape, records, owners, programs, _rank(moves))


@functools.cache
def _as_words(conversion: Conversion, per_access: int) -> tuple[Conversion, int]:
    """The types and lanes of one access. Plain copies of all dtypes share the same few compiled kernels."""
    if not conversion.is_plain:
        return conversion, per_access
    width = per_access * conversion.source.itemsize
    word = WORDS[min(width, 8)]
    return Conversion(word, word), width // word.itemsize


def _rank(moves: Moves) -> int:
    return max(USUAL_RANK, 1 << (moves.dims.shape[2] - 1).bit_length())


def _records(moves: Moves, per_access: int | None) -> Ints:
    """Records that count in accesses of so many elements, or in bytes for None."""
    rank = _rank(moves)
    dims = moves.padded_dims(rank)
    records = np.empty((len(moves), DIMS + 3 * rank), np.int64)
    records[:, OFFSET] = moves.offsets
    if per_access:
        target_unit = per_access * moves.conversion.target.itemsize
        records[:, OFFSET] //= target_unit
        dims[:, 1] //= per_access * moves.conversion.source.itemsize
        dims[:, 2] //= target_unit
        if per_access > 1:
            dims[:, 0, 0] //= per_access
            dims[:, 1:, 0] = 1
    records[:, DIMS:] = dims.reshape(len(moves), -1)
    return records


def _assign_slots(records: Ints, slots: Ints) -> npt.NDArray[np.int32]:
    records[:, FIRST] = np.add.accumulate(slots) - slots
    records[:, SHARE] = 0
    return np.arange(len(records), dtype=np.int32).repeat(slots)


def _banded(
    found: Route, kernel: str, conversion: Conversion, shape: Shape, records: Ints, items: Ints, block: int
) -> Launch:
    owners, programs, shift = _share_out(found.moves, records, items, block)
    bands = (programs >> shift) // len(owners)
    records = _narrowed(records, shape.lanes, int(records[:, SHARE].max()) * bands + (block << shift))
    return Launch(found, kernel, conversion, shape, records, owners, programs, _rank(found.moves), shift)


def _share_out(
    moves: Moves, records: Ints, items: Ints, block: int
) -> tuple[npt.NDArray[np.int32], int, int]:
    """Share out `items` of each copy among programs that take `block`. Gives owners, programs and shift."""
    bands, shift = _count_bands(int(items.sum()) // block, len(records)), 0
    if len(moves) > INLINE and (moves.sizes[:, 1] == 1).all():
        # No rows are shared, and memory serves a few streams better than many.
        bands, shift = 1, bands.bit_length() - 1
    shares = _share(items, bands, block)
    owners = _assign_slots(records, -(-shares // (block << shift)))
    records[:, SHARE] = shares
    return owners, bands * len(owners) << shift, shift


def _count_bands(blocks: int, copies: int) -> int:
    return max(1, blocks // max(_SLOTS_PER_BAND, _SLOTS_PER_MOVE * copies))


def _share(items: Any, bands: int, block: int) -> Any:
    """A band's part of `items`, in whole warps' worth, so that it starts as well aligned as its copy does."""
    step = min(block, 32)
    return -(-items // (bands * step)) * step


def _narrowed(records: Ints, lanes: int, most_items: int) -> npt.NDArray[np.signedinteger]:
    """The records in 32 bits if that is safe: GPUs divide 64-bit integers several times more slowly."""
    dims = records[:, DIMS:].reshape(len(records), 3, -1)
    reach = int((dims[:, :1] * dims[:, 1:]).sum(axis=2).max()) + int(records[:, OFFSET].max())
    return records.astype(np.int32) if max(reach * lanes, most_items) < 2**31 else records


class RunsLaunch(NamedTuple):
    """A `Launch` of `copy_runs` whose records have 32 bits, and travel as kernel arguments."""

    conversion: Conversion
    shape: Shape
    records: list[list[int]]
    slots: int
    programs: int


def plan_runs(copies: Sequence[Copy], conversion: Conversion) -> RunsLaunch | None:
    """`plan_launches` for a few copies of contiguous runs, or None if they may need another kernel."""
    word, rank = conversion.source.itemsize, len(copies[0].sizes)
    source_bits = target_bits = widths = elements = 0
    for misalignment, offset, sizes, sources, targets in copies:
        target_bits |= offset | sizes[0] * word | targets[1]
        source_bits = functools.reduce(operator.or_, (*sources[1:], *targets[2:]), source_bits | misalignment)
        widths += sizes[0]
        elements += math.prod(sizes)
    narrow = widths < LONGEST_GATHERED_RUN * len(copies) and target_bits % SECTOR
    if rank > USUAL_RANK or (narrow and math.prod(copies[0].sizes[1:]) >= FEWEST_GATHERED_ROWS):
        return None
    if (source_bits | target_bits) % ALIGNMENT == 0:
        per_access, block = ALIGNMENT // word, _VECTOR_BLOCK
    elif word >= 4 and 2 * elements * word < _OWN_LAUNCH_BYTES:
        per_access, block = 1, _SCALAR_BLOCK
    else:
        return None
    conversion, lanes = _as_words(conversion, per_access)
    unit, columns = per_access * word, block.columns
    bands = _count_bands(elements // per_access // columns, len(copies))

    records, slots, reach, widest = [], 0, 0, 0
    for copy in copies:
        copy.pad(USUAL_RANK)
        sizes = [copy.sizes[0] // per_access, *copy.sizes[1:]]
        sources, targets = ([1, *[stride // unit for stride in side[1:]]] for side in copy[3:])
        share = _share(math.prod(sizes), bands, columns)
        records.append([slots, share, copy.offset // unit, *sizes, *sources, *targets])
        slots += -(-share // columns)
        reach = max(reach, sum(map(operator.mul, sizes, sources)), sum(map(operator.mul, sizes, targets)))
        widest = max(widest, share)
    if max((reach + records[-1][OFFSET]) * lanes, widest * bands + columns) >= 2**31:
        return None
    return RunsLaunch(
        conversion, Shape(block.rows, columns, lanes, block.warps), records, slots, bands * slots
    )
