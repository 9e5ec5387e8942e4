"""Emits the inner loops of a CPU scan: one sweep down a line, or down a strip of columns.

Floats accumulate in float64, and integers in int64. A state in memory has a vector for each field.
"""

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from numba.core import cgutils

from kernellab.ops.scan import formulas, plan_cpu
from kernellab.ops.scan.cpu_access import Access, Place
from kernellab.ops.scan.rules import Rule
from kernellab.runtime.cpu import vectors
from kernellab.runtime.cpu.vectors import DOUBLE, INT64, LANES, Vector

State = Sequence[Vector]

_FORMULAS = formulas.bound_to({"xp": vectors}, lambda function: function)
# Series that are good to 1e-8, for results that are rounded to float32 or less.
_SHORT_SERIES = {"exp2": partial(vectors.exp2, terms=8), "log": partial(vectors.log, terms=5)}
_QUICK_FORMULAS = formulas.bound_to({"xp": SimpleNamespace(**vars(vectors) | _SHORT_SERIES)}, lambda function: function)
_VECTOR_BYTES = LANES * plan_cpu.FIELD_BYTES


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
    """Where the running state is kept, and left."""
    totals: Any
    """The sweep starts from the combination of `earlier` states there, which are `state_bytes` apart."""
    earlier: Any
    state_bytes: Any
    streams: Any
    """Whether results bypass the cache."""


class Sweep:
    def __init__(self, context: Any, builder: Any, variant: Variant, job: Job) -> None:
        self._builder, self._variant, self._job = builder, variant, job
        rule = variant.rule
        bound = _FORMULAS if variant.target.to_real() == torch.float64 else _QUICK_FORMULAS
        self._lift, self._combine, self._finish = (
            bound[formula.__name__] for formula in (rule.lift, rule.combine, rule.finish)
        )
        addresses = (job.source, job.second_source)[: rule.sources]
        self._sources = [Access(context, builder, address, variant.source) for address in addresses]
        self._target = Access(context, builder, job.target, variant.target, job.streams)
        self._indices = Access(context, builder, job.indices, torch.int64, job.streams)
        self._storing = builder.icmp_signed("!=", job.target, INT64(0))
        floating = variant.target.to_real().is_floating_point
        elements = [DOUBLE if floating else INT64] * len(rule.identity)
        if rule.indexed:
            elements[-1] = INT64
        numbers = rule.identity_in(torch.float64 if floating else torch.int64)
        self._identity = [
            Vector.of(builder, element, [number] * LANES)
            for element, number in zip(elements, numbers, strict=True)
        ]

    def emit(self) -> None:
        builder, job = self._builder, self._job
        with cgutils.for_range_slice(builder, INT64(0), job.columns, INT64(LANES)) as (column, _):
            self._save(self._slots(job.state, column), self._identity)
            with cgutils.for_range(builder, job.earlier) as earlier:
                total = self._slots(self._moved(job.totals, earlier.index, job.state_bytes), column)
                slots = self._slots(job.state, column)
                self._save(slots, self._combine(self._read(slots), self._read(total)))
        self._across() if self._variant.across else self._along()

    def _each_vector(
        self, count: Any, source: tuple[Any, Any], target: tuple[Any, Any], visit: Callable[..., None]
    ) -> None:
        """Sides are an offset and a step. Full vectors of neighbours get a loop with no decisions in it."""
        builder, known = self._builder, -1 if self._variant.backwards else 1
        done = INT64(0)
        if not (self._variant.source.is_complex or self._variant.target.is_complex):
            near = [builder.icmp_signed("==", step, INT64(known)) for _, step in (source, target)]
            done = builder.select(builder.and_(*near), builder.and_(count, INT64(-LANES)), done)
            with cgutils.for_range_slice(builder, INT64(0), done, INT64(LANES)) as (at, _):
                firsts = (self._moved(offset, at, INT64(known)) for offset, _ in (source, target))
                visit(at, *(Place(first, INT64(known), INT64(LANES), known) for first in firsts))
        with cgutils.for_range_slice(builder, done, count, INT64(LANES)) as (at, _):
            left = builder.sub(count, at)
            visit(
                at, *(Place(self._moved(offset, at, step), step, left) for offset, step in (source, target))
            )

    def _across(self) -> None:
        job = self._job
        with cgutils.for_range(self._builder, job.rows) as row:
            position = self._spread(self._moved(job.position, row.index, job.direction))

            def visit(column: Any, source: Place, target: Place) -> None:
                slots = self._slots(job.state, column)
                state = self._combine(self._read(slots), self._load(source, position))
                self._save(slots, state)
                with self._builder.if_then(self._storing):
                    self._store(target, state)

            source = self._moved(job.source_at, row.index, job.source_step), job.source_pitch
            target = self._moved(job.target_at, row.index, job.target_step), job.target_pitch
            self._each_vector(job.columns, source, target, visit)

    def _along(self) -> None:
        builder, job, rule = self._builder, self._job, self._variant.rule
        kept = self._slots(job.state, INT64(0))
        carry = [cgutils.alloca_once_value(builder, field.value) for field in self._read(kept)]
        direction = -1 if self._variant.backwards else 1
        ramp = Vector.of(builder, INT64, range(0, direction * LANES, direction))

        def load(row: Any, source: Place) -> State:
            return self._load(source, ramp + self._spread(self._moved(job.position, row, INT64(direction))))

        def take_in(elements: State) -> State:
            results = self._combine(self._read(carry), self._scan_lanes(elements))
            self._save(carry, [field.shuffled([LANES - 1] * LANES) for field in results])
            return results

        def scan(row: Any, source: Place, target: Place) -> None:
            elements, results = load(row, source), self._read(carry)
            if rule.indexed:
                # An extreme seldom changes hands. Where no element beats it, the lanes need no scan.
                outcome = [cgutils.alloca_once(builder, field.value.type) for field in results]
                self._save(outcome, results)
                with builder.if_then(
                    (self._combine(results, elements)[1] == elements[1]).any(), likely=False
                ):
                    self._save(outcome, take_in(elements))
                results = self._read(outcome)
            else:
                results = take_in(elements)
            with builder.if_then(self._storing):
                self._store(target, results)

        def sum_up(row: Any, source: Place, target: Place) -> None:
            self._save(carry, self._combine(self._read(carry), load(row, source)))

        sides = (job.source_at, job.source_step), (job.target_at, job.target_step)
        if not rule.commutes:
            self._each_vector(job.rows, *sides, scan)
        else:
            with builder.if_else(self._storing) as (storing, summing):
                with storing:
                    self._each_vector(job.rows, *sides, scan)
                with summing:  # A slice starts from the identity, and is whole vectors.
                    self._each_vector(job.rows, sides[0], sides[0], sum_up)
                    totals = self._scan_lanes(self._read(carry))
                    self._save(carry, [field.shuffled([LANES - 1] * LANES) for field in totals])
        self._save(kept, self._read(carry))

    def _scan_lanes(self, state: State) -> State:
        """In blocks of 2, 4 and 8 lanes, the upper half takes in the last lane of the lower half."""
        for half in (1 << level for level in range(LANES.bit_length() - 1)):
            lower = [
                field.shuffled([lane & -2 * half | half - 1 for lane in range(LANES)]) for field in state
            ]
            upper = [lane + LANES if lane & half else lane for lane in range(LANES)]
            state = [
                old.shuffled(upper, new) for old, new in zip(state, self._combine(lower, state), strict=True)
            ]
        return state

    def _load(self, place: Place, position: Vector) -> State:
        variant, parts = self._variant, []
        for source in self._sources:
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
        results = list(self._finish(state))
        if self._variant.rule.indexed:
            self._indices.store(place, 0, results.pop())
        for part, result in enumerate(results):
            self._target.store(place, part, result)

    def _moved(self, start: Any, count: Any, step: Any) -> Any:
        return self._builder.add(start, self._builder.mul(count, step))

    def _spread(self, scalar: Any) -> Vector:
        return Vector.gathered(self._builder, [scalar] * LANES)

    def _slots(self, address: Any, column: Any) -> list[Any]:
        first = self._moved(address, column, INT64(len(self._identity) * plan_cpu.FIELD_BYTES))
        return [
            self._builder.inttoptr(
                self._builder.add(first, INT64(at * _VECTOR_BYTES)), field.value.type.as_pointer()
            )
            for at, field in enumerate(self._identity)
        ]

    def _read(self, slots: Sequence[Any]) -> State:
        return [Vector(self._builder, self._builder.load(slot, align=1)) for slot in slots]

    def _save(self, slots: Sequence[Any], state: State) -> None:
        for slot, field in zip(slots, state, strict=True):
            self._builder.store(field.value, slot, align=1)
