"""Which Triton kernel does each copy, and how its programs share the work.

One launch serves all copies of a kind. Its programs are numbered band by band, and in each band every copy
has slots in proportion to its size. So a huge input and a tiny one are balanced, and inputs that share rows
of the result write them at about the same time, while the rows are still in the L2 cache.
"""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from kernellab.ops.cat.conversion import WORDS, Conversion
from kernellab.ops.cat.moves import Copy, Ints, Mask, Moves
from kernellab.ops.cat.routing import CONTIGUOUS, PLAIN, TRANSPOSED, UNTRANSPOSED, Route, route
from kernellab.runtime.guards import Guard, Path
from kernellab.runtime.layout import ALIGNMENT

FIRST, SHARE, OFFSET, DIMS = range(4)
"""A record: its first slot in a band, its items per band, where it writes, then sizes, source strides and
target strides."""

USUAL_RANK = 4
"""Records have this many dims, or the next power of two that is enough: rank seldom compiles anything."""
INLINE = 8
"""Up to this many records of the usual rank travel as kernel arguments. More need a table in GPU memory."""

SHIFT_MARGIN = 22
"""Bytes at the ends of a run that the shifting kernel moves singly, at least, so as to stay inside it."""

_SECTOR = 32
_OWN_LAUNCH_BYTES = 16 << 20
_SHORTEST_SHIFTED_RUN = 96
_LONGEST_GATHERED_RUN = 128
_FEWEST_GATHERED_ROWS = 32
_FLATTEST_VECTOR_TILE = 8
_SLOTS_PER_BAND = 256
_SLOTS_PER_MOVE = 8


class Shape(NamedTuple):
    """One program's work: `rows` by `columns` accesses of `lanes` elements. A tile counts elements."""

    rows: int
    columns: int
    lanes: int = 1
    warps: int = 4


# Finding its record costs a warp as much as moving 1.5 KiB, so shapes aim to give each warp this much.
_BYTES_PER_WARP = 2 << 10
_VECTOR_BLOCK = Shape(1, 1024, warps=8)
_SCALAR_BLOCK = Shape(1, 1024, warps=2)
_SHIFTED_BLOCK = Shape(1, 256, warps=1)
_GATHERED_ROWS = Shape(32, 256, warps=8)
_GATHERED_COLUMNS = Shape(128, 32, warps=8)
_VECTOR_TILES = (Shape(128, 128, warps=16), Shape(64, 64), Shape(32, 32, warps=1))
_SCALAR_TILES = (Shape(32, 256, warps=8), Shape(64, 32), Shape(4, 256))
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

    @property
    def rank(self) -> int:
        return (self.records.shape[1] - DIMS) // 3

    @property
    def needs_table(self) -> bool:
        return len(self.records) > INLINE or self.rank > USUAL_RANK


def _lanes(moves: Moves, width: int) -> int:
    return max(1, width // max(moves.conversion.source.itemsize, moves.conversion.target.itemsize))


def _aligned(moves: Moves, width: int) -> Mask:
    """Whether every run starts and ends on a boundary of `width` bytes, on the side with larger elements."""
    lanes = _lanes(moves, width)
    fastest = int(moves.transposed)
    source = moves.misalignments | np.bitwise_or.reduce(moves.source_strides[:, 1 + fastest :], axis=1)
    target = moves.offsets | np.bitwise_or.reduce(moves.target_strides[:, 1:], axis=1)
    target |= moves.target_misalignment
    sizes = moves.sizes[:, 0]
    if moves.transposed:
        source, sizes = source | moves.source_strides[:, 0], sizes | moves.sizes[:, 1]
    source &= lanes * moves.conversion.source.itemsize - 1
    target &= lanes * moves.conversion.target.itemsize - 1
    return (source | target | (sizes & (lanes - 1))) == 0


def _aligned_to(width: int) -> Guard[Moves]:
    def reason(moves: Moves) -> str:
        index = moves.inputs[np.argmin(_aligned(moves, width))]
        return f"runs of input {index} start or end between {width}-byte boundaries, in it or in the result"

    return Guard(f"{width}-byte alignment", lambda moves: _aligned(moves, width), reason)


def _splits_sectors(moves: Moves) -> bool:
    """Sectors that two programs each write a part of are slow, and short runs have little else."""
    if int(moves.sizes[:, 0].sum()) >= _LONGEST_GATHERED_RUN * len(moves):
        return False
    return bool(((moves.offsets | moves.run_bytes | moves.target_strides[:, 1]) & (_SECTOR - 1)).any())


def _share_rows(moves: Moves) -> bool:
    rows = moves.sizes[:, 1]
    return (
        len(moves) > 1
        and moves.dims.shape[2] == 2
        and rows[0] >= _FEWEST_GATHERED_ROWS
        and bool((rows == rows[0]).all())
    )


_NARROW = Guard[Moves](
    "split sectors",
    _splits_sectors,
    lambda moves: (
        f"runs average {moves.run_bytes.mean():,.0f} bytes, and seldom share a {_SECTOR}-byte sector"
    ),
)
_SHARED_ROWS = Guard[Moves](
    "shared rows",
    _share_rows,
    lambda moves: (
        f"it takes several inputs that are matrices with the same {_FEWEST_GATHERED_ROWS} or more rows"
    ),
)
_SMALL_ELEMENTS = Guard[Moves](
    "small elements",
    lambda moves: moves.conversion.source.itemsize < 4,
    lambda moves: f"elements of {moves.conversion.source.itemsize} bytes are whole words already",
)
_LONG_RUNS = Guard[Moves](
    "long runs",
    lambda moves: moves.run_bytes >= _SHORTEST_SHIFTED_RUN,
    lambda moves: f"a run of {moves.run_bytes.min()} bytes is mostly its two ends",
)
_SQUARE = Guard[Moves](
    "room for a tile",
    lambda moves: moves.sizes[:, 1] > _FLATTEST_VECTOR_TILE,
    lambda moves: f"the source's fastest dim has only {moves.sizes[:, 1].min()} elements",
)

VECTOR_TILES = Path("vector tiles", (TRANSPOSED, CONTIGUOUS, _SQUARE, _aligned_to(ALIGNMENT)))
TILES = Path("tiles", (TRANSPOSED,))
COLUMNS = Path("columns", (UNTRANSPOSED, _NARROW, _SHARED_ROWS))
VECTOR_RUNS = Path("vector runs", (UNTRANSPOSED, CONTIGUOUS, _aligned_to(ALIGNMENT)))
WORD_RUNS = Path("word runs", (UNTRANSPOSED, PLAIN, _SMALL_ELEMENTS, CONTIGUOUS, _aligned_to(4)))
SHIFTED_RUNS = Path("shifted runs", (UNTRANSPOSED, PLAIN, _SMALL_ELEMENTS, CONTIGUOUS, _LONG_RUNS))
ELEMENTS = Path[Moves]("elements", (UNTRANSPOSED,))
PATHS = (VECTOR_TILES, TILES, COLUMNS, VECTOR_RUNS, WORD_RUNS, SHIFTED_RUNS, ELEMENTS)

DETAILS = {
    VECTOR_TILES.name: "tiles transposed on the chip, with 16-byte loads and stores",
    TILES.name: "tiles transposed on the chip, with coalesced loads and stores of single elements",
    COLUMNS.name: "each program gathers whole rows from all inputs, so that its stores are coalesced",
    VECTOR_RUNS.name: "16-byte loads and stores",
    WORD_RUNS.name: "4-byte loads and stores",
    SHIFTED_RUNS.name: "aligned 8-byte loads, shifted into aligned 8-byte stores",
    ELEMENTS.name: "loads and stores of single elements, in the result's order",
}


def plan_launches(batches: Sequence[Moves]) -> tuple[Launch, ...]:
    return tuple(_launch(found) for moves in batches for found in route(PATHS, moves, _OWN_LAUNCH_BYTES))


def _launch(found: Route) -> Launch:
    if found.path is COLUMNS:
        return _columns(found)
    if found.path is SHIFTED_RUNS:
        return _shifted_runs(found)
    return _tiles(found) if found.moves.transposed else _runs(found)


def _runs(found: Route) -> Launch:
    path, moves = found
    width = {VECTOR_RUNS.name: ALIGNMENT, WORD_RUNS.name: 4}.get(path.name, 1)
    per_access = _lanes(moves, width)
    conversion, lanes = _as_words(moves.conversion, per_access)
    shape = (_VECTOR_BLOCK if path is VECTOR_RUNS else _SCALAR_BLOCK)._replace(lanes=lanes)
    records = _records(moves, per_access)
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
        shape = shape._replace(lanes=_lanes(moves, ALIGNMENT), warps=warps)
    return _banded(found, "transpose_tiles", moves.conversion, shape, _records(moves, 1), tiles(shape), 1)


def _columns(found: Route) -> Launch:
    moves = found.moves
    # In rows of many single columns, neighbouring lanes would all load from different sectors.
    transposing = len(moves) >= _GATHERED_COLUMNS.columns and moves.sizes[:, 0].sum() < 2 * len(moves)
    records = _records(moves, 1)
    owners = _assign_slots(records, records[:, DIMS])
    kernel, shape = ("gather_columns", _GATHERED_COLUMNS) if transposing else ("gather_rows", _GATHERED_ROWS)
    abreast = 1 if transposing else max(1, shape.columns // len(owners))
    # Eight rows of any width are whole sectors.
    records[:, SHARE] = abreast = abreast // 8 * 8 or abreast
    rows = int(moves.sizes[0, 1])
    programs = -(-rows // (abreast * shape.rows)) * -(-len(owners) // shape.columns)
    records = _narrowed(records, 1, rows + shape.rows * shape.columns)
    return Launch(found, kernel, moves.conversion, shape, records, owners, programs)


@functools.cache
def _as_words(conversion: Conversion, per_access: int) -> tuple[Conversion, int]:
    """The types and lanes of one access. Plain copies of all dtypes share the same few compiled kernels."""
    if not conversion.is_plain:
        return conversion, per_access
    width = per_access * conversion.source.itemsize
    word = WORDS[min(width, 8)]
    return Conversion(word, word), width // word.itemsize


def _records(moves: Moves, per_access: int | None) -> Ints:
    """Records that count in accesses of so many elements, or in bytes for None."""
    rank = max(USUAL_RANK, 1 << (moves.dims.shape[2] - 1).bit_length())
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
    """Share out `items` of each copy among programs that take `block` of them."""
    bands = _count_bands(int(items.sum()) // block, len(records))
    shares = _share(items, bands, block)
    owners = _assign_slots(records, -(-shares // block))
    records[:, SHARE] = shares
    records = _narrowed(records, shape.lanes, int(shares.max()) * bands + block)
    return Launch(found, kernel, conversion, shape, records, owners, bands * len(owners))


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
    narrow = widths < _LONGEST_GATHERED_RUN * len(copies) and target_bits % _SECTOR
    if rank > USUAL_RANK or (narrow and rank == 2 and copies[0].sizes[1] >= _FEWEST_GATHERED_ROWS):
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
