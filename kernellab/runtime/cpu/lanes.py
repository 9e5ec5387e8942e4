"""A `Vector` of sixteen float32 values as a Numba type, for kernels that are written as plain functions."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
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
    def emit(builder: Any, value: Any) -> Any:
        vector = Vector(builder, value)
        while half := vector.lanes // 2:
            vector = combine(vector.shuffled(range(half)), vector.shuffled(range(half, 2 * half)))
        return vector.lane(0)

    return emitting(types.float32(_lanes), emit)


@intrinsic
def largest_lane(typing: Any, value: Any) -> Any:
    return _folding(_larger)


@intrinsic
def sum_of_lanes(typing: Any, value: Any) -> Any:
    return _folding(operator.add)


@intrinsic
def sums_of_lanes(typing: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """`sum_of_lanes` of four vectors, in the same order and with a third of the shuffles."""

    def halved(left: Vector, right: Vector, run: int) -> Vector:
        """Both hold runs of lanes. Each run's upper half is added to its lower half."""
        lower = [lane for lane in range(2 * left.lanes) if lane % run < run // 2]
        return left.shuffled(lower, right) + left.shuffled([lane + run // 2 for lane in lower], right)

    def emit(builder: Any, *values: Any) -> Any:
        a, b, c, d = (Vector(builder, value) for value in values)
        sums = halved(halved(a, b, WIDTH), halved(c, d, WIDTH), WIDTH // 2)
        for run in (WIDTH // 4, WIDTH // 8):
            sums = halved(sums.shuffled(range(2 * run)), sums.shuffled(range(2 * run, 4 * run)), run)
        return cgutils.pack_array(builder, [sums.lane(at) for at in range(4)])

    return emitting(types.UniTuple(types.float32, 4)(*[_lanes] * 4), emit)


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
