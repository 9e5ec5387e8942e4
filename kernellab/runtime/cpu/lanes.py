"""Sixteen float32 values in vector registers, for arithmetic that must not depend on the auto-vectoriser.

LLVM cuts each operation to the machine's width: one AVX-512 register, two of AVX2 or four of NEON.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_WIDTH = 16
_FLOATS = ir.VectorType(ir.FloatType(), _WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), _WIDTH)
_INT64 = ir.IntType(64)


class _Lanes(types.Type):
    pass


_lanes = _Lanes("kernellab.lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _emitting(signature: Any, emit: Callable[..., Any]) -> Any:
    return signature, lambda context, builder, signature, arguments: emit(builder, *arguments)


def _all(value: float) -> Any:
    return ir.Constant(_FLOATS, [value] * _WIDTH)


def _load(builder: Any, address: Any, kind: Any = _FLOATS) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=4)


def _store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, _FLOATS.as_pointer()), align=4)


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(_FLOATS, None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(_INTEGERS, None))


def _multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    prototype = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
    fused = cgutils.get_or_insert_function(builder.module, prototype, f"llvm.fmuladd.v{_WIDTH}f32")
    return builder.call(fused, [left, right, addend])


@intrinsic
def load(typing: Any, address: Any) -> Any:
    return _emitting(_lanes(types.int64), _load)


@intrinsic
def store(typing: Any, address: Any, value: Any) -> Any:
    return _emitting(types.void(types.int64, _lanes), _store)


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    return _emitting(_lanes(types.float32), _splat)


@intrinsic
def larger(typing: Any, left: Any, right: Any) -> Any:
    """`right` wherever either is NaN."""
    return _emitting(
        _lanes(_lanes, _lanes),
        lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right),
    )


@intrinsic
def from_lane(typing: Any, first: Any, value: Any, other: Any) -> Any:
    """`value` in the lanes from `first` on, and `other` before them."""

    def emit(builder: Any, first: Any, value: Any, other: Any) -> Any:
        numbers = ir.Constant(_FLOATS, [float(lane) for lane in range(_WIDTH)])
        return builder.select(builder.fcmp_ordered(">=", numbers, _splat(builder, first)), value, other)

    return _emitting(_lanes(types.float32, _lanes, _lanes), emit)


@intrinsic
def exp2(typing: Any, power: Any) -> Any:
    """2^power, for powers below 127, to two units in the last place. NaN stays NaN.

    It gives 0 below -100, so that no product of the result is subnormal, which some processors do slowly.
    """

    def emit(builder: Any, power: Any) -> Any:
        power = builder.select(builder.fcmp_ordered("<", power, _all(-100.0)), _all(-127.0), power)
        # Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits.
        rounder = _all(1.5 * 2**23 + 127)
        rounded = builder.fadd(power, rounder)
        fraction = builder.fsub(power, builder.fsub(rounded, rounder))
        whole = builder.shl(builder.bitcast(rounded, _INTEGERS), ir.Constant(_INTEGERS, [23] * _WIDTH))
        series, *terms = (_all(math.log(2) ** degree / math.factorial(degree)) for degree in range(6, -1, -1))
        for term in terms:
            series = _multiply_add(builder, series, fraction, term)
        return builder.fmul(series, builder.bitcast(whole, _FLOATS))

    return _emitting(_lanes(_lanes), emit)


@intrinsic(prefer_literal=True)
def multiply_rows(typing: Any, rows: Any, target: Any, left: Any, right: Any, depth: Any, adding: Any) -> Any:
    """A constant number of rows and 16 columns of a matrix product, summed in registers.

    `target` and `right` are an address and the bytes between rows. `left` also has the bytes between columns.
    """
    if not isinstance(rows, types.IntegerLiteral):
        return None

    def emit(builder: Any, _: Any, target: Any, left: Any, right: Any, depth: Any, adding: Any) -> None:
        target, left, right = (cgutils.unpack_tuple(builder, matrix) for matrix in (target, left, right))

        def step(matrix: Any, count: Any) -> Any:
            return builder.add(matrix[0], builder.mul(matrix[1], count))

        places = [step(target, _INT64(row)) for row in range(rows.literal_value)]
        sums = [cgutils.alloca_once_value(builder, _all(0.0)) for _ in places]
        with builder.if_then(adding):
            for place, total in zip(places, sums, strict=True):
                builder.store(_load(builder, place), total)
        with cgutils.for_range(builder, depth) as loop:
            column, across = step(left[::2], loop.index), _load(builder, step(right, loop.index))
            for row, total in enumerate(sums):
                factor = _splat(builder, _load(builder, step((column, left[1]), _INT64(row)), ir.FloatType()))
                builder.store(_multiply_add(builder, factor, across, builder.load(total)), total)
        for place, total in zip(places, sums, strict=True):
            _store(builder, place, builder.load(total))

    pair, triple = (types.UniTuple(types.int64, count) for count in (2, 3))
    return _emitting(types.void(rows, pair, triple, pair, types.int64, types.boolean), emit)


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        return _emitting(_lanes(_lanes, _lanes), lambda builder, *pair: getattr(builder, instruction)(*pair))

    @overload(operation, jit_options={"forceinline": True})
    def _(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if left == right == _lanes else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
