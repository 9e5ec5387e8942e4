"""Which way the CPU's vectors lie in a scan, and how the work is cut for threads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch

from kernellab.ops.scan.lines import Dim, Lines, size_of
from kernellab.runtime.explanation import Step
from kernellab.runtime.guards import Guard, Path
from kernellab.runtime.pages import outgrows_cache

BODY, LENGTH, DIRECTION, SOURCE_STEP, TARGET_STEP, COLUMNS, SOURCE_PITCH, TARGET_PITCH = range(8)
STRIP, PIECES, SLICE, STATE_BYTES, SUMMING, STREAMS, BLOCK, AHEAD, DIMS = range(8, 17)
"""The table of a loop. Steps lead along a line, and pitches to the next column. The dims that number the
bundles follow it, each as a size and what it adds to the source, the target and the first column."""

SLICES = 4
"""In a piece. Totals are taken by slices, so that all threads help although the last piece needs none."""

WIDEST_STRIP = 1024
FIELD_BYTES = 8
FEW_LANES, ACROSS_LANES, ALONG_LANES = 4, 8, 16
_NARROW_STRIP, _SHARED_STRIP = 128, 64
_STRIP_UNIT = 16
_SMALL_SWEEP = 32
"""Elements. A sweep costs as much to start as dozens of them."""
_SHORT_LINE = 64
_TURNED_BLOCK, _WIDE_BLOCK, _ROWS_AHEAD = 16, 4, 32
_NEAR_BYTES = 512 << 10
_LINE_BYTES, _LONG_RUN_BYTES = 64, 4 << 10
_ELEMENTS_A_THREAD = 1 << 14


class Schedule(NamedTuple):
    """For some number of threads. A bundle is a strip of neighbouring lines."""

    threads: int
    strip: int
    bundles: int
    pieces: int
    """Of a bundle. With more than one, a first pass finds the totals that each must start from."""

    @property
    def slices(self) -> int:
        return self.bundles * (self.pieces - 1) * SLICES


@dataclass(frozen=True)
class Loop:
    lines: Lines
    columns: Dim
    """The dim in which the lines of a strip are neighbours."""
    outer: tuple[Dim, ...]
    across: bool

    @property
    def is_small(self) -> bool:
        """Whether one thread does it, however many there are."""
        return self.lines.length * self.lines.count * self._cost < 2 * _ELEMENTS_A_THREAD

    @property
    def _cost(self) -> int:
        return len(self.lines.rule.identity) ** 2

    @property
    def _gathers(self) -> bool:
        return self.across and (self.columns.source, self.columns.target) != (1, 1)

    @property
    def _turns(self) -> bool:
        """Whether each line of a strip is a stream of its own, in the source or the target."""
        far = max(self.columns.source, self.columns.target) > ACROSS_LANES
        return self.across and far and self.columns.size >= ACROSS_LANES and not self._has_compact_lines

    @property
    def _has_compact_lines(self) -> bool:
        along = self.lines.along
        return along.size * max(along.source, along.target) <= 2 * _SHORT_LINE

    @property
    def _block(self) -> int:
        """The rows that one vector of lines takes at a time. Its neighbours must find them in the cache."""
        if self.columns.size <= FEW_LANES or self._has_compact_lines:
            return self.lines.length
        if self._gathers or self.columns.size < 2 * ACROSS_LANES:
            return _TURNED_BLOCK
        return 1 if self._streams else _WIDE_BLOCK

    @property
    def _streams(self) -> bool:
        """Whether stores bypass the cache, which is slow unless they fill one cache line after another."""
        lines, columns, itemsize = self.lines, self.columns, self.lines.target.dtype.itemsize
        if self.across:
            # Rows then go singly, which pays only if each vector is a cache line of its own.
            run = columns.size | lines.along.target | ACROSS_LANES
            fills_lines = not self._gathers and run * itemsize % _LINE_BYTES == 0
        else:
            is_long = lines.length * itemsize >= _LONG_RUN_BYTES
            fills_lines = is_long or (lines.length | columns.target) * itemsize % _LINE_BYTES == 0
        return fills_lines and outgrows_cache(lines.bytes)

    def schedule(self, threads: int) -> Schedule:
        lines, width, outer = self.lines, self.columns.size, size_of(self.outer)
        threads = 1 if self.is_small else threads
        # Other bundles may fill the gaps in the same cache lines.
        shares_lines = self.across and any(dim.target < self.columns.target for dim in self.outer)
        strips = -(
            -width // (_NARROW_STRIP if self._turns else _SHARED_STRIP if shares_lines else WIDEST_STRIP)
        )
        unit = _STRIP_UNIT if lines.inner else FEW_LANES if self.across else 1
        narrowest = _NARROW_STRIP if lines.inner else unit
        if strips * outer < 8 * threads:
            even = threads // math.gcd(threads, outer)
            strips = max(strips, min(-(-strips // even) * even, width // narrowest))
        strip = -(-width // (strips * unit)) * unit
        bundles = outer * -(-width // strip)
        work = lines.length * min(strip, width) * self._cost
        worth = min(work // (2 * _ELEMENTS_A_THREAD), lines.length // (SLICES * ALONG_LANES))
        return Schedule(threads, strip, bundles, max(min(threads // bundles, worth), 1))

    def table(self, schedule: Schedule) -> npt.NDArray[np.int64]:
        lines, columns, strip = self.lines, self.columns, schedule.strip
        strips = (-(-columns.size // strip), strip * columns.source, strip * columns.target, strip)
        dims = sorted([strips, *((*dim, 0) for dim in self.outer)], key=lambda dim: (dim[0] == 1, dim[2]))
        table = np.zeros(DIMS + 4 * len(dims), np.int64)
        direction = -1 if lines.reverse else 1
        table[LENGTH : TARGET_PITCH + 1] = (lines.length, direction, *lines.along[1:], *columns)
        table[STRIP], table[PIECES] = strip, schedule.pieces
        table[SLICE] = lines.length // (schedule.pieces * SLICES * ALONG_LANES) * ALONG_LANES
        table[STATE_BYTES] = len(lines.rule.identity) * FIELD_BYTES * strip
        table[STREAMS], table[BLOCK] = self._streams, self._block
        table[AHEAD] = _ROWS_AHEAD if self._turns and lines.bytes > _NEAR_BYTES else 0
        table[DIMS:] = [field for dim in dims for field in dim]
        return table

    def steps(self, path: Path[Lines]) -> tuple[Step, ...]:
        lines, schedule = self.lines, self.schedule(torch.get_num_threads())
        threads = min(schedule.threads, schedule.bundles * schedule.pieces)
        how = _GATHERING if self._gathers else _ADJACENT if self.across else _IN_TURN
        scanning = Step(path.name, 1, threads, lines.bytes, how)
        if schedule.pieces == 1:
            return (scanning,)
        read = lines.source_bytes * (schedule.pieces - 1) // schedule.pieces
        detail = f"lines are too few for the threads, so each is cut into {schedule.pieces} pieces"
        return Step("totals", 1, threads, read, detail), scanning


def _nearest(dims: Sequence[Dim], length: int) -> Dim:
    """The first dim that makes a sweep worth starting, or else the longest."""
    return next((dim for dim in dims if dim.size * length >= _SMALL_SWEEP), max(dims, default=Dim(1, 0, 0)))


def _shortest_alone(lines: Lines) -> int:
    """From this length, contiguous lines are quicker one after another than gathered into vectors."""
    if lines.rule.indexed:
        return 2 * _SHORT_LINE
    return _SHORT_LINE if lines.target.dtype.itemsize < 8 else _SHORT_LINE // 2


def _side_by_side(lines: Lines) -> Dim | None:
    """The dim in which lines had better advance together than one after another, if any."""
    if lines.inner:
        return _nearest(lines.others, lines.length)
    wide = [dim for dim in lines.others if dim.size >= FEW_LANES]
    if not wide or (lines.along.source == lines.along.target == 1 and lines.length >= _shortest_alone(lines)):
        return None
    fastest = lines.source_fastest
    return _nearest(sorted(wide, key=lambda dim: dim is not fastest), lines.length)


_SIDE_BY_SIDE = Guard[Lines](
    "lines side by side",
    lambda lines: _side_by_side(lines) is not None,
    lambda lines: "lines are long and contiguous, or too few to fill a vector",
)

ACROSS = Path("across lines", (_SIDE_BY_SIDE,))
ALONG = Path[Lines]("along lines")
PATHS = (ACROSS, ALONG)

_ADJACENT = "a strip of neighbouring lines advances together, up to eight to a vector"
_GATHERING = "a strip of lines advances together, up to four gathered into a vector"
_IN_TURN = "one line after another, sixteen floats to a vector where they are neighbours"


def plan_loop(path: Path[Lines], lines: Lines) -> Loop:
    columns = _side_by_side(lines) or _nearest(lines.others, lines.length)
    return Loop(lines, columns, tuple(dim for dim in lines.others if dim is not columns), path is ACROSS)
