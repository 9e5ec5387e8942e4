"""Emits the loads and stores of a vector of numbers, for any dtype and stride. `states.py` uses it."""

from collections.abc import Sequence
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils

from kernellab.ops.scan.lines import Element
from kernellab.runtime.cpu import halves
from kernellab.runtime.cpu.vectors import DOUBLE, FLOAT, INT32, INT64, Vector, either, moved, prefetch, where

_BYTES_AHEAD = 1024
_INT16 = ir.IntType(16)


def llvm_type(dtype: torch.dtype) -> Any:
    """Half types are kept as their bits."""
    return {torch.float32: FLOAT, torch.float64: DOUBLE}.get(dtype) or ir.IntType(8 * dtype.itemsize)


class Elements:
    """`lanes` elements of one tensor, from an address on and `stride` bytes apart."""

    def __init__(self, context: Any, builder: Any, element: Element, address: Any, stride: Any, lanes: int):
        self._context, self._builder, self._element = context, builder, element
        self._address, self._stride, self._lanes = address, stride, lanes
        self._real = element.dtype.to_real()
        self._stored = llvm_type(self._real)

    def load(self, directions: Sequence[int]) -> list[Vector]:
        """The real part, and the imaginary if there is one. Floats come as float32 or 64, all else as int64.

        A stride of one element in any of the `directions` gets a single load. Other strides are gathered.
        """
        dtype, negated, conjugated = self._element
        signs = (negated, negated != conjugated)[: 1 + dtype.is_complex]
        parts = [self._widened(self._load(part, directions)) for part in range(len(signs))]
        return [-part if sign else part for part, sign in zip(parts, signs, strict=True)]

    def _load(self, part: int, directions: Sequence[int]) -> Vector:
        builder = self._builder
        if not directions or self._lanes == 1:
            return Vector.gathered(builder, [builder.load(one, align=1) for one in self._pointers(part)])
        direction, *others = directions

        def at_once() -> list[Vector]:
            if not direction:
                return [Vector.repeated(builder, builder.load(self._pointers(part)[0], align=1), self._lanes)]
            prefetch(builder, builder.add(self._address, INT64(_BYTES_AHEAD * direction)))
            vector = Vector.loaded(builder, self._lowest(direction), self._stored, self._lanes)
            return [vector.shuffled(range(self._lanes)[::direction])]

        return either(builder, self._steps_by(direction), at_once, lambda: [self._load(part, others)])[0]

    def store(self, number: Vector, part: int, directions: Sequence[int], streams: Any) -> None:
        """`streams` says at run time whether whole vectors bypass the cache."""
        builder, stored = self._builder, self._narrowed(number)

        def scatter() -> None:
            for lane, pointer in enumerate(self._pointers(part)):
                builder.store(stored.lane(lane), pointer, align=1)

        def at_once(direction: int) -> None:
            vector, address = stored.shuffled(range(self._lanes)[::direction]), self._lowest(direction)
            size = min(self._lanes * self._real.itemsize, 32)
            aligned = cgutils.is_null(builder, builder.and_(address, INT64(size - 1)))
            bypasses = builder.and_(aligned, cgutils.is_not_null(builder, streams))
            either(builder, bypasses, lambda: vector.stream(address, size), lambda: vector.store(address))

        def first_that_fits(direction: int = 0, *others: int) -> None:
            if not direction or self._lanes == 1:
                return scatter()
            fits = self._steps_by(direction)
            return either(builder, fits, lambda: at_once(direction), lambda: first_that_fits(*others))

        first_that_fits(*directions)

    def _steps_by(self, elements: int) -> Any:
        return self._builder.icmp_signed("==", self._stride, INT64(elements * self._real.itemsize))

    def _lowest(self, direction: int) -> Any:
        return self._builder.sub(
            self._address, INT64((direction < 0) * (self._lanes - 1) * self._real.itemsize)
        )

    def _pointers(self, part: int) -> list[Any]:
        builder = self._builder
        first = builder.add(self._address, INT64(part * self._real.itemsize))
        addresses = (moved(builder, first, INT64(lane), self._stride) for lane in range(self._lanes))
        return [builder.inttoptr(address, self._stored.as_pointer()) for address in addresses]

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
            if stored.lanes > 1:
                return stored.cast("bitcast", ir.HalfType()).cast("fpext", FLOAT)
            # Alone, x86 loads it into a part of any register, and may so make it wait for the running total.
            among_zeros = stored.shuffled([0, 1, 1, 1], stored.like(0))
            return self._widened(among_zeros).call("arithmetic.fence").shuffled([0])
        if self._real == torch.float16:
            return self._each_lane(stored, halves.from_float16_by_bits, types.float32(types.uint16))
        if self._real == torch.bool:
            return (stored != 0).cast("zext", INT64)
        return stored if stored.is_float else stored.cast("sext" if self._real.is_signed else "zext", INT64)

    def _narrowed(self, number: Vector) -> Vector:
        if not self._real.is_floating_point:
            return number.cast("trunc", self._stored)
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
