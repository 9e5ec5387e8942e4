"""Emits the loads and stores of a CPU scan, with their conversions."""

from typing import Any, NamedTuple

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils

from kernellab.runtime.cpu import halves
from kernellab.runtime.cpu.vectors import DOUBLE, FLOAT, INT32, INT64, LANES, Vector, prefetch, where

_BACKWARDS = range(LANES - 1, -1, -1)
_AHEAD = 1024
_INT16 = ir.IntType(16)


class Place(NamedTuple):
    """Where a vector's elements are: LLVM integers, in elements. Lanes from `count` on do not exist."""

    offset: Any
    step: Any
    count: Any
    known_step: int = 0
    """1 or -1 if all lanes exist and `step` is known to be that."""


def _stored_type(dtype: torch.dtype) -> Any:
    return {torch.float32: FLOAT, torch.float64: DOUBLE}.get(dtype) or ir.IntType(8 * dtype.itemsize)


class Access:
    """One tensor. Full vectors of neighbours move at once, and others lane by lane."""

    def __init__(self, context: Any, builder: Any, address: Any, dtype: torch.dtype, streams: Any = None) -> None:
        self._context, self._builder, self._streams = context, builder, streams
        self._real, self._parts = dtype.to_real(), 1 + dtype.is_complex
        self._vector = ir.VectorType(_stored_type(self._real), LANES)
        self._base = builder.inttoptr(address, self._vector.element.as_pointer())

    def _pointer(self, place: Place, lane: Any, part: int) -> Any:
        builder = self._builder
        offset = builder.add(place.offset, builder.mul(place.step, lane))
        return builder.gep(self._base, [builder.add(builder.mul(offset, INT64(self._parts)), INT64(part))])

    def _clamped(self, place: Place, lane: int, part: int) -> Any:
        """A lane that does not exist falls on the last that does."""
        builder = self._builder
        exists = builder.icmp_signed("<", INT64(lane), place.count)
        return self._pointer(
            place, builder.select(exists, INT64(lane), builder.sub(place.count, INT64(1))), part
        )

    def _by_cases(self, place: Place, whole: Any, singly: Any) -> None:
        builder = self._builder

        def at_once(order: range) -> None:
            whole(builder.bitcast(self._pointer(place, INT64(order[0]), 0), self._vector.as_pointer()), order)

        if self._parts > 1:
            singly(place)
        elif place.known_step:
            at_once(range(LANES) if place.known_step > 0 else _BACKWARDS)
        else:
            with builder.if_else(builder.icmp_signed(">=", place.count, INT64(LANES))) as (full, partial):
                with full, builder.if_else(builder.icmp_signed("==", place.step, INT64(1))) as (near, apart):
                    with near:
                        at_once(range(LANES))
                    with apart:
                        singly(place._replace(count=INT64(LANES)))
                with partial:
                    singly(place)

    def load(self, place: Place, part: int) -> Vector:
        """Floats come as float32 or float64, and all else as int64."""
        builder = self._builder
        slot = cgutils.alloca_once(builder, self._vector)

        def whole(pointer: Any, order: range) -> None:
            if place.known_step:
                prefetch(builder, pointer, _AHEAD * place.known_step)
            builder.store(Vector(builder, builder.load(pointer, align=1)).shuffled(order).value, slot)

        def singly(place: Place) -> None:
            scalars = [builder.load(self._clamped(place, lane, part)) for lane in range(LANES)]
            builder.store(Vector.gathered(builder, scalars).value, slot)

        self._by_cases(place, whole, singly)
        return self._widened(Vector(builder, builder.load(slot)))

    def store(self, place: Place, part: int, number: Vector) -> None:
        builder, stored = self._builder, self._narrowed(number)

        def whole(pointer: Any, order: range) -> None:
            value, size = stored.shuffled(order).value, min(LANES * self._real.itemsize, 32)
            aligned = cgutils.is_null(builder, builder.and_(builder.ptrtoint(pointer, INT64), INT64(size - 1)))
            with builder.if_else(builder.and_(aligned, cgutils.is_not_null(builder, self._streams))) as (past, cached):
                with past:
                    store = builder.store(value, pointer, align=size)
                    store.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))
                with cached:
                    builder.store(value, pointer, align=1)

        def singly(place: Place) -> None:
            for lane in _BACKWARDS:  # The last lane that exists overwrites those that fell on it.
                builder.store(stored.lane(lane), self._clamped(place, lane, part))

        self._by_cases(place, whole, singly)

    def rounded(self, number: Vector) -> Vector:
        """What storing and loading it here would give. Integers may keep bits that a store drops."""
        if not self._real.is_floating_point:
            return number.call("fptosi.sat", INT64) if number.is_float else number
        return self._widened(self._narrowed(number))

    def _each_lane(self, vector: Vector, function: Any, signature: Any) -> Vector:
        compile_call = self._context.compile_internal
        lanes = [compile_call(self._builder, function, signature, [vector.lane(at)]) for at in range(LANES)]
        return Vector.gathered(self._builder, lanes)

    def _widened(self, stored: Vector) -> Vector:
        if self._real == torch.bfloat16:
            return (stored.cast("zext", INT32) << 16).cast("bitcast", FLOAT)
        if self._real == torch.float16 and halves.converts_natively(self._context):
            return stored.cast("bitcast", ir.HalfType()).cast("fpext", FLOAT)
        if self._real == torch.float16:
            return self._each_lane(stored, halves.from_float16_by_bits, types.float32(types.uint16))
        if self._real == torch.bool:
            return (stored != 0).cast("zext", INT64)
        return stored if stored.is_float else stored.cast("sext" if self._real.is_signed else "zext", INT64)

    def _narrowed(self, number: Vector) -> Vector:
        if not self._real.is_floating_point:
            return number.cast("trunc", self._vector.element)
        if self._real == torch.float64:
            return number.cast("fpext" if number.is_float else "sitofp", DOUBLE)
        single = number.cast("fptrunc" if number.is_float else "sitofp", FLOAT)
        if self._real == torch.bfloat16:
            bits = single.cast("bitcast", INT32)
            nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
            return where(single == single, nearest, 0x7FC0).cast("trunc", _INT16)
        if self._real == torch.float16 and halves.converts_natively(self._context):
            return single.cast("fptrunc", ir.HalfType()).cast("bitcast", _INT16)
        if self._real == torch.float16:
            return self._each_lane(single, halves.to_float16_by_bits, types.uint16(types.float32))
        return single
