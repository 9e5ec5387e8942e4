"""Vectors for Numba intrinsics: using one in an expression emits the LLVM instructions.

LLVM vectorises loops whose steps are independent. This is for code that moves values between lanes.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

INT32, INT64, FLOAT, DOUBLE = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()


def _arithmetic(on_floats: str, on_integers: str) -> Callable[["Vector", Any], "Vector"]:
    def operate(left: "Vector", right: Any) -> "Vector":
        if left.is_float:
            return left.emit(on_floats, left.like(right).value, flags=("contract",))
        return left.emit(on_integers, left.like(right).value)

    return operate


def _comparison(sign: str) -> Callable[["Vector", Any], Any]:
    def compare(left: "Vector", right: Any) -> "Vector":
        builder = left.builder
        on_floats = builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered
        emit = on_floats if left.is_float else builder.icmp_signed
        return Vector(builder, emit(sign, left.value, left.like(right).value))

    return compare


class Vector:
    """Floats, signed integers or truths. A Python number may stand on the right of an operator."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    @classmethod
    def of(cls, builder: Any, element: Any, numbers: Sequence[float]) -> "Vector":
        return cls(builder, ir.Constant(ir.VectorType(element, len(numbers)), list(numbers)))

    @classmethod
    def gathered(cls, builder: Any, scalars: Sequence[Any]) -> "Vector":
        value = ir.Constant(ir.VectorType(scalars[0].type, len(scalars)), None)
        for lane, scalar in enumerate(scalars):
            value = builder.insert_element(value, scalar, INT32(lane))
        return cls(builder, value)

    @property
    def element(self) -> Any:
        return self.value.type.element

    @property
    def lanes(self) -> int:
        return int(self.value.type.count)

    @property
    def is_float(self) -> bool:
        return not isinstance(self.element, ir.IntType)

    def like(self, other: Any) -> "Vector":
        return (
            other
            if isinstance(other, Vector)
            else Vector.of(self.builder, self.element, [other] * self.lanes)
        )

    def emit(self, instruction: str, *operands: Any, **options: Any) -> "Vector":
        return Vector(self.builder, getattr(self.builder, instruction)(self.value, *operands, **options))

    def cast(self, instruction: str, element: Any) -> "Vector":
        return self.emit(instruction, ir.VectorType(element, self.lanes))

    def call(self, intrinsic: str, element: Any = None) -> "Vector":
        """An LLVM intrinsic of one argument, whose result has another `element` if that is given."""
        result = ir.VectorType(element or self.element, self.lanes)
        overloads = [f"v{self.lanes}{one.intrinsic_name}" for one in (element, self.element) if one]
        prototype = ir.FunctionType(result, [self.value.type])
        name = ".".join(("llvm", intrinsic, *overloads))
        function = cgutils.get_or_insert_function(self.builder.module, prototype, name)
        return Vector(self.builder, self.builder.call(function, [self.value]))

    def shuffled(self, lanes: Sequence[int], other: "Vector | None" = None) -> "Vector":
        """Those of `other` are numbered on from our own."""
        return self.emit("shuffle_vector", (other or self).value, Vector.of(self.builder, INT32, lanes).value)

    def lane(self, index: int) -> Any:
        return self.builder.extract_element(self.value, INT32(index))

    def any(self) -> Any:
        mask = ir.IntType(self.lanes)
        return self.builder.icmp_unsigned("!=", self.builder.bitcast(self.value, mask), mask(0))

    def __neg__(self) -> "Vector":
        return self.emit("fneg") if self.is_float else self.like(0) - self

    __add__ = _arithmetic("fadd", "add")
    __sub__ = _arithmetic("fsub", "sub")
    __mul__ = _arithmetic("fmul", "mul")
    __truediv__ = _arithmetic("fdiv", "sdiv")
    __and__ = _arithmetic("", "and_")
    __or__ = _arithmetic("", "or_")
    __lshift__ = _arithmetic("", "shl")
    __rshift__ = _arithmetic("", "lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))


def prefetch(builder: Any, pointer: Any, distance: int) -> None:
    """Asks for the memory `distance` bytes on, which need not exist. The hardware's guess ends at a page."""
    ahead = builder.inttoptr(
        builder.add(builder.ptrtoint(pointer, INT64), INT64(distance)), cgutils.voidptr_t
    )
    prototype = ir.FunctionType(ir.VoidType(), [ahead.type, INT32, INT32, INT32])
    read, keep, data = INT32(0), INT32(3), INT32(1)
    builder.call(
        cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0"),
        [ahead, read, keep, data],
    )


def where(condition: Vector, chosen: Any, otherwise: Any) -> Vector:
    model = chosen if isinstance(chosen, Vector) else otherwise
    return condition.emit("select", model.like(chosen).value, model.like(otherwise).value)


def zeros_like(vector: Vector) -> Vector:
    return vector.like(0)


def abs(vector: Vector) -> Vector:
    return vector.call("fabs")


def sqrt(vector: Vector) -> Vector:
    return vector.call("sqrt")


def sin(vector: Vector) -> Vector:
    return vector.call("sin")


def cos(vector: Vector) -> Vector:
    return vector.call("cos")


_MANTISSA, _BIAS = 52, 1023
# Added to a double, it rounds that to a whole number, which its low bits then hold.
_ROUNDER = 1.5 * 2**_MANTISSA
_HALF_ROOT_BITS = 0x3FE6A09E667F3BCD


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """The constant comes first. Neighbouring terms are paired, as a chain of dependent steps is slow."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        paired = [high * x + low for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = paired + terms[2 * len(paired) :], x * x
    return terms[0]


def exp2(x: Vector, terms: int = 14) -> Vector:
    """For doubles that are not positive. The C library's works on one lane at a time."""
    rounded = x + _ROUNDER
    rest = x - (rounded - _ROUNDER)
    series = _polynomial(rest, [math.log(2) ** order / math.factorial(order) for order in range(terms)])
    scale = ((rounded.cast("bitcast", INT64) + _BIAS) << _MANTISSA).cast("bitcast", DOUBLE)
    return where(x < 1.0 - _BIAS, 0.0, series * scale)


def log(x: Vector, terms: int = 10) -> Vector:
    """For doubles that are zero, NaN, or positive and normal."""
    biased = (x.cast("bitcast", INT64) + ((_BIAS << _MANTISSA) - _HALF_ROOT_BITS)) >> _MANTISSA
    mantissa = (x.cast("bitcast", INT64) - ((biased - _BIAS) << _MANTISSA)).cast("bitcast", DOUBLE)
    power = (biased | x.like(_ROUNDER).cast("bitcast", INT64)).cast("bitcast", DOUBLE) - (_ROUNDER + _BIAS)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = _polynomial(ratio * ratio, [2 / (2 * order + 1) for order in range(terms)]) * ratio
    return where(x > 0.0, power * math.log(2) + series, where(x == 0.0, -math.inf, x))
