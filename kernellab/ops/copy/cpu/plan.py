"""Which CPU kernel does each copy, and how the work is cut up for threads and caches.

The result is written in bands of rows small enough to stay in a core's cache while every input adds its
share. Items are numbered band by band, so any range of items is a piece of work for one thread.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernellab.ops.copy.copies import Copies, Ints
from kernellab.ops.copy.routing import CONTIGUOUS, PLAIN, TRANSPOSED, UNTRANSPOSED, Route, route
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


def _zippable(copies: Copies) -> bool:
    run = int(copies.run_bytes[0])
    if not 2 <= len(copies) <= 4 or run not in (1, 2, 4, 8) or copies.dims.shape[2] > 2:
        return False
    rows = (copies.sizes[0, 1], run, run * len(copies))
    return bool(
        (copies.run_bytes == run).all()
        and (copies.dims[:, :, 1] == rows).all()
        and copies.contiguous.all()
        and (copies.offsets == run * np.arange(len(copies))).all()
    )


_ALTERNATING = Guard[Copies](
    "alternating words",
    _zippable,
    lambda copies: (
        "it takes 2 to 4 contiguous inputs that each give every row one word of 1, 2, 4 or 8 bytes"
    ),
)

_SEVERAL = Guard[Copies](
    "runs of several elements",
    lambda copies: bool((copies.sizes[:, 0] > 1).any()),
    lambda copies: "no two elements are neighbours on both sides",
)
_ROOM = Guard[Copies](
    "room for a square",
    lambda copies: copies.sizes[:, :2].min(axis=1) * copies.conversion.source.itemsize >= _VECTOR_BYTES,
    lambda copies: f"a side of input {copies.inputs[0]}'s tiles would be shorter than a vector",
)

ZIP = Path("zip", (UNTRANSPOSED, PLAIN, _ALTERNATING))
RUNS = Path("runs", (UNTRANSPOSED, PLAIN, CONTIGUOUS, _SEVERAL))
TILES = Path("tiles", (TRANSPOSED, PLAIN, CONTIGUOUS, _ROOM))
ELEMENTS = Path[Copies]("elements")
PATHS = (ZIP, RUNS, TILES, ELEMENTS)

DETAILS = {
    ZIP.name: "vector shuffles weave the inputs together",
    RUNS.name: "contiguous runs, copied with vector loads and stores",
    TILES.name: "transposed in registers, a cached tile at a time",
    ELEMENTS.name: "one element at a time, or as vectors from a step of up to 4 into a contiguous result",
}


@dataclass(frozen=True)
class Loop:
    """One parallel loop over `items`, which is worth cutting into at most `parts`."""

    routes: tuple[Route, ...]
    table: Ints
    items: int
    parts: int

    def streams(self, copies: Copies) -> bool:
        """Whether stores go around the cache: the call would not fit in it, and writes mostly whole lines."""
        if not _outgrows_cache(self.parts):
            return False
        whole_lines = not ((copies.offsets | copies.run_bytes | copies.target_strides[:, 1]) & 63).any()
        return whole_lines or (not copies.transposed and copies.run_bytes.mean() >= _LONG_RUN_BYTES)


def _outgrows_cache(parts: int) -> bool:
    return outgrows_cache(parts * _BYTES_PER_THREAD)


def plan_loops(batches: Sequence[Copies]) -> tuple[Loop, ...]:
    routes = [found for copies in batches for found in route(PATHS, copies)]
    loops = [_zip_loop(found) for found in routes if found.path is ZIP]
    banded = tuple(found for found in routes if found.path is not ZIP)
    return (*loops, _banded_loop(banded)) if banded else tuple(loops)


def _zip_loop(found: Route) -> Loop:
    copies = found.copies
    return Loop(
        (found,), copies.inputs.copy(), int(copies.sizes[0, 1]), int(copies.bytes.sum()) // _BYTES_PER_THREAD
    )


def _banded_loop(routes: tuple[Route, ...]) -> Loop:
    batches = [copies for _, copies in routes]
    count = sum(map(len, batches))
    rank = max(copies.dims.shape[2] for copies in batches)
    moved = sum(int(copies.bytes.sum()) for copies in batches)
    bands = _count_bands(batches, count, moved // 2)

    table = np.empty(HEADER + count * (DIMS + 3 * rank), np.int64)
    records = table[HEADER:].reshape(count, -1)
    at = 0
    for path, copies in routes:
        rows = records[at : at + len(copies)]
        at += len(copies)
        whole = copies.sizes[:, 0] * (_TILE_ROWS if copies.transposed else 1)
        rows[:, SHARE] = copies.elements if bands == 1 else -(-copies.elements // (bands * whole)) * whole
        rows[:, COUNT] = copies.elements
        rows[:, INPUT] = copies.inputs
        rows[:, SOURCE_SKIP] = copies.conversion.source_skip
        rows[:, OFFSET] = copies.offsets
        dims = copies.padded_dims(rank)
        rows[:, DIMS:] = (_with_larger_blocks(dims) if path is ELEMENTS else dims).reshape(len(copies), -1)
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


def _count_bands(batches: Sequence[Copies], count: int, written: int) -> int:
    """Bands keep the lines that inputs share in one core's cache, and threads out of each other's pages."""
    rows = sum(int((copies.elements // copies.sizes[:, 0]).sum()) for copies in batches)
    first = batches[0]
    filled = _filled_bytes(
        first.sizes[0].tolist(), first.target_strides[0].tolist(), first.conversion.target.itemsize
    )
    bands = _bands_for(written, rows, count, filled)
    if any(copies.transposed for copies in batches):
        bands = min(bands, rows // (count * _TILE_ROWS))
    return max(bands, 1)


def _filled_bytes(sizes: list[int], target_strides: list[int], word: int) -> int:
    """How many bytes of the result a copy fills without a gap, if it takes several runs to; otherwise 0."""
    filled = word
    for stride, size in sorted(zip(target_strides, sizes, strict=True)):
        filled *= size if stride == filled else 1
    return filled if filled > sizes[0] * word else 0


def _bands_for(written: int, rows: int, count: int, filled: int) -> int:
    # Long runs share few lines, and are read fastest in long pieces.
    share = _LONG_SHARE_BYTES if max(written // rows, filled) >= _LONG_RUN_BYTES else _SHORT_SHARE_BYTES
    return min(written // max(_BAND_BYTES, count * share), rows // count) if count > 1 else 1
