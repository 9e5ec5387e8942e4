"""Which way the CPU's vectors lie in a scan, and how the work is cut for threads."""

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
STRIP, STRIPS, PIECES, SLICE, STATE_BYTES, SUMMING, STREAMS, RANK, DIMS = range(8, 17)
"""The table of a loop. Steps lead along a line, and pitches to the next column. The other dims follow it."""

SLICES = 4
"""In a piece. Totals are taken by slices, so that all threads help although the last piece needs none."""

WIDEST_STRIP = 1024
FIELD_BYTES = 8
_LANES = 8
_NARROWEST_STRIP = 128
_TURNED_STRIP = 16
_SHORT_LINE = 16
_ELEMENTS_A_THREAD = 1 << 14


class Schedule(NamedTuple):
    """For some number of threads. A bundle is one line, or a strip of columns."""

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
    """The dim that a vector lies in. Of size 1 where vectors lie along the lines."""
    outer: tuple[Dim, ...]

    @property
    def across(self) -> bool:
        return self.columns.size > 1

    @property
    def is_small(self) -> bool:
        """Whether one thread does it, however many there are."""
        return self.lines.length * self.lines.count * self._cost < 2 * _ELEMENTS_A_THREAD

    @property
    def _cost(self) -> int:
        return len(self.lines.rule.identity) ** 2

    def schedule(self, threads: int) -> Schedule:
        lines, columns, outer = self.lines, self.columns, size_of(self.outer)
        threads = 1 if self.is_small else threads
        turned = lines.length >= _SHORT_LINE and max(columns.source, columns.target) > _LANES
        widest = _TURNED_STRIP if turned else WIDEST_STRIP
        strips = max(-(-columns.size // widest), min(-(-threads // outer), columns.size // _NARROWEST_STRIP))
        strip = -(-columns.size // (strips * _TURNED_STRIP)) * _TURNED_STRIP if self.across else 1
        bundles = outer * -(-columns.size // strip)
        worth = min(lines.length * strip * self._cost // (2 * _ELEMENTS_A_THREAD), lines.length // 64)
        return Schedule(threads, strip, bundles, max(min(threads // bundles, worth), 1))

    def table(self, schedule: Schedule) -> npt.NDArray[np.int64]:
        lines, columns = self.lines, self.columns
        table = np.zeros(DIMS + 3 * len(self.outer), np.int64)
        direction = -1 if lines.reverse else 1
        table[LENGTH : TARGET_PITCH + 1] = (lines.length, direction, *lines.along[1:], *columns)
        table[STRIP], table[STRIPS] = schedule.strip, -(-columns.size // schedule.strip)
        table[PIECES] = schedule.pieces
        table[SLICE] = lines.length // (schedule.pieces * SLICES * _LANES) * _LANES
        table[STATE_BYTES] = len(lines.rule.identity) * FIELD_BYTES * max(schedule.strip, _LANES)
        table[STREAMS] = outgrows_cache(lines.bytes)
        table[RANK] = len(self.outer)
        table[DIMS:] = [field for dim in self.outer for field in dim]
        return table

    def steps(self, path: Path[Lines]) -> tuple[Step, ...]:
        lines, schedule = self.lines, self.schedule(torch.get_num_threads())
        threads = min(schedule.threads, schedule.bundles * schedule.pieces)
        scanning = Step(path.name, 1, threads, lines.bytes, DETAILS[path.name])
        if schedule.pieces == 1:
            return (scanning,)
        read = lines.source_bytes * (schedule.pieces - 1) // schedule.pieces
        detail = f"lines are too few for the threads, so each is cut into {schedule.pieces} pieces"
        return Step("totals", 1, threads, read, detail), scanning


def _columns_of(lines: Lines) -> Dim | None:
    """The dim in which a vector of neighbouring lines is cheaper than a vector along one line."""
    if not lines.others:
        return None
    nearest = lines.others[0]
    if lines.length < _SHORT_LINE:
        best = nearest if nearest.size >= _LANES else max(lines.others, key=lambda dim: dim.size)
        return best if best.size > lines.length or lines.width > 2 else None
    if lines.inner:
        return nearest if nearest.size > 2 else None
    if lines.rule.costly and nearest.size >= _LANES:
        return nearest
    fastest = lines.source_fastest
    return fastest if fastest is not lines.along and fastest.size >= _LANES and fastest.source else None


_SIDE_BY_SIDE = Guard[Lines](
    "lines side by side",
    lambda lines: _columns_of(lines) is not None,
    lambda lines: "the elements of a line are closer together than those of enough neighbouring lines",
)

ACROSS = Path("across lines", (_SIDE_BY_SIDE,))
ALONG = Path[Lines]("along lines")
PATHS = (ACROSS, ALONG)

DETAILS = {
    ACROSS.name: "a vector holds one element of each of eight lines",
    ALONG.name: "a vector holds eight elements of one line, and is scanned in three shuffles",
}


def plan_loop(path: Path[Lines], lines: Lines) -> Loop:
    columns = (path is ACROSS and _columns_of(lines)) or Dim(1, 0, 0)
    return Loop(lines, columns, tuple(dim for dim in lines.others if dim is not columns))
