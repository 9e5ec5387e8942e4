"""A vector of a rule's states as a Numba type, and what the kernels do with one.

Each function is an intrinsic: Numba calls it while it compiles a kernel, and it emits a few instructions, by
running the rule's formulas on `Vector`s. `SCAN` is a constant that stands for a `Variant`, and `LANES` is the
number of states in the vector. Floats accumulate in float64 and integers in int64.
"""

import functools
import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from kernellab.ops.scan import formulas
from kernellab.ops.scan.cpu.elements import Elements, llvm_type
from kernellab.ops.scan.cpu.plan import LANES_ALONG
from kernellab.ops.scan.lines import Element, Operands
from kernellab.ops.scan.rules import Functions, Rule
from kernellab.runtime.cpu import vector_math
from kernellab.runtime.cpu.vectors import DOUBLE, INT64, Vector, either

Fields = Sequence[Vector]

_TRUTH = ir.IntType(1)
# Series that are good to 1e-8, for results that are rounded to float32 or less.
_SHORT_SERIES = {"exp2": partial(vector_math.exp2, terms=8), "log": partial(vector_math.log, terms=5)}
_VARIANTS: dict[int, "Variant"] = {}


class Variant(NamedTuple):
    """All that decides a kernel's machine code."""

    rule: Rule
    elements: Operands
    across: int
    """How many lines a vector holds one element of; or 0, if it holds several elements of one."""

    def constant(self) -> int:
        """Its `SCAN`, which is the same in every process. Numba caches no closure over anything richer."""
        digest = hashlib.sha256(repr((self.rule.name, *self[1:])).encode()).digest()
        number = int.from_bytes(digest[:7], "little")
        _VARIANTS[number] = self
        return number

    @property
    def accumulator(self) -> torch.dtype:
        real = self.elements.target.dtype.to_real()
        if not real.is_floating_point:
            return torch.int64
        return torch.float32 if self.rule.indexed and real != torch.float64 else torch.float64

    @property
    def fields(self) -> list[Any]:
        dtypes = self.rule.fields(self.accumulator, torch.int64)
        return [_TRUTH if dtype == torch.bool else llvm_type(dtype) for dtype in dtypes]

    @property
    def directions(self) -> tuple[int, ...]:
        """In which a vector's elements are likely to be neighbours."""
        return (1,) if self.across else (1, -1)


@functools.cache
def _functions(variant: Variant) -> Functions:
    series = {} if variant.elements.target.dtype.to_real() == torch.float64 else _SHORT_SERIES
    language = SimpleNamespace(**vars(vector_math) | series, static_range=range)
    return variant.rule.functions({"xp": language}, lambda function: function)


class _States(types.Type):
    def __init__(self, SCAN: int, lanes: int) -> None:
        self.SCAN, self.variant, self.lanes = SCAN, _VARIANTS[SCAN], lanes
        self.llvm = ir.LiteralStructType([ir.VectorType(field, lanes) for field in self.variant.fields])
        super().__init__(f"states_{SCAN}_{lanes}")


register_model(_States)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))


def _emitting(result: Any, parameters: Sequence[Any], emit: Callable[..., Any]) -> Any:
    """What an intrinsic returns. `emit` gets and gives states as tuples of vectors, and tuples as tuples."""

    def unpacked(builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, _States):
            return tuple(
                Vector(builder, one) for one in cgutils.unpack_tuple(builder, value, len(value.type))
            )
        if isinstance(kind, types.BaseNamedTuple):
            items = cgutils.unpack_tuple(builder, value, len(kind))
            return kind.instance_class(*map(partial(unpacked, builder), kind, items))
        return value

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = emit(context, builder, *map(partial(unpacked, builder), parameters, values))
        if isinstance(result, _States):
            return cgutils.make_anonymous_struct(builder, [field.value for field in given])
        return given

    return result(*parameters), generate


@intrinsic(prefer_literal=True)
def lanes_for(typing: Any, SCAN: Any) -> Any:
    """Complex numbers come singly. So do integers along a line, as no scan of lanes beats a cycle each."""
    variant = _VARIANTS[SCAN.literal_value]
    is_complex = any(one.dtype.is_complex for one in variant.elements if one)
    is_quick = variant.accumulator == torch.int64 and not variant.across
    lanes = 1 if is_complex or is_quick else variant.across or LANES_ALONG
    return _emitting(types.literal(lanes), (SCAN,), lambda *_: INT64(lanes))


@intrinsic(prefer_literal=True)
def itemsizes(typing: Any, SCAN: Any) -> Any:
    sizes = [INT64(one.dtype.itemsize if one else 0) for one in _VARIANTS[SCAN.literal_value].elements]
    result = types.NamedUniTuple(types.int64, len(sizes), Operands)
    return _emitting(result, (SCAN,), lambda context, builder, _: cgutils.pack_array(builder, sizes))


@intrinsic(prefer_literal=True)
def commutes(typing: Any, SCAN: Any) -> Any:
    answer = _TRUTH(_VARIANTS[SCAN.literal_value].rule.commutes)
    return _emitting(types.boolean, (SCAN,), lambda *_: answer)


@intrinsic(prefer_literal=True)
def identity(typing: Any, SCAN: Any, LANES: Any) -> Any:
    kind = _States(SCAN.literal_value, LANES.literal_value)
    pairs = list(
        zip(kind.variant.fields, kind.variant.rule.identity_in(kind.variant.accumulator), strict=True)
    )

    def emit(context: Any, builder: Any, *_: Any) -> Fields:
        return [Vector.of(builder, field, [number] * kind.lanes) for field, number in pairs]

    return _emitting(kind, (SCAN, LANES), emit)


@intrinsic(prefer_literal=True)
def load(typing: Any, SCAN: Any, LANES: Any, at: Any, stride: Any, step: Any) -> Any:
    """The lifted elements at `at`, `at + stride` and so on. The first is at that `step` of its line."""
    kind = _States(SCAN.literal_value, LANES.literal_value)
    variant, lanes, target = kind.variant, kind.lanes, kind.variant.elements.target

    def emit(context: Any, builder: Any, _: Any, __: Any, at: Any, stride: Any, step: Any) -> Fields:
        def elements(name: str) -> Elements:
            element = getattr(variant.elements, name)
            return Elements(context, builder, element, getattr(at, name), getattr(stride, name), lanes)

        def numbers(name: str, directions: Sequence[int]) -> list[Vector]:
            parts = elements(name).load(directions)[: 1 + target.dtype.is_complex]
            source = getattr(variant.elements, name).dtype
            if source == torch.uint64 and variant.accumulator.is_floating_point:
                parts = [parts[0].cast("uitofp", DOUBLE)]
            if name == "input" and source.to_real() != target.dtype.to_real():
                parts = [elements("target").rounded(part) for part in parts]
            if variant.accumulator == torch.float64:
                parts = [part.cast("fpext" if part.is_float else "sitofp", DOUBLE) for part in parts]
            return parts + [parts[0].like(0)] * (1 + target.dtype.is_complex - len(parts))

        parts, broadcast = numbers("input", variant.directions), (*variant.directions, 0)
        if variant.elements.gate:
            parts += (
                elements("gate").load(broadcast) if variant.rule.is_segmented else numbers("gate", broadcast)
            )
        if variant.elements.initial:
            parts += numbers("initial", (min(variant.across, 1),))
        ramp = Vector.of(builder, INT64, [0] * lanes if variant.across else range(lanes))
        return _functions(variant).lift(tuple(parts), Vector.repeated(builder, step, lanes) + ramp)

    return _emitting(kind, (SCAN, LANES, at, stride, types.int64), emit)


@intrinsic
def store(typing: Any, job: Any, at: Any, stride: Any, states: Any) -> Any:
    """Writes the states' results at `at`, `at + stride` and so on."""
    variant, lanes = states.variant, states.lanes

    def emit(context: Any, builder: Any, job: Any, at: Any, stride: Any, states: Fields) -> None:
        results = list(_functions(variant).finish(states))
        if variant.rule.indexed:
            origin, direction = (Vector.repeated(builder, one, lanes) for one in (job.origin, job.direction))
            steps = results.pop()
            positions = vector_math.where(direction < 0, origin - steps, steps)
            indices = Elements(context, builder, Element(torch.int64), at.indices, stride.indices, lanes)
            indices.store(positions, 0, variant.directions, job.streams)
        target = Elements(context, builder, variant.elements.target, at.target, stride.target, lanes)
        for part, result in enumerate(results):
            target.store(result, part, variant.directions, job.streams)

    return _emitting(types.void, (job, at, stride, states), emit)


@intrinsic
def combine(typing: Any, left: Any, right: Any) -> Any:
    """Lane by lane."""
    rule = _functions(left.variant).combine
    return _emitting(left, (left, left), lambda context, builder, left, right: rule(left, right))


def _last(states: Fields, lanes: int) -> Fields:
    return tuple(field.shuffled([field.lanes - 1] * lanes) for field in states)


@intrinsic(prefer_literal=True)
def last(typing: Any, states: Any, LANES: Any) -> Any:
    """The last lane's state, in every lane of a new vector."""
    kind = _States(states.SCAN, LANES.literal_value)
    return _emitting(kind, (states, LANES), lambda context, builder, states, _: _last(states, kind.lanes))


def _scan_lanes(states: Fields, combine: Callable[[Any, Any], Any]) -> Fields:
    """Sklansky's scan: in blocks of 2, 4, 8 and more lanes, the upper half takes in the lower half's last."""
    count = states[0].lanes
    for half in (1 << level for level in range(count.bit_length() - 1)):
        lower = tuple(
            field.shuffled([lane & -2 * half | half - 1 for lane in range(count)]) for field in states
        )
        upper = [lane + count if lane & half else lane for lane in range(count)]
        states = tuple(
            old.shuffled(upper, new) for old, new in zip(states, combine(lower, states), strict=True)
        )
    return states


@intrinsic
def scan_lanes(typing: Any, carry: Any, states: Any) -> Any:
    """Lane i becomes carry + states[0] + ... + states[i]. The carry is the same in all its lanes."""
    rule, combine = carry.variant.rule, _functions(carry.variant).combine

    def emit(context: Any, builder: Any, carry: Fields, states: Fields) -> Fields:
        def in_full() -> Fields:
            return combine(carry, _scan_lanes(states, combine))

        if carry[0].lanes > 1 and rule.combine is formulas.add_exponentials:
            # While the maximum stays, as it mostly does, each element costs one exponential and not five.
            maximum, rest = carry
            maxima, terms = combine((maximum, rest.like(0)), states)
            rises = (maxima != maximum).any()
            return either(
                builder, rises, in_full, lambda: (maximum, rest + _scan_lanes((terms,), formulas.add)[0])
            )
        if carry[0].lanes > 1 and rule.combine in (formulas.keep_larger, formulas.keep_smaller):
            # Mostly an extreme stays put or, in sorted data, moves at every step. Neither needs a scan.
            def unless_sorted() -> Fields:
                one_back = range(carry[0].lanes - 1, 2 * carry[0].lanes - 1)
                before = tuple(old.shuffled(one_back, new) for old, new in zip(carry, states, strict=True))
                return either(
                    builder, (combine(before, states)[1] != states[1]).any(), in_full, lambda: states
                )

            return either(
                builder, (combine(carry, states)[1] == states[1]).any(), unless_sorted, lambda: carry
            )
        return in_full()

    return _emitting(carry, (carry, carry), emit)


def _slots(builder: Any, kind: _States, array: Any, capacity: Any, index: Any) -> list[tuple[Any, Any]]:
    """An array of states is an array of `capacity` 8-byte words for each field. Gives pointers and types."""
    slots = []
    for at, field in enumerate(kind.variant.fields):
        kept = INT64 if field == _TRUTH else field
        first = builder.inttoptr(builder.add(array, builder.mul(capacity, INT64(8 * at))), kept.as_pointer())
        slots.append((builder.ptrtoint(builder.gep(first, [index]), INT64), kept))
    return slots


@intrinsic
def put(typing: Any, array: Any, capacity: Any, index: Any, states: Any) -> Any:
    """Keeps states in an array of states, from `index` on."""

    def emit(context: Any, builder: Any, array: Any, capacity: Any, index: Any, fields: Fields) -> None:
        for (address, kept), field in zip(
            _slots(builder, states, array, capacity, index), fields, strict=True
        ):
            (field if field.element == kept else field.cast("zext", kept)).store(address)

    return _emitting(types.void, (types.int64, types.int64, types.int64, states), emit)


@intrinsic(prefer_literal=True)
def get(typing: Any, SCAN: Any, LANES: Any, array: Any, capacity: Any, index: Any) -> Any:
    """What `put` kept."""
    kind = _States(SCAN.literal_value, LANES.literal_value)

    def emit(context: Any, builder: Any, _: Any, __: Any, *place: Any) -> Fields:
        kept = [Vector.loaded(builder, *slot, kind.lanes) for slot in _slots(builder, kind, *place)]
        return [
            one != 0 if field == _TRUTH else one for one, field in zip(kept, kind.variant.fields, strict=True)
        ]

    return _emitting(kind, (SCAN, LANES, types.int64, types.int64, types.int64), emit)
