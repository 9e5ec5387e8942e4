"""Which CPU kernel does each copy, and how the work is cut up for threads and caches.

The result is written in bands of rows small enough to stay in a core's cache while every input adds its
share. Items are numbered band by band, so any range of items is a piece of work for one thread.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernellab.ops.cat.moves import Copy, Ints, Moves
from kernellab.ops.cat.routing import CONTIGUOUS, PLAIN, TRANSPOSED, UNTRANSPOSED, Route, route
from kernellab.runtime.guards import Guard, Path
from kernellab.runtime.pages import outgrows_cache

HEADER = 3
"""The table starts with the number of records, their rank, and the items in a band."""
FIRST, SHARE, COUNT, INPUT, SOURCE_SKIP, OFFSET, BODY, DIMS = range(8)
"""A record: its first item in a band, its items per band and in all, where it reads and writes, the address
of its kernel, then sizes, source strides and target strides."""

_BYTES_PER_THREAD = 192 << 10
_BAND_BYTES = 32 << 10
_SHORT_SHARE_BYTES = 2 << 10
_LONG_SHARE_BYTES = 64 << 10
_LONG_RUN_BYTES = 4 << 10
_TILE_ROWS = 64
_VECTOR_BYTES = 16
_SMALL_BLOCK, _MOST_PASSES, _CACHED_ROWS = 32, 3, 1024


def _zippable(moves: Moves) -> bool:
    run = int(moves.run_bytes[0])
    if not 2 <= len(moves) <= 4 or run not in (1, 2, 4, 8) or moves.dims.shape[2] > 2:
        return False
    rows = (moves.sizes[0, 1], run, run * len(moves))
    return bool(
        (moves.run_bytes == run).all()
        and (moves.dims[:, :, 1] == rows).all()
        and moves.contiguous.all()
        and (moves.offsets == run * np.arange(len(moves))).all()
    )


_ALTERNATING = Guard[Moves](
    "alternating words",
    _zippable,
    lambda moves: "it takes 2 to 4 contiguous inputs that each give every row one word of 1, 2, 4 or 8 bytes",
)

_SEVERAL = Guard[Moves](
    "runs of several elements",
    lambda moves: bool((moves.sizes[:, 0] > 1).any()),
    lambda moves: "no two elements are neighbours on both sides",
)
_ROOM = Guard[Moves](
    "room for a square",
    lambda moves: moves.sizes[:, :2].min(axis=1) * moves.conversion.source.itemsize >= _VECTOR_BYTES,
    lambda moves: f"a side of input {moves.inputs[0]}'s tiles would be shorter than a vector",
)

ZIP = Path("zip", (UNTRANSPOSED, PLAIN, _ALTERNATING))
RUNS = Path("runs", (UNTRANSPOSED, PLAIN, CONTIGUOUS, _SEVERAL))
TILES = Path("tiles", (TRANSPOSED, PLAIN, CONTIGUOUS, _ROOM))
ELEMENTS = Path[Moves]("elements")
PATHS = (ZIP, RUNS, TILES, ELEMENTS)

DETAILS = {
    ZIP.name: "vector shuffles weave the inputs together",
    RUNS.name: "contiguous runs, copied with vector loads and stores",
    TILES.name: "transposed in registers, a cached tile at a time",
    ELEMENTS.name: "one element at a time, vectorised where both sides are contiguous",
}


@dataclass(frozen=True)
class Loop:
    """One parallel loop over `items`, which is worth cutting into at most `parts`."""

    routes: tuple[Route, ...]
    table: Ints
    items: int
    parts: int

    def streams(self, moves: Moves) -> bool:
        """Whether stores go around the cache: the call would not fit in it, and writes mostly whole lines."""
        if not _outgrows_cache(self.parts):
            return False
        whole_lines = not ((moves.offsets | moves.run_bytes | moves.target_strides[:, 1]) & 63).any()
        return whole_lines or (not moves.transposed and moves.run_bytes.mean() >= _LONG_RUN_BYTES)


def _outgrows_cache(parts: int) -> bool:
    return outgrows_cache(parts * _BYTES_PER_THREAD)


def plan_loops(batches: Sequence[Moves]) -> tuple[Loop, ...]:
    routes = [found for moves in batches for found in route(PATHS, moves)]
    loops = [_zip_loop(found) for found in routes if found.path is ZIP]
    banded = tuple(found for found in routes if found.path is not ZIP)
    return (*loops, _banded_loop(banded)) if banded else tuple(loops)


def _zip_loop(found: Route) -> Loop:
    moves = found.moves
    return Loop(
        (found,), moves.inputs.copy(), int(moves.sizes[0, 1]), int(moves.bytes.sum()) // _BYTES_PER_THREAD
    )


def _banded_loop(routes: tuple[Route, ...]) -> Loop:
    batches = [moves for _, moves in routes]
    count = sum(map(len, batches))
    rank = max(moves.dims.shape[2] for moves in batches)
    moved = sum(int(moves.bytes.sum()) for moves in batches)
    bands = _count_bands(batches, count, moved // 2)

    table = np.empty(HEADER + count * (DIMS + 3 * rank), np.int64)
    records = table[HEADER:].reshape(count, -1)
    at = 0
    for path, moves in routes:
        rows = records[at : at + len(moves)]
        at += len(moves)
        whole = moves.sizes[:, 0] * (_TILE_ROWS if moves.transposed else 1)
        rows[:, SHARE] = moves.elements if bands == 1 else -(-moves.elements // (bands * whole)) * whole
        rows[:, COUNT] = moves.elements
        rows[:, INPUT] = moves.inputs
        rows[:, SOURCE_SKIP] = moves.conversion.source_skip
        rows[:, OFFSET] = moves.offsets
        dims = moves.padded_dims(rank)
        rows[:, DIMS:] = (_with_larger_blocks(dims) if path is ELEMENTS else dims).reshape(len(moves), -1)
    ends = np.add.accumulate(records[:, SHARE])
    records[:, FIRST] = ends - records[:, SHARE]
    table[:HEADER] = count, rank, ends[-1]
    if bands > 1:
        bands = int((-(-records[:, COUNT] // records[:, SHARE])).max())
    return Loop(routes, table, bands * int(ends[-1]), moved // _BYTES_PER_THREAD)


def _with_larger_blocks(dims: Ints) -> Ints:
    """A call of a body costs as much as a dozen elements, so longer dims replace short ones in its block."""
    if dims.shape[2] > 2:
        sizes = dims[:, 0]
        single = sizes[:, 0] == 1
        dims[single] = np.roll(dims[single], -1, axis=2)
        # Each index of the second dim then makes a pass of its own: they must be few, or stay in the cache.
        is_cheap = (sizes[:, 1] <= _MOST_PASSES) | (sizes[:, 2] <= _CACHED_ROWS)
        small = (sizes[:, 0] * sizes[:, 1] < _SMALL_BLOCK) & (sizes[:, 2] > sizes[:, 1]) & is_cheap
        dims[small, :, 1:3] = dims[small, :, 2:0:-1]
    return dims


def _count_bands(batches: Sequence[Moves], count: int, written: int) -> int:
    """Bands keep the lines that inputs share in one core's cache, and threads out of each other's pages."""
    rows = sum(int((moves.elements // moves.sizes[:, 0]).sum()) for moves in batches)
    first = batches[0]
    stretch = _stretch(
        first.sizes[0].tolist(), first.target_strides[0].tolist(), first.conversion.target.itemsize
    )
    bands = _bands_for(written, rows, count, stretch)
    if any(moves.transposed for moves in batches):
        bands = min(bands, rows // (count * _TILE_ROWS))
    return max(bands, 1)


def _stretch(sizes: list[int], target_strides: list[int], word: int) -> int:
    """How many bytes of the result a copy fills without a gap, if it takes several runs to; otherwise 0."""
    filled = word
    for stride, size in sorted(zip(target_strides, sizes, strict=True)):
        filled *= size if stride == filled else 1
    return filled if filled > sizes[0] * word else 0


def _bands_for(written: int, rows: int, count: int, stretch: int) -> int:
    # Long runs share few lines, and are read fastest in long stretches.
    share = _LONG_SHARE_BYTES if max(written // rows, stretch) >= _LONG_RUN_BYTES else _SHORT_SHARE_BYTES
    return min(written // max(_BAND_BYTES, count * share), rows // count) if count > 1 else 1


class RunsLoop(NamedTuple):
    """A `Loop` with one route, along `RUNS`, that does not stream."""

    table: list[int]
    items: int
    parts: int


def plan_runs(copies: Sequence[Copy], word: int) -> RunsLoop | None:
    """`plan_loops` for a few copies of contiguous runs, or None if they may need another kernel."""
    count, width = len(copies), copies[0].sizes[0]
    elements = [math.prod(copy.sizes) for copy in copies]
    written = sum(elements) * word
    parts = 2 * written // _BYTES_PER_THREAD
    if _outgrows_cache(parts) or (width * word <= 8 and all(copy.sizes[0] == width for copy in copies)):
        return None
    rows = sum([total // copy.sizes[0] for copy, total in zip(copies, elements, strict=True)])
    wanted = bands = max(
        1, _bands_for(written, rows, count, _stretch(copies[0].sizes, copies[0].target_strides, word))
    )
    table, first = [count, len(copies[0].sizes), 0], 0
    shares = []
    for index, (_, offset, sizes, sources, targets) in enumerate(copies):
        share = -(-elements[index] // (wanted * sizes[0])) * sizes[0]
        table += (first, share, elements[index], index, 0, offset, 0, *sizes, *sources, *targets)
        first += share
        shares.append(share)
    table[2] = first
    if wanted > 1:
        bands = max(-(-total // share) for total, share in zip(elements, shares, strict=True))
    return RunsLoop(table, bands * first, parts)
