"""A `Vector` of sixteen float32 values as a Numba type, for kernels that are written as plain functions."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from kernellab.runtime.cpu import vector_math
from kernellab.runtime.cpu.jit import INLINED
from kernellab.runtime.cpu.vectors import FLOAT, Vector, emitting, where

WIDTH = 16


class _Lanes(types.Type):
    pass


_lanes = _Lanes("kernellab.lanes")
register_model(_Lanes)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(FLOAT, WIDTH))
)


def _of_vectors(function: Callable[..., Vector], *parameters: Any) -> Any:
    """An intrinsic's result for a function of vectors. A float32 stands for itself in every lane."""

    def emit(builder: Any, *arguments: Any) -> Any:
        operands = [
            Vector(builder, argument) if kind == _lanes else Vector.repeated(builder, argument, WIDTH)
            for kind, argument in zip(parameters, arguments, strict=True)
        ]
        return function(*operands).value

    return emitting(_lanes(*parameters), emit)


@intrinsic
def load(typing: Any, address: Any) -> Any:
    return emitting(_lanes(types.int64), lambda builder, at: Vector.loaded(builder, at, FLOAT, WIDTH).value)


@intrinsic
def store(typing: Any, address: Any, value: Any) -> Any:
    return emitting(
        types.void(types.int64, _lanes), lambda builder, at, value: Vector(builder, value).store(at)
    )


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    return _of_vectors(lambda value: value, types.float32)


def _larger(left: Vector, right: Vector) -> Vector:
    return where(left > right, left, right)


@intrinsic
def larger(typing: Any, left: Any, right: Any) -> Any:
    """`right` wherever either is NaN."""
    return _of_vectors(_larger, _lanes, _lanes)


def _folding(combine: Callable[[Vector, Vector], Vector]) -> Any:
    """A butterfly: each lane is combined with the one 8 away, then 4 away, and so on down to `period`."""

    def fold(period: Vector, value: Vector) -> Vector:
        for distance in (8, 4, 2, 1):
            partners = value.shuffled([lane ^ distance for lane in range(WIDTH)])
            value = where(period <= distance, combine(value, partners), value)
        return value

    return _of_vectors(fold, types.float32, _lanes)


@intrinsic
def largest_of_every(typing: Any, period: Any, value: Any) -> Any:
    """Each lane gets the largest of all that are a multiple of `period` away, which is a power of two."""
    return _folding(_larger)


@intrinsic
def sum_of_every(typing: Any, period: Any, value: Any) -> Any:
    """The same for their sum."""
    return _folding(operator.add)


@intrinsic
def from_lane(typing: Any, first: Any, value: Any, other: Any) -> Any:
    """`value` in the lanes from `first` on, and `other` before them."""

    def choose(first: Vector, value: Vector, other: Vector) -> Vector:
        return where(first <= Vector.of(first.builder, FLOAT, range(WIDTH)), value, other)

    return _of_vectors(choose, types.float32, _lanes, _lanes)


@intrinsic
def exp2(typing: Any, power: Any) -> Any:
    """It gives 0 below -100, so that no product of the result is subnormal, which can be slow."""
    return _of_vectors(functools.partial(vector_math.exp2, terms=7, lowest=-100.0), _lanes)


def _define(operation: Callable[..., Any]) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        return _of_vectors(operation, _lanes, _lanes)

    @overload(operation, jit_options=INLINED)
    def _(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if left == right == _lanes else None


_define(operator.add)
_define(operator.sub)
_define(operator.mul)
