"""Which way the CPU's vectors lie in a large scan, and how the work is cut for threads."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch

from kernellab.ops.scan.lines import GENERAL, Dim, Lines
from kernellab.runtime.explanation import Step
from kernellab.runtime.guards import Guard, Path
from kernellab.runtime.pages import outgrows_cache

LANES_ALONG, LANES_ACROSS = 16, 8
MOST_COLUMNS, MOST_FIELDS = 1024, 6
"""Of a block of lines, and of a state."""
SLICES = 4
"""In a chunk. Totals are taken by slices, so that all threads help although the last chunk needs none."""

MOST_SMALL = 1 << 16
_WORK_FOR_A_THREAD = 1 << 15
_FEW_COLUMNS, _MANY_LINES, _MANY_SHORT_LINES = 128, 128, 1024
_SHORT_LINE, _SHORT_LINE_OF_EXTREMES = 64, 192
_CACHE_LINE = 64
_FEWEST_LANES, _FEWEST_STEPS = 4, 24
_TINY_BYTES, _COMPACT_BYTES, _LONG_RUN_BYTES = 128, 2 << 10, 4 << 10


class Split(NamedTuple):
    """How lines are cut. The default leaves each whole and alone."""

    width: int = 1
    """Lines in a block."""
    rows: int = 0
    """How many steps one vector of lines advances before the next has its turn."""
    slices: int = 0
    """How many slices precede the last chunk of a line."""
    slice_length: int = 0
    totals: int = 0
    """The states that all slices leave."""
    summing: int = False
    """Whether this is the first pass, which only finds those."""


class Header(NamedTuple):
    rank: int
    dim: int
    reverse: int
    streams: int
    """Whether results bypass the cache."""
    split: Split


class Schedule(NamedTuple):
    threads: int
    blocks: int
    chunks: int
    split: Split


@dataclass(frozen=True)
class Loop:
    lines: Lines
    columns: Dim | None
    """The dim whose lines advance together, if any do."""

    @property
    def dims(self) -> list[Dim]:
        """In the order of the table: the columns or the target's fastest last but one, then the scanned."""
        slowest_first = self.lines.others[::-1]
        return [*sorted(slowest_first, key=lambda dim: dim is self.columns), self.lines.along]

    @property
    def lanes_across(self) -> int:
        """Few columns get a narrower vector."""
        return min(LANES_ACROSS, 1 << self.columns.size.bit_length() - 1) if self.columns else 0

    @property
    def gathers(self) -> bool:
        return self.columns is not None and (self.columns.input, self.columns.target) != (1, 1)

    @property
    def has_many_dense_lines(self) -> bool:
        """Whether they run forwards without gaps. A kernel that counts on this starts each line sooner."""
        lines = self.lines
        return (
            lines.count >= _MANY_LINES and not lines.reverse and lines.along.input == lines.along.target == 1
        )

    @property
    def streams(self) -> bool:
        """Bypassing the cache is slow unless stores fill one cache line after another."""
        lines, itemsize = self.lines, self.lines.target.dtype.itemsize
        if not outgrows_cache(lines.bytes):
            return False
        if self.columns:
            run = self.columns.size | lines.along.target | LANES_ACROSS
            return not self.gathers and run * itemsize % _CACHE_LINE == 0
        run = lines.length | (lines.others[0].target if lines.others else 0)
        return lines.length * itemsize >= _LONG_RUN_BYTES or run * itemsize % _CACHE_LINE == 0

    def schedule(self, threads: int) -> Schedule:
        lines, cost = self.lines, len(self.lines.rule.identity) ** 2
        threads = threads if lines.length * lines.count * cost >= _WORK_FOR_A_THREAD else 1
        blocks, width, rows = self._blocks(self.columns, threads) if self.columns else (lines.count, 1, 0)
        worth = min(lines.length * width * cost // _WORK_FOR_A_THREAD, lines.length // (SLICES * LANES_ALONG))
        chunks = max(min(threads // blocks, worth), 1)
        slices, slice_length = (
            (chunks - 1) * SLICES,
            lines.length // (chunks * SLICES * LANES_ALONG) * LANES_ALONG,
        )
        return Schedule(
            threads, blocks, chunks, Split(width, rows, slices, slice_length, blocks * slices * width)
        )

    def _blocks(self, columns: Dim, threads: int) -> tuple[int, int, int]:
        """Their number, which shares out evenly where it is small, their width, and `Split.rows`."""
        outer = self.lines.count // columns.size
        blocks = -(-columns.size // (_FEW_COLUMNS if self.gathers else MOST_COLUMNS))
        if blocks * outer < 8 * threads:
            even = threads // math.gcd(threads, outer)
            blocks = max(blocks, min(-(-blocks // even) * even, columns.size // _FEW_COLUMNS))
        width = min(-(-columns.size // (blocks * 16)) * 16, columns.size)
        rows = 16 if self.gathers or width < 2 * LANES_ACROSS else 1 if self.streams else 4
        if not self.lines.inner and _favours_gathering(self.lines):
            rows = self.lines.length
        return outer * -(-columns.size // width), width, rows


def is_small(size: int, length: int) -> bool:
    """Whether planning would take longer than the scan."""
    return size <= MOST_SMALL


def are_short(length: int, count: int) -> bool:
    """Whether lines are shorter than a vector, and so many that a kernel of their own pays."""
    return length < LANES_ALONG and count >= _MANY_SHORT_LINES


def general_step(lines: Lines) -> Step:
    return Step(GENERAL, lines.inputs, 1, lines.bytes, "any sizes and strides, on one thread, with no plan")


def steps(path: Path[Lines], loop: Loop) -> tuple[Step, ...]:
    lines, schedule = loop.lines, loop.schedule(torch.get_num_threads())
    threads = min(schedule.threads, schedule.blocks * schedule.chunks)
    how = _GATHERING if loop.gathers else _ADJACENT if loop.columns else _IN_TURN
    scanning = Step(path.name, lines.inputs, threads, lines.bytes, how)
    if schedule.chunks == 1:
        return (scanning,)
    read = lines.bytes_read * (schedule.chunks - 1) // schedule.chunks
    detail = f"lines are too few for the threads, so each is cut into {schedule.chunks} chunks"
    return Step("totals", lines.inputs, threads, read, detail), scanning


def _favours_gathering(lines: Lines) -> bool:
    """Whether scanning a vector's lanes costs more than gathering a vector from several lines."""
    if lines.rule.indexed:  # An extreme often moves early in a line. Integers take no vectors along one.
        return lines.length < _SHORT_LINE_OF_EXTREMES and lines.target.dtype.is_floating_point
    return lines.length < _SHORT_LINE and len(lines.rule.identity) > 1


def _pays_for_few(lines: Lines) -> bool:
    """Whether a narrow vector saves more than it takes to begin each block."""
    if lines.inputs == 1 and _favours_gathering(lines):
        return True
    return lines.inner[0].size >= _FEWEST_LANES and lines.length >= _FEWEST_STEPS


def _side_by_side(lines: Lines) -> Dim | None:
    """The dim in which lines had better advance together than one after another, if any."""
    along, fastest = lines.along, lines.input_fastest
    reach = lines.length * max(along.input, along.target) * lines.target.dtype.itemsize
    if lines.inner and reach <= _TINY_BYTES and len(lines.rule.identity) == 1:
        return None
    if lines.inner:
        wide = (dim for dim in lines.inner if dim.size >= LANES_ACROSS)
        return next(wide, lines.inner[0] if reach > _COMPACT_BYTES or _pays_for_few(lines) else None)
    if fastest is not along and fastest.size >= LANES_ACROSS and fastest.input and along.input:
        return fastest
    fill_a_vector = lines.others and lines.others[0].size >= LANES_ACROSS
    return lines.others[0] if fill_a_vector and _favours_gathering(lines) else None


_SMALL = Guard[Lines](
    "small call",
    lambda lines: is_small(lines.length * lines.count, lines.length),
    lambda lines: f"it has {lines.length * lines.count:,} elements, and this path takes {MOST_SMALL:,}",
)
_SIDE_BY_SIDE = Guard[Lines](
    "lines side by side",
    lambda lines: _side_by_side(lines) is not None,
    lambda lines: "each line lies close together, or there are too few to fill a vector",
)

ACROSS = Path("across lines", (_SIDE_BY_SIDE,))
ALONG = Path[Lines]("along lines")
PATHS = (Path(GENERAL, (_SMALL,)), ACROSS, ALONG)

_ADJACENT = "a block of neighbouring lines advances together, up to eight to a vector"
_GATHERING = "a block of lines advances together, up to eight gathered into a vector"
_IN_TURN = "one line after another, sixteen floats to a vector"


def plan_work(path: Path[Lines], lines: Lines) -> Loop:
    return Loop(lines, _side_by_side(lines) if path is ACROSS else None)
