"""The rules, which are all that tells one scan from another. Their functions stand in `formulas.py`."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from kernellab.ops.scan import formulas

Formula = Callable[..., Any]


class Functions(NamedTuple):
    lift: Formula
    combine: Formula
    finish: Formula


@dataclass(frozen=True, eq=False)
class Rule:
    """Make each one once: compiled kernels are looked up by the rule's identity."""

    combine: Formula
    identity: tuple[float, ...]
    """The state that changes nothing. A float marks a field of numbers, an int a step, and a bool a flag."""
    lift: Formula = formulas.lift_as_is
    finish: Formula = formulas.finish_as_is
    inner: "Rule | None" = None
    """The rule that this one is built on."""
    indexed: bool = False
    """Whether the last result is a step, which is stored as an index."""
    commutes: bool = False
    """Whether a total may be taken in any order."""
    drifts: bool = False
    """Whether float32 rounds it one way. Products of factors near 1 lose 3% over four million elements."""

    @property
    def name(self) -> str:
        own = f"{self.lift.__name__}_{self.combine.__name__}_{self.finish.__name__}"
        return f"{own}_of_{self.inner.name}" if self.inner else own

    @property
    def is_segmented(self) -> bool:
        return self.combine is formulas.combine_segmented

    def fields(self, number: torch.dtype, step: torch.dtype) -> tuple[torch.dtype, ...]:
        """The dtypes of a state."""
        return tuple({float: number, int: step, bool: torch.bool}[type(field)] for field in self.identity)

    def identity_in(self, number: torch.dtype) -> tuple[float, ...]:
        """Integers have their extremes in place of infinities."""
        if number.is_floating_point:
            return self.identity
        limits = torch.iinfo(number)
        return tuple(int(max(limits.min, min(field, limits.max))) for field in self.identity)

    def functions(self, language: dict[str, Any], decorate: Callable[[Any], Any]) -> Functions:
        """Ready to be called in a back end's language. See `formulas.bound_to`."""
        inner = self.inner.functions(language, decorate)._asdict() if self.inner else {}
        bound = formulas.bound_to(language | {f"inner_{name}": inner[name] for name in inner}, decorate)
        return Functions(*(bound[getattr(self, name).__name__] for name in Functions._fields))


RECURRENCE = "linear_recurrence"
CHAIN_RULE = "chain_rule"
"""The recurrence of which derivatives are made."""
EXTREMES = ("cummax", "cummin")
ARITHMETIC = ("cumsum", "cumprod")

# The identity of a sum is -0.0, because 0.0 + -0.0 is 0.0.
_REAL = {
    "cumsum": Rule(formulas.add, (-0.0,), commutes=True),
    "cumprod": Rule(formulas.multiply, (1.0,), commutes=True, drifts=True),
    "cummax": Rule(formulas.keep_larger, (-math.inf, -1), formulas.lift_with_position, indexed=True),
    "cummin": Rule(formulas.keep_smaller, (math.inf, -1), formulas.lift_with_position, indexed=True),
    "logcumsumexp": Rule(
        formulas.add_exponentials,
        (-math.inf, 0.0),
        formulas.lift_exponential,
        formulas.finish_logarithm,
        commutes=True,
    ),
    RECURRENCE: Rule(formulas.compose, (1.0, -0.0), formulas.lift_affine, formulas.finish_step),
    CHAIN_RULE: Rule(formulas.chain, (1.0, 0.0), formulas.lift_slope, formulas.finish_step),
}
_COMPLEX = {
    "cumsum": Rule(formulas.add_complex, (-0.0, -0.0)),
    "cumprod": Rule(formulas.multiply_complex, (1.0, 0.0), drifts=True),
    "logcumsumexp": Rule(
        formulas.add_complex_exponentials,
        (-math.inf, 0.0, 0.0, 0.0),
        formulas.lift_complex_exponential,
        formulas.finish_complex_logarithm,
    ),
    RECURRENCE: Rule(
        formulas.compose_complex, (1.0, 0.0, -0.0, -0.0), formulas.lift_complex_affine, formulas.finish_step
    ),
    CHAIN_RULE: Rule(formulas.chain_complex, (1.0, 0.0, 0.0, 0.0), formulas.lift_slope, formulas.finish_step),
}


@functools.cache
def exclusive_of(rule: Rule) -> Rule:
    """Each result leaves its own element out."""
    lift, finish = formulas.lift_exclusive, formulas.finish_exclusive
    return Rule(formulas.combine_exclusive, rule.identity * 2, lift, finish, inner=rule)


@functools.cache
def segmented(rule: Rule, lift: Formula = formulas.lift_segmented) -> Rule:
    """Starts anew at each head flag: Blelloch's segmented scan ("Prefix sums and their applications")."""
    if rule.is_segmented:
        return rule
    combine, finish = formulas.combine_segmented, formulas.finish_segmented
    return Rule(combine, (*rule.identity, False), lift, finish, rule, rule.indexed, drifts=rule.drifts)


def inclusive_of(rule: Rule) -> Rule:
    """Without the fields that only leave an element out. They come first, and no later state reads them."""
    if rule.inner is None:
        return rule
    return segmented(inclusive_of(rule.inner), rule.lift) if rule.is_segmented else rule.inner


@functools.cache
def rule_for(name: str, is_complex: bool, exclusive: bool, has_gate: bool, has_initial: bool) -> Rule:
    """The gate of a sum is its resets."""
    rule = (_COMPLEX if is_complex else _REAL)[name]
    if has_initial:
        lift = formulas.lift_complex_affine_from_initial if is_complex else formulas.lift_affine_from_initial
        return replace(rule, lift=lift)
    rule = exclusive_of(rule) if exclusive else rule
    return segmented(rule, formulas.lift_with_resets) if has_gate and name == "cumsum" else rule


_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_INEXACT = (*_FLOATS, torch.complex64, torch.complex128)
_INPUTS = (torch.bool, *_INTEGERS, torch.uint16, torch.uint32, torch.uint64, *_INEXACT, torch.complex32)


def result_dtype(name: str, inputs: Sequence[torch.dtype], wanted: torch.dtype | None) -> torch.dtype:
    """Promotes as torch does, and refuses the dtypes that it refuses."""
    allowed: tuple[torch.dtype, ...] = _INEXACT if name in _COMPLEX else _FLOATS
    if name in EXTREMES:
        allowed = (torch.bool, *_INTEGERS, *_FLOATS)
    elif name in (*ARITHMETIC, RECURRENCE):
        allowed = (*_INTEGERS, *_INEXACT)
        if wanted is None and _kind(inputs[0]) < _kind(torch.float32):
            wanted = torch.int64
    if name == "cumsum" and len(inputs) > 1 and inputs[1] != torch.bool:
        raise TypeError(f"{name}(): resets must have dtype torch.bool, but got {inputs[1]}")
    result = inputs[0] if wanted is None else wanted
    unread = [dtype for dtype in inputs if dtype not in _INPUTS]
    if result not in allowed or unread:
        names = ", ".join(str(dtype).removeprefix("torch.") for dtype in allowed)
        came = f"an input of {(unread or inputs)[0]}" if unread or wanted is None else f"dtype {result}"
        rule = "input dtype should be either floating point or complex:" * (allowed is _INEXACT)
        raise NotImplementedError(f"{name}(): not implemented for {came}; {rule or 'it computes in'} {names}")
    return result


def _kind(dtype: torch.dtype) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


def promoted(*operands: Any) -> torch.dtype:
    """The dtype of torch's arithmetic on them, with int64 for bool. `torch.result_type` takes only two.

    A number or a 0-dim tensor has a say only if it is of a higher kind: bool, integer, float, complex.
    """
    tensors = [one for one in operands if isinstance(one, torch.Tensor)]
    for tensor in tensors:
        if tensor.dtype not in _INPUTS:
            return tensor.dtype
    result = torch.bool
    for is_sized in (True, False):
        own = torch.bool
        for tensor in tensors:
            own = torch.promote_types(own, tensor.dtype) if (tensor.dim() > 0) == is_sized else own
        result = _raised(result, own)
    for number in operands:
        if isinstance(number, float):
            result = _raised(result, torch.get_default_dtype())
        elif isinstance(number, complex):
            result = _raised(result, torch.promote_types(torch.get_default_dtype(), torch.complex64))
    return torch.int64 if result == torch.bool else result


def _raised(dtype: torch.dtype, other: torch.dtype) -> torch.dtype:
    """To the other's kind, if that is higher."""
    if _kind(other) <= _kind(dtype):
        return dtype
    return torch.promote_types(dtype, torch.complex64) if dtype.is_floating_point else other
