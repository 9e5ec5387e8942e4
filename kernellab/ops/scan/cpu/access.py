"""Emits the loads and stores of a CPU scan, with their conversions."""

from typing import Any, NamedTuple

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils

from kernellab.ops.scan.cpu.plan import ACROSS_LANES
from kernellab.runtime.cpu import halves
from kernellab.runtime.cpu.vectors import DOUBLE, FLOAT, INT32, INT64, Vector, moved, prefetch, where

_AHEAD = 1024
_INT16 = ir.IntType(16)


class Run(NamedTuple):
    """Neighbouring elements, which run up from `offset` or down from it. Complex ones come singly."""

    offset: Any
    lanes: int
    direction: int = 1

    @property
    def order(self) -> range:
        return range(self.lanes)[:: self.direction]


class Spaced(NamedTuple):
    """Elements that are any `pitch` apart."""

    offset: Any
    lanes: int
    pitch: Any


Place = Run | Spaced


def _stored_type(dtype: torch.dtype) -> Any:
    return {torch.float32: FLOAT, torch.float64: DOUBLE}.get(dtype) or ir.IntType(8 * dtype.itemsize)


class Access:
    """One tensor. `streams` says at run time whether its stores bypass the cache."""

    def __init__(self, context: Any, builder: Any, address: Any, dtype: torch.dtype, streams: Any) -> None:
        self._context, self._builder, self._streams = context, builder, streams
        self._real, self._parts = dtype.to_real(), 1 + dtype.is_complex
        self._element = _stored_type(self._real)
        self._base, self._itemsize = address, dtype.itemsize

    def _address(self, offset: Any, part: int) -> Any:
        first = self._builder.add(self._base, INT64(part * self._real.itemsize))
        return moved(self._builder, first, offset, INT64(self._itemsize))

    def _pointers(self, place: Spaced, part: int) -> list[Any]:
        builder, first = self._builder, self._address(place.offset, part)
        pointer = builder.inttoptr(first, self._element.as_pointer())
        distances = (builder.mul(place.pitch, INT64(lane * self._parts)) for lane in range(place.lanes))
        return [builder.gep(pointer, [distance]) for distance in distances]

    def ask_for(self, offset: Any) -> None:
        prefetch(self._builder, self._address(offset, 0))

    def load(self, place: Place, part: int) -> Vector:
        """Floats come as float32 or float64, and all else as int64."""
        builder = self._builder
        if isinstance(place, Spaced):
            scalars = [builder.load(pointer, align=1) for pointer in self._pointers(place, part)]
            return self._widened(Vector.gathered(builder, scalars))
        address = self._address(place.offset, part - place.order[0])
        if place.lanes >= ACROSS_LANES:
            prefetch(builder, builder.add(address, INT64(_AHEAD * place.direction)))
        return self._widened(
            Vector.loaded(builder, address, self._element, place.lanes).shuffled(place.order)
        )

    def store(self, place: Place, part: int, number: Vector) -> None:
        builder, stored = self._builder, self._narrowed(number)
        if isinstance(place, Spaced):
            for lane, pointer in enumerate(self._pointers(place, part)):
                builder.store(stored.lane(lane), pointer, align=1)
            return
        stored, address = stored.shuffled(place.order), self._address(place.offset, part - place.order[0])
        if place.lanes < ACROSS_LANES:
            stored.store(address)
            return
        size = min(place.lanes * self._real.itemsize, 32)
        aligned = cgutils.is_null(builder, builder.and_(address, INT64(size - 1)))
        with builder.if_else(builder.and_(aligned, self._streams)) as (streamed, cached):
            with streamed:
                stored.stream(address, size)
            with cached:
                stored.store(address)

    def rounded(self, number: Vector) -> Vector:
        """What storing and loading it here would give. Integers may keep bits that a store drops."""
        if not self._real.is_floating_point:
            return number.call("fptosi.sat", INT64) if number.is_float else number
        return self._widened(self._narrowed(number))

    def _each_lane(self, vector: Vector, function: Any, signature: Any) -> Vector:
        compile_call = self._context.compile_internal
        lanes = [
            compile_call(self._builder, function, signature, [vector.lane(at)]) for at in range(vector.lanes)
        ]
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
            return number.cast("trunc", self._element)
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
