"""Emits the inner loops of a CPU scan: one sweep down a strip of lines.

Floats accumulate in float64, and integers in int64. Neighbouring elements go in vectors, and the others
singly. The states of a strip lie in memory as one array for each field.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from numba.core import cgutils

from kernellab.ops.scan import formulas
from kernellab.ops.scan.cpu_access import Access, Place
from kernellab.ops.scan.plan_cpu import ACROSS_LANES, ALONG_LANES, FIELD_BYTES
from kernellab.ops.scan.rules import Rule
from kernellab.runtime.cpu import vectors
from kernellab.runtime.cpu.vectors import DOUBLE, INT64, Vector

State = Sequence[Vector]
Slots = Sequence[Any]
"""Pointers to the fields of a state."""

_FORMULAS = formulas.bound_to({"xp": vectors}, lambda function: function)
# Series that are good to 1e-8, for results that are rounded to float32 or less.
_SHORT_SERIES = {"exp2": partial(vectors.exp2, terms=8), "log": partial(vectors.log, terms=5)}
_QUICK_FORMULAS = formulas.bound_to(
    {"xp": SimpleNamespace(**vars(vectors) | _SHORT_SERIES)}, lambda function: function
)


class Variant(NamedTuple):
    """All that decides the machine code."""

    rule: Rule
    source: torch.dtype
    target: torch.dtype
    negated: bool
    conjugated: bool
    across: bool
    backwards: bool
    """Whether vectors lie along lines that are scanned in reverse."""

    @property
    def name(self) -> str:
        return "_".join(map(str, (self.rule.name, *self[1:]))).replace("torch.", "")


class Walk(NamedTuple):
    offset: Any
    step: Any


class Job(NamedTuple):
    """The arguments of a sweep, as LLVM integers. Offsets and steps are in elements."""

    source: Any
    second_source: Any
    indices: Any
    target: Any
    """0 if only the total is wanted."""
    source_at: Any
    source_step: Any
    source_pitch: Any
    target_at: Any
    target_step: Any
    target_pitch: Any
    position: Any
    direction: Any
    rows: Any
    columns: Any
    state: Any
    """Where the strip's running states are kept, and its totals left."""
    totals: Any
    """The sweep starts from the combination of `earlier` strips of states there."""
    earlier: Any
    strip: Any
    """How many lines a strip of states has room for."""
    streams: Any
    """Whether results bypass the cache."""


def _scan_lanes(state: State, combine: Callable[[State, State], State]) -> State:
    """In blocks of 2, 4, 8 and more lanes, the upper half takes in the last lane of the lower half."""
    lanes = range(ALONG_LANES)
    for half in (1 << level for level in range(ALONG_LANES.bit_length() - 1)):
        lower = [field.shuffled([lane & -2 * half | half - 1 for lane in lanes]) for field in state]
        upper = [lane + ALONG_LANES if lane & half else lane for lane in lanes]
        state = [old.shuffled(upper, new) for old, new in zip(state, combine(lower, state), strict=True)]
    return state


class Sweep:
    def __init__(self, context: Any, builder: Any, variant: Variant, job: Job) -> None:
        self._builder, self._variant, self._job = builder, variant, job
        rule = variant.rule
        bound = _FORMULAS if variant.target.to_real() == torch.float64 else _QUICK_FORMULAS
        self._lift, self._combine, self._finish = (
            bound[formula.__name__] for formula in (rule.lift, rule.combine, rule.finish)
        )
        access = partial(Access, context, builder, streams=cgutils.is_not_null(builder, job.streams))
        self._sources = [access(source, variant.source) for source in (job.source, job.second_source)]
        self._target, self._indices = access(job.target, variant.target), access(job.indices, torch.int64)
        self._storing = cgutils.is_not_null(builder, job.target)
        self._floating = variant.target.to_real().is_floating_point
        self._direction = -1 if variant.backwards else 1

    def emit(self) -> None:
        builder, job = self._builder, self._job
        with cgutils.for_range(builder, job.columns) as column:
            if self._variant.across:
                self._start(self._slots(job.state, column.index, 1), column.index)
            else:
                self._along(column.index)
        if self._variant.across:
            with cgutils.for_range(builder, job.rows) as row:
                self._across(row.index)

    def _start(self, slots: Slots, column: Any) -> None:
        builder, job = self._builder, self._job
        self._save(slots, self._identity(1))
        with cgutils.for_range(builder, job.earlier) as earlier:
            fields = builder.mul(earlier.index, INT64(len(slots) * FIELD_BYTES))
            self._take_in(
                slots, self._read(self._slots(self._moved(job.totals, fields, job.strip), column, 1))
            )

    def _across(self, row: Any) -> None:
        """One element of each line."""
        builder, job = self._builder, self._job
        source = Walk(self._moved(job.source_at, row, job.source_step), job.source_pitch)
        target = Walk(self._moved(job.target_at, row, job.target_step), job.target_pitch)
        position = self._moved(job.position, row, job.direction)
        done = self._in_vectors(job.columns, source, target, ACROSS_LANES)
        for start, stop, lanes in ((INT64(0), done, self._lanes(ACROSS_LANES)), (done, job.columns, 1)):
            with cgutils.for_range_slice(builder, start, stop, INT64(lanes)) as (column, _):
                elements = self._load(self._place(source, column, lanes), self._spread(position, lanes))
                state = self._take_in(self._slots(job.state, column, lanes), elements)
                self._store(self._place(target, column, lanes), state)

    def _along(self, column: Any) -> None:
        """All of one line."""
        builder, job, rule = self._builder, self._job, self._variant.rule
        source = Walk(self._moved(job.source_at, column, job.source_pitch), job.source_step)
        target = Walk(self._moved(job.target_at, column, job.target_pitch), job.target_step)
        carry = self._variables(self._identity(1))
        self._start(carry, column)

        def load(row: Any, lanes: int) -> State:
            ramp = Vector.of(builder, INT64, range(0, self._direction * lanes, self._direction))
            first = self._spread(self._moved(job.position, row, INT64(self._direction)), lanes)
            return self._load(self._place(source, row, lanes), first + ramp)

        def singly(start: Any, stop: Any) -> None:
            with cgutils.for_range_slice(builder, start, stop, INT64(1)) as (row, _):
                self._store(self._place(target, row, 1), self._take_in(carry, load(row, 1)))

        def vectors_of_rows() -> Any:
            return cgutils.for_range_slice(builder, INT64(0), done, INT64(ALONG_LANES))

        # Integers add up in a cycle, which no scan of lanes can beat.
        done = INT64(0)
        if self._lanes(ALONG_LANES) > 1 and (self._floating or rule.indexed):
            done = self._in_vectors(job.rows, source, target, ALONG_LANES)
            if rule.indexed:
                self._skip_losers(vectors_of_rows, carry, load, singly, target)
            else:
                self._scan_vectors(vectors_of_rows, done, carry, load, target)
        singly(done, job.rows)
        self._save(self._slots(job.state, column, 1), self._read(carry))

    def _skip_losers(self, loop: Any, carry: Slots, load: Any, singly: Any, target: Walk) -> None:
        """An extreme seldom changes hands. Where nothing in a vector beats it, there is nothing to scan."""
        builder = self._builder
        with loop() as (row, _):
            elements, holder = load(row, ALONG_LANES), self._lane(self._read(carry), 0, ALONG_LANES)
            beaten = (self._combine(holder, elements)[1] == elements[1]).any()
            with builder.if_else(beaten, likely=False) as (changes, stays):
                with changes:
                    singly(row, builder.add(row, INT64(ALONG_LANES)))
                with stays:
                    self._store(self._place(target, row, ALONG_LANES), holder)

    def _scan_vectors(self, loop: Any, rows: Any, carry: Slots, load: Any, target: Walk) -> None:
        builder, last = self._builder, ALONG_LANES - 1
        # A total alone needs no scan, if the rule lets each lane add up its own share.
        scans = self._storing if self._variant.rule.commutes else cgutils.true_bit
        with (
            builder.if_then(cgutils.is_not_null(builder, rows)),
            builder.if_else(scans) as (scanning, summing),
        ):
            with scanning, loop() as (row, _):
                before = self._lane(self._read(carry), 0, ALONG_LANES)
                results = self._scan_vector(before, load(row, ALONG_LANES))
                self._save(carry, self._lane(results, last, 1))
                self._store(self._place(target, row, ALONG_LANES), results)
            with summing:
                shares = self._variables(self._identity(ALONG_LANES))
                with loop() as (row, _):
                    self._take_in(shares, load(row, ALONG_LANES))
                self._take_in(carry, self._lane(_scan_lanes(self._read(shares), self._combine), last, 1))

    def _scan_vector(self, before: State, elements: State) -> State:
        if not self._variant.rule.adds_under_peak:
            return self._combine(before, _scan_lanes(elements, self._combine))
        peak, rest = before
        peaks, terms = self._combine((peak, vectors.zeros_like(rest)), elements)
        results = self._variables(before)
        with self._builder.if_else((peaks != peak).any(), likely=False) as (rises, stays):
            with rises:
                self._take_in(results, _scan_lanes(elements, self._combine))
            with stays:
                self._save(results, (peak, rest + _scan_lanes((terms,), _FORMULAS["add"])[0]))
        return self._read(results)

    def _lanes(self, wanted: int) -> int:
        return 1 if self._variant.source.is_complex or self._variant.target.is_complex else wanted

    def _in_vectors(self, count: Any, source: Walk, target: Walk, lanes: int) -> Any:
        """How many of `count` elements come in full vectors of neighbours."""
        builder = self._builder
        near = [builder.icmp_signed("==", walk.step, INT64(self._direction)) for walk in (source, target)]
        whole = builder.and_(count, INT64(-lanes if self._lanes(lanes) > 1 else 0))
        return builder.select(builder.and_(*near), whole, INT64(0))

    def _place(self, walk: Walk, at: Any, lanes: int) -> Place:
        step = walk.step if lanes == 1 else INT64(self._direction)
        return Place(self._moved(walk.offset, at, step), lanes, self._direction)

    def _load(self, place: Place, position: Vector) -> State:
        variant, parts = self._variant, []
        for source in self._sources[: variant.rule.sources]:
            parts.append(self._converted(source.load(place, 0), variant.negated))
            if variant.target.is_complex and variant.source.is_complex:
                parts.append(self._converted(source.load(place, 1), variant.negated != variant.conjugated))
            elif variant.target.is_complex:
                parts.append(vectors.zeros_like(parts[-1]))
        return self._lift(tuple(parts), position)

    def _converted(self, number: Vector, negated: bool) -> Vector:
        """To the result's dtype first, as torch does, and then to the accumulator's."""
        source, target = self._variant.source.to_real(), self._variant.target.to_real()
        if source == torch.uint64 and target.is_floating_point:
            number = number.cast("uitofp", DOUBLE)
        number = -number if negated else number
        number = number if source == target else self._target.rounded(number)
        return number.cast("fpext", DOUBLE) if number.is_float else number

    def _store(self, place: Place, state: State) -> None:
        with self._builder.if_then(self._storing):
            results = list(self._finish(state))
            if self._variant.rule.indexed:
                self._indices.store(place, 0, results.pop())
            for part, result in enumerate(results):
                self._target.store(place, part, result)

    def _identity(self, lanes: int) -> State:
        rule = self._variant.rule
        numbers = rule.identity_in(torch.float64 if self._floating else torch.int64)
        elements = [DOUBLE if self._floating else INT64] * (len(numbers) - rule.indexed) + [
            INT64
        ] * rule.indexed
        pairs = zip(elements, numbers, strict=True)
        return [Vector.of(self._builder, element, [number] * lanes) for element, number in pairs]

    def _moved(self, start: Any, count: Any, step: Any) -> Any:
        return self._builder.add(start, self._builder.mul(count, step))

    def _spread(self, scalar: Any, lanes: int) -> Vector:
        return Vector.gathered(self._builder, [scalar]).shuffled([0] * lanes)

    def _lane(self, state: State, lane: int, copies: int) -> State:
        return [field.shuffled([lane] * copies) for field in state]

    def _variables(self, state: State) -> Slots:
        slots = [cgutils.alloca_once(self._builder, field.value.type) for field in state]
        self._save(slots, state)
        return slots

    def _slots(self, address: Any, column: Any, lanes: int) -> Slots:
        places = (self._moved(column, INT64(at), self._job.strip) for at in itertools.count())
        return [
            self._builder.inttoptr(
                self._moved(address, place, INT64(FIELD_BYTES)), field.value.type.as_pointer()
            )
            for field, place in zip(self._identity(lanes), places, strict=False)
        ]

    def _read(self, slots: Slots) -> State:
        return [Vector(self._builder, self._builder.load(slot, align=1)) for slot in slots]

    def _save(self, slots: Slots, state: State) -> None:
        for slot, field in zip(slots, state, strict=True):
            self._builder.store(field.value, slot, align=1)

    def _take_in(self, slots: Slots, later: State) -> State:
        state: State = self._combine(self._read(slots), later)
        self._save(slots, state)
        return state
