"""The combining rules, which are all that tells one scan from another."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from kernellab.ops.scan import formulas

Formula = Callable[..., Any]


@dataclass(frozen=True)
class Rule:
    combine: Formula
    identity: tuple[float, ...]
    """The state that changes nothing, on either side."""
    lift: Formula = formulas.lift_as_is
    finish: Formula = formulas.finish_as_is
    sources: int = 1
    indexed: bool = False
    """Whether the last field of a state is a position, which becomes a second result."""
    adds_under_peak: bool = False
    """Whether a state is (peak, rest), and rests simply add up while the peak stays."""
    drifts: bool = False
    """Whether float32 rounds it one way. Products of factors near 1 lose 3% over four million elements."""

    @property
    def name(self) -> str:
        return self.combine.__name__

    @property
    def commutes(self) -> bool:
        """Whether a total may be taken in any order."""
        return self.sources == 1 and not self.indexed

    def identity_in(self, accumulator: torch.dtype) -> tuple[float, ...]:
        """Integers have their extremes in place of infinities."""
        if accumulator.is_floating_point:
            return self.identity
        limits = torch.iinfo(accumulator)
        return tuple(int(max(limits.min, min(field, limits.max))) for field in self.identity)


RECURRENCE = "recurrence"
"""h[i] = a[i] * h[i - 1] + b[i], over two tensors of one layout. Derivatives are made of it."""

_REAL = {
    "cumsum": Rule(formulas.add, (0,)),
    "cumprod": Rule(formulas.multiply, (1,), drifts=True),
    "cummax": Rule(formulas.keep_larger, (-math.inf, -1), formulas.lift_with_position, indexed=True),
    "cummin": Rule(formulas.keep_smaller, (math.inf, -1), formulas.lift_with_position, indexed=True),
    "logcumsumexp": Rule(
        formulas.add_exponentials,
        (-math.inf, 0),
        formulas.lift_exponential,
        formulas.finish_logarithm,
        adds_under_peak=True,
    ),
    RECURRENCE: Rule(formulas.compose, (1, 0), finish=formulas.finish_step, sources=2),
}
_COMPLEX = {
    "cumsum": Rule(formulas.add_complex, (0, 0)),
    "cumprod": Rule(formulas.multiply_complex, (1, 0), drifts=True),
    "logcumsumexp": Rule(
        formulas.add_complex_exponentials,
        (-math.inf, 0, 0, 0),
        formulas.lift_complex_exponential,
        formulas.finish_complex_logarithm,
    ),
    RECURRENCE: Rule(formulas.compose_complex, (1, 0, 0, 0), finish=formulas.finish_complex_step, sources=2),
}

EXTREMES = ("cummax", "cummin")
ARITHMETIC = ("cumsum", "cumprod")

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_INEXACT = (*_FLOATS, torch.complex64, torch.complex128)
_SOURCES = (torch.bool, *_INTEGERS, torch.uint16, torch.uint32, torch.uint64, *_INEXACT, torch.complex32)


def rule_for(operation: str, result: torch.dtype) -> Rule:
    return (_COMPLEX if result.is_complex else _REAL)[operation]


def result_dtype(operation: str, source: torch.dtype, wanted: torch.dtype | None) -> torch.dtype:
    """Promotes as torch does, and refuses the dtypes that it refuses."""
    allowed: tuple[torch.dtype, ...] = _INEXACT
    if operation in EXTREMES:
        allowed = (torch.bool, *_INTEGERS, *_FLOATS)
    elif operation in ARITHMETIC:
        allowed = (*_INTEGERS, *_INEXACT)
        if wanted is None and not (source.is_floating_point or source.is_complex):
            wanted = torch.int64
    result = source if wanted is None else wanted
    if result not in allowed or source not in _SOURCES:
        names = ", ".join(str(dtype).removeprefix("torch.") for dtype in allowed)
        came = f"an input of {source}" if source not in _SOURCES or wanted is None else f"dtype {result}"
        rule = "input dtype should be either floating point or complex:" * (allowed is _INEXACT)
        raise NotImplementedError(
            f"{operation}(): not implemented for {came}; {rule or 'it computes in'} {names}"
        )
    return result
