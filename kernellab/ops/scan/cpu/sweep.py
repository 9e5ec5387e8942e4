"""What the two inner loops of a CPU scan share. Each emits one sweep down a strip of lines.

Floats accumulate in float64 and integers in int64, but float extremes need no more than float32. The states
of a strip lie in memory as one array for each field.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from numba.core import cgutils

from kernellab.ops.scan import formulas
from kernellab.ops.scan.cpu.access import Access, Place
from kernellab.ops.scan.cpu.plan import FIELD_BYTES
from kernellab.ops.scan.rules import Rule
from kernellab.runtime.cpu import vector_math
from kernellab.runtime.cpu.vectors import DOUBLE, FLOAT, INT64, Vector, loop, moved

State = Sequence[Vector]
Slots = Sequence[Any]
"""Pointers to the fields of a state."""

_FORMULAS = formulas.bound_to({"xp": vector_math}, lambda function: function)
# Series that are good to 1e-8, for results that are rounded to float32 or less.
_SHORT_SERIES = {"exp2": partial(vector_math.exp2, terms=8), "log": partial(vector_math.log, terms=5)}
_QUICK_FORMULAS = formulas.bound_to(
    {"xp": SimpleNamespace(**vars(vector_math) | _SHORT_SERIES)}, lambda function: function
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
    block: Any
    """How many rows a vector of lines advances before the next has its turn."""
    ahead: Any
    """How many rows on a gathered vector asks for memory, or 0."""
    planes: Any
    """How many such strips there are to sweep, one after another."""
    source_plane: Any
    target_plane: Any

    @property
    def sides(self) -> tuple[tuple[Any, Any, Any], ...]:
        """The first offset, the step and the pitch, of the source and of the target."""
        source = (self.source_at, self.source_step, self.source_pitch)
        return source, (self.target_at, self.target_step, self.target_pitch)


class Sweep(ABC):
    def __init__(self, context: Any, builder: Any, variant: Variant, job: Job) -> None:
        self._builder, self._variant, self._job = builder, variant, job
        rule = variant.rule
        bound = _FORMULAS if variant.target.to_real() == torch.float64 else _QUICK_FORMULAS
        self._lift, self._combine, self._finish = (
            bound[formula.__name__] for formula in (rule.lift, rule.combine, rule.finish)
        )
        access = partial(Access, context, builder, streams=cgutils.is_not_null(builder, job.streams))
        sources = (job.source, job.second_source)[: rule.sources]
        self._sources = [access(source, variant.source) for source in sources]
        self._target, self._indices = access(job.target, variant.target), access(job.indices, torch.int64)
        self._targets = (self._target, self._indices)[: 1 + rule.indexed]
        self._storing = cgutils.is_not_null(builder, job.target)
        self._floating = variant.target.to_real().is_floating_point
        self._loop, self._moved = partial(loop, builder), partial(moved, builder)
        # Each further kind of vector would take long to compile.
        self._is_lengthy = rule.adds_under_peak or rule.sources > 1
        self._accumulator = DOUBLE if self._floating else INT64
        if rule.indexed and self._floating and variant.target != torch.float64:
            self._accumulator = FLOAT
        self._direction = -1 if variant.backwards else 1

    def emit(self) -> None:
        job = self._job
        with self._loop(INT64(0), job.planes, INT64(1)) as plane:
            self._job = job._replace(
                source_at=self._moved(job.source_at, plane, job.source_plane),
                target_at=self._moved(job.target_at, plane, job.target_plane),
            )
            self._sweep()

    @abstractmethod
    def _sweep(self) -> None:
        """One strip."""

    def _start(self, column: Any, lanes: int) -> State:
        """What the pieces before this one add up to."""
        builder, job = self._builder, self._job
        slots = self._variables(self._identity(lanes))
        with self._loop(INT64(0), job.earlier, INT64(1)) as earlier:
            fields = builder.mul(earlier, INT64(len(slots) * FIELD_BYTES))
            totals = self._slots(self._moved(job.totals, fields, job.strip), column, lanes)
            self._take_in(slots, self._read(totals))
        return self._read(slots)

    def _lanes(self, wanted: int) -> int:
        return 1 if self._variant.source.is_complex or self._variant.target.is_complex else wanted

    def _in_vectors(self, count: Any, steps: Sequence[Any], lanes: int) -> Any:
        """How many of `count` elements come in full vectors: none, unless all `steps` lead to neighbours."""
        builder = self._builder
        whole = builder.sub(count, builder.urem(count, INT64(lanes)))
        for step in steps:
            whole = builder.select(builder.icmp_signed("==", step, INT64(self._direction)), whole, INT64(0))
        return whole

    def _load(self, place: Place, position: Vector | None) -> State:
        variant, parts = self._variant, []
        for source in self._sources:
            parts.append(self._converted(source.load(place, 0), variant.negated))
            if variant.target.is_complex and variant.source.is_complex:
                parts.append(self._converted(source.load(place, 1), variant.negated != variant.conjugated))
            elif variant.target.is_complex:
                parts.append(vector_math.zeros_like(parts[-1]))
        return self._lift(tuple(parts), position)

    def _converted(self, number: Vector, negated: bool) -> Vector:
        """To the result's dtype first, as torch does, and then to the accumulator's."""
        source, target = self._variant.source.to_real(), self._variant.target.to_real()
        if source == torch.uint64 and target.is_floating_point:
            number = number.cast("uitofp", DOUBLE)
        number = -number if negated else number
        number = number if source == target else self._target.rounded(number)
        return number.cast("fpext", self._accumulator) if number.is_float else number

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
        elements = [self._accumulator] * (len(numbers) - rule.indexed) + [INT64] * rule.indexed
        pairs = zip(elements, numbers, strict=True)
        return [Vector.of(self._builder, element, [number] * lanes) for element, number in pairs]

    def _variables(self, state: State) -> Slots:
        slots = [cgutils.alloca_once(self._builder, field.value.type) for field in state]
        self._save(slots, state)
        return slots

    def _slots(self, address: Any, column: Any, lanes: int) -> Slots:
        builder, slots = self._builder, []
        for at, field in enumerate(self._identity(lanes)):
            array = self._moved(address, self._job.strip, INT64(at * FIELD_BYTES))
            first = builder.gep(builder.inttoptr(array, field.element.as_pointer()), [column])
            slots.append(builder.bitcast(first, field.value.type.as_pointer()))
        return slots

    def _read(self, slots: Slots) -> State:
        return [Vector(self._builder, self._builder.load(slot, align=1)) for slot in slots]

    def _save(self, slots: Slots, state: State) -> None:
        for slot, field in zip(slots, state, strict=True):
            self._builder.store(field.value, slot, align=1)

    def _take_in(self, slots: Slots, later: State) -> State:
        state: State = self._combine(self._read(slots), later)
        self._save(slots, state)
        return state
