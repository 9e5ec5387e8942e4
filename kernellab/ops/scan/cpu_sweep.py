"""Emits the inner loops of a CPU scan: one sweep down a line, or down a strip of columns.

Floats accumulate in float64, and integers in int64. A state in memory has a vector for each field.
"""

from collections.abc import Callable, Sequence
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
_VECTOR_BYTES = LANES * plan_cpu.FIELD_BYTES


class Variant(NamedTuple):
    """All that decides the machine code."""

    rule: Rule
    source: torch.dtype
    target: torch.dtype
    negated: bool
    conjugated: bool
    across: bool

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


class Sweep:
    def __init__(self, context: Any, builder: Any, variant: Variant, job: Job) -> None:
        self._builder, self._variant, self._job = builder, variant, job
        rule = variant.rule
        self._lift, self._combine, self._finish = (
            _FORMULAS[formula.__name__] for formula in (rule.lift, rule.combine, rule.finish)
        )
        addresses = (job.source, job.second_source)[: rule.sources]
        self._sources = [Access(context, builder, address, variant.source) for address in addresses]
        self._target = Access(context, builder, job.target, variant.target)
        self._indices = Access(context, builder, job.indices, torch.int64)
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
                self._update(
                    self._slots(job.state, column), lambda state: self._combine(state, self._read(total))
                )
        self._across() if self._variant.across else self._along()

    def _across(self) -> None:
        builder, job = self._builder, self._job
        with cgutils.for_range(builder, job.rows) as row:
            source_at = self._moved(job.source_at, row.index, job.source_step)
            target_at = self._moved(job.target_at, row.index, job.target_step)
            position = self._spread(self._moved(job.position, row.index, job.direction))
            with cgutils.for_range_slice(builder, INT64(0), job.columns, INT64(LANES)) as (column, _):
                count = builder.sub(job.columns, column)
                source = Place(self._moved(source_at, column, job.source_pitch), job.source_pitch, count)
                target = Place(self._moved(target_at, column, job.target_pitch), job.target_pitch, count)
                elements = self._load(source, position)
                slots = self._slots(job.state, column)
                self._store(target, self._update(slots, lambda state: self._combine(state, elements)))

    def _along(self) -> None:
        builder, job = self._builder, self._job
        kept = self._slots(job.state, INT64(0))
        carry = [cgutils.alloca_once_value(builder, field.value) for field in self._read(kept)]
        ramp = Vector.of(builder, INT64, range(LANES)) * self._spread(job.direction)
        with cgutils.for_range_slice(builder, INT64(0), job.rows, INT64(LANES)) as (row, _):
            count = builder.sub(job.rows, row)
            source = Place(self._moved(job.source_at, row, job.source_step), job.source_step, count)
            target = Place(self._moved(job.target_at, row, job.target_step), job.target_step, count)
            elements = self._load(source, ramp + self._spread(self._moved(job.position, row, job.direction)))
            results = self._combine(self._read(carry), self._scan_lanes(elements))
            self._save(carry, [field.shuffled([LANES - 1] * LANES) for field in results])
            self._store(target, results)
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
        with self._builder.if_then(self._builder.icmp_signed("!=", self._job.target, INT64(0))):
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

    def _update(self, slots: Sequence[Any], change: Callable[[State], State]) -> State:
        state = change(self._read(slots))
        self._save(slots, state)
        return state
