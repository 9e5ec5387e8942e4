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
ACROSS_LANES, ALONG_LANES = 8, 16
_NARROWEST_STRIP = 128
_TURNED_STRIP = 64
_STRIP_UNIT = 16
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

    def schedule(self, threads: int) -> Schedule:
        lines, columns, outer = self.lines, self.columns, size_of(self.outer)
        threads = 1 if self.is_small else threads
        turned = self.across and max(columns.source, columns.target) > ACROSS_LANES
        widest = _TURNED_STRIP if turned else WIDEST_STRIP
        narrowest, unit = (_NARROWEST_STRIP, _STRIP_UNIT) if self.across else (1, 1)
        strips = max(-(-columns.size // widest), min(-(-threads // outer), columns.size // narrowest))
        strip = min(-(-columns.size // (strips * unit)) * unit, columns.size)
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
        table[SLICE] = lines.length // (schedule.pieces * SLICES * ALONG_LANES) * ALONG_LANES
        table[STATE_BYTES] = len(lines.rule.identity) * FIELD_BYTES * schedule.strip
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


def _side_by_side(lines: Lines) -> Dim | None:
    """The dim in which lines had better advance together than one after another, if any."""
    if lines.inner:
        return lines.inner[0]
    if lines.length < ACROSS_LANES:  # Starting such a line costs more than scanning it.
        return next((dim for dim in lines.others if dim.size >= ALONG_LANES), None)
    fastest = lines.source_fastest
    is_far = lines.length > ALONG_LANES and fastest.size >= ACROSS_LANES and fastest.source
    return fastest if is_far and fastest is not lines.along else None


_SIDE_BY_SIDE = Guard[Lines](
    "lines side by side",
    lambda lines: _side_by_side(lines) is not None,
    lambda lines: "the elements of a line are closer together than those of neighbouring lines",
)

ACROSS = Path("across lines", (_SIDE_BY_SIDE,))
ALONG = Path[Lines]("along lines")
PATHS = (ACROSS, ALONG)

DETAILS = {
    ACROSS.name: "a strip of lines advances together, eight to a vector where they are neighbours",
    ALONG.name: "one line after another, sixteen floats to a vector where they are neighbours",
}


def plan_loop(path: Path[Lines], lines: Lines) -> Loop:
    # A sweep costs as much to start as dozens of elements, so short lines go in their longest dim.
    nearest = next((dim for dim in lines.others if dim.size * lines.length >= _NARROWEST_STRIP), None)
    columns = _side_by_side(lines) or nearest or max(lines.others, default=Dim(1, 0, 0))
    if columns.size * lines.length < ALONG_LANES:
        columns = nearest or columns
    return Loop(lines, columns, tuple(dim for dim in lines.others if dim is not columns), path is ACROSS)
