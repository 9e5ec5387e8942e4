"""A rule as Triton functions. Triton has no closures, so a function gets its rule through its globals."""

import functools
import types
from typing import Any

import triton
import triton.language as tl

from kernellab.ops.scan import formulas
from kernellab.ops.scan.gpu_states import choose, fields
from kernellab.ops.scan.rules import Rule

combine: Any = None
finish: Any = None

_FORMULAS = formulas.bound_to({"xp": tl, "tl": tl, "Value": tl.tensor, "State": tl.tuple}, triton.jit)


def _combine_segments(left: tl.tuple, right: tl.tuple) -> tl.tuple:
    """What precedes the start of a line is dropped."""
    flag: tl.constexpr = len(left) - 1
    later = fields(right, 0, flag)
    joined = choose(right[flag], later, combine(fields(left, 0, flag), later))
    return joined + (left[flag] | right[flag],)  # noqa: RUF005  (Triton cannot unpack)


def _finish_segment(state: tl.tuple) -> tl.tuple:
    return finish(fields(state, 0, len(state) - 1))


def _combine_pairs(left: tl.tuple, right: tl.tuple) -> tl.tuple:
    """A pair is the total of some groups without the last, and with it."""
    size: tl.constexpr = len(left) // 2
    whole = fields(left, size, 2 * size)
    return combine(whole, fields(right, 0, size)) + combine(whole, fields(right, size, 2 * size))


# `tl.associative_scan` passes the fields of two states one by one, and Triton has no *arguments.
def _combine_1(a, b):  # type: ignore[no-untyped-def]
    return combine((a,), (b,))[0]


def _combine_2(a0, a1, b0, b1):  # type: ignore[no-untyped-def]
    return combine((a0, a1), (b0, b1))


def _combine_3(a0, a1, a2, b0, b1, b2):  # type: ignore[no-untyped-def]
    return combine((a0, a1, a2), (b0, b1, b2))


def _combine_4(a0, a1, a2, a3, b0, b1, b2, b3):  # type: ignore[no-untyped-def]
    return combine((a0, a1, a2, a3), (b0, b1, b2, b3))


def _combine_5(a0, a1, a2, a3, a4, b0, b1, b2, b3, b4):  # type: ignore[no-untyped-def]
    return combine((a0, a1, a2, a3, a4), (b0, b1, b2, b3, b4))


def _combine_8(a0, a1, a2, a3, a4, a5, a6, a7, b0, b1, b2, b3, b4, b5, b6, b7):  # type: ignore[no-untyped-def]
    return combine((a0, a1, a2, a3, a4, a5, a6, a7), (b0, b1, b2, b3, b4, b5, b6, b7))


_BY_FIELDS = {1: _combine_1, 2: _combine_2, 3: _combine_3, 4: _combine_4, 5: _combine_5, 8: _combine_8}


def _jit_with(function: Any, **names: Any) -> Any:
    scope = {"tl": tl, "choose": choose, "fields": fields, "__name__": __name__, **names}
    return triton.jit(types.FunctionType(function.__code__, scope))


@functools.cache
def functions_of(rule: Rule, segmented: bool) -> dict[str, Any]:
    """`lift`, `combine` and `finish`, and what `tl.associative_scan` needs for states and for pairs of them."""
    functions = {name: _FORMULAS[getattr(rule, name).__name__] for name in ("lift", "combine", "finish")}
    size = len(rule.identity) + segmented
    if segmented:
        functions["combine"] = _jit_with(_combine_segments, combine=functions["combine"])
        functions["finish"] = _jit_with(_finish_segment, finish=functions["finish"])
    else:
        pairs = _jit_with(_combine_pairs, combine=functions["combine"])
        functions["combine_pairs"] = _jit_with(_BY_FIELDS[2 * size], combine=pairs)
    return {**functions, "combine_fields": _jit_with(_BY_FIELDS[size], combine=functions["combine"])}
