"""Functions of vectors of floats. The C library's `exp2` and `log` work on one lane at a time."""

import math
from collections.abc import Sequence

from kernellab.runtime.cpu.vectors import DOUBLE, INT32, INT64, Vector, where

_MANTISSA, _BIAS = 52, 1023
_HALF_ROOT_BITS = 0x3FE6A09E667F3BCD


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


def _rounder(mantissa: int) -> float:
    """Added to a float, it rounds that to a whole number, which its low bits then hold."""
    return math.ldexp(1.5, mantissa)


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """The constant comes first. Neighbouring terms are paired, as a chain of dependent steps is slow."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        paired = [high * x + low for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = paired + terms[2 * len(paired) :], x * x
    return terms[0]


def exp2(x: Vector, terms: int = 14, lowest: float = 1.0 - _BIAS) -> Vector:
    """For powers that do not overflow. It gives 0 below `lowest`, and NaN for NaN."""
    integer, mantissa, bias = (INT64, _MANTISSA, _BIAS) if x.element == DOUBLE else (INT32, 23, 127)
    x = where(x < lowest, -float(bias), x)
    rounded = x + (_rounder(mantissa) + bias)
    rest = x - (rounded - (_rounder(mantissa) + bias))
    series = _polynomial(rest, [math.log(2) ** order / math.factorial(order) for order in range(terms)])
    return series * (rounded.cast("bitcast", integer) << mantissa).cast("bitcast", x.element)


def log(x: Vector, terms: int = 10) -> Vector:
    """For doubles that are zero, NaN, or positive and normal."""
    rounder = _rounder(_MANTISSA)
    biased = (x.cast("bitcast", INT64) + ((_BIAS << _MANTISSA) - _HALF_ROOT_BITS)) >> _MANTISSA
    mantissa = (x.cast("bitcast", INT64) - ((biased - _BIAS) << _MANTISSA)).cast("bitcast", DOUBLE)
    power = (biased | x.like(rounder).cast("bitcast", INT64)).cast("bitcast", DOUBLE) - (rounder + _BIAS)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = _polynomial(ratio * ratio, [2 / (2 * order + 1) for order in range(terms)]) * ratio
    return where(x > 0.0, power * math.log(2) + series, where(x == 0.0, -math.inf, x))
