"""Emits the sweep that takes one line after another, and scans the lanes of each vector."""

from collections.abc import Callable
from typing import Any, NamedTuple

from kernellab.ops.scan import formulas
from kernellab.ops.scan.cpu.access import Run
from kernellab.ops.scan.cpu.plan import ALONG_LANES, FEW_LANES
from kernellab.ops.scan.cpu.sweep import Slots, State, Sweep
from kernellab.runtime.cpu.vector_math import zeros_like
from kernellab.runtime.cpu.vectors import INT64, Vector


class _Line(NamedTuple):
    source_at: Any
    target_at: Any
    carry: Slots
    """The state so far, in one lane."""


def _scan_lanes(state: State, combine: Callable[[State, State], State]) -> State:
    """In blocks of 2, 4, 8 and more lanes, the upper half takes in the last lane of the lower half."""
    count = state[0].lanes
    for half in (1 << level for level in range(count.bit_length() - 1)):
        lower = [field.shuffled([lane & -2 * half | half - 1 for lane in range(count)]) for field in state]
        upper = [lane + count if lane & half else lane for lane in range(count)]
        state = [old.shuffled(upper, new) for old, new in zip(state, combine(lower, state), strict=True)]
    return state


def _last(state: State, copies: int = 1) -> State:
    return [field.shuffled([field.lanes - 1] * copies) for field in state]


class Along(Sweep):
    def _sweep(self) -> None:
        job = self._job
        with self._loop(INT64(0), job.columns, INT64(1)) as column:
            source_at, target_at = (self._moved(first, column, pitch) for first, _, pitch in job.sides)
            line = _Line(source_at, target_at, self._variables(self._start(column, 1)))
            # Integers add up in a cycle, which no scan of lanes can beat.
            if not (self._floating or self._variant.rule.indexed):
                self._scan(line, INT64(0), job.rows, 1, unrolls=True)
            else:
                self._scan(line, self._scan_in_vectors(line), job.rows, 1)
            self._save(self._slots(job.state, column, 1), self._read(line.carry))

    def _scan_in_vectors(self, line: _Line) -> Any:
        """Gives the first row that is left."""
        job, rule = self._job, self._variant.rule
        if self._lanes(ALONG_LANES) == 1:
            return INT64(0)
        steps = (job.source_step, job.target_step)
        done, most = (self._in_vectors(job.rows, steps, lanes) for lanes in (ALONG_LANES, FEW_LANES))
        if rule.indexed:
            self._follow_extremes(line, done)
        elif rule.commutes:
            with self._builder.if_else(self._storing) as (scanning, summing):
                with scanning:
                    self._scan(line, INT64(0), done, ALONG_LANES)
                with summing:
                    self._sum_shares(line, done)
        else:
            self._scan(line, INT64(0), done, ALONG_LANES)
        if self._is_lengthy:
            return done
        self._scan(line, done, most, FEW_LANES)
        return most

    def _scan(self, line: _Line, start: Any, stop: Any, lanes: int, unrolls: bool = False) -> None:
        with self._loop(start, stop, INT64(lanes), unrolls) as row:
            before = _last(self._read(line.carry), lanes)
            results = self._scan_vector(before, self._elements(line, row, lanes))
            self._save(line.carry, _last(results))
            self._put(line, row, results)

    def _scan_vector(self, before: State, elements: State) -> State:
        if before[0].lanes == 1 or not self._variant.rule.adds_under_peak:
            return self._combine(before, _scan_lanes(elements, self._combine))
        peak, rest = before
        peaks, terms = self._combine((peak, zeros_like(rest)), elements)
        results = self._variables(before)
        with self._builder.if_else((peaks != peak).any(), likely=False) as (rises, stays):
            with rises:
                self._take_in(results, _scan_lanes(elements, self._combine))
            with stays:
                self._save(results, (peak, rest + _scan_lanes((terms,), formulas.add)[0]))
        return self._read(results)

    def _follow_extremes(self, line: _Line, rows: Any) -> None:
        """Mostly an extreme stays put or, in sorted data, moves at every step. Neither needs a scan."""
        builder = self._builder
        with self._loop(INT64(0), rows, INT64(ALONG_LANES)) as row:
            elements = self._elements(line, row, ALONG_LANES)
            holder = _last(self._read(line.carry), ALONG_LANES)
            with builder.if_else((self._combine(holder, elements)[1] == elements[1]).any()) as (
                changes,
                stays,
            ):
                with stays:
                    self._put(line, row, holder)
                with changes:
                    one_back = range(ALONG_LANES - 1, 2 * ALONG_LANES - 1)
                    before = [old.shuffled(one_back, new) for old, new in zip(holder, elements, strict=True)]
                    is_mixed = (self._combine(before, elements)[1] != elements[1]).any()
                    with builder.if_else(is_mixed) as (mixed, in_order):
                        with mixed:
                            self._scan(line, row, builder.add(row, INT64(ALONG_LANES)), FEW_LANES)
                        with in_order:
                            self._save(line.carry, _last(elements))
                            self._put(line, row, elements)

    def _sum_shares(self, line: _Line, rows: Any) -> None:
        """A total alone needs no scan, if the rule lets each lane add up its own share."""
        shares = self._variables(self._identity(ALONG_LANES))
        with self._loop(INT64(0), rows, INT64(ALONG_LANES)) as row:
            self._take_in(shares, self._elements(line, row, ALONG_LANES))
        self._take_in(line.carry, _last(_scan_lanes(self._read(shares), self._combine)))

    def _run(self, first: Any, step: Any, row: Any, lanes: int) -> Run:
        offset = self._moved(first, row, step if lanes == 1 else INT64(self._direction))
        return Run(offset, lanes, self._direction)

    def _elements(self, line: _Line, row: Any, lanes: int) -> State:
        builder, job = self._builder, self._job
        ramp = Vector.of(builder, INT64, range(0, self._direction * lanes, self._direction))
        first = Vector.repeated(builder, self._moved(job.position, row, INT64(self._direction)), lanes)
        return self._load(self._run(line.source_at, job.source_step, row, lanes), first + ramp)

    def _put(self, line: _Line, row: Any, state: State) -> None:
        self._store(self._run(line.target_at, self._job.target_step, row, state[0].lanes), state)
