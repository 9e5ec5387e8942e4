"""A rule as Triton functions. Triton has no closures, so a function gets its rule through its globals."""

import functools
import linecache
import types
from typing import Any

from kernellab.ops.scan import formulas
from kernellab.ops.scan.gpu.states import choose, fields
from kernellab.ops.scan.rules import Rule
from kernellab.runtime.any_triton import tl, triton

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


def _field_by_field(size: int) -> Any:
    """`tl.associative_scan` passes the fields of two states one by one, and Triton has no *arguments."""
    left, right = ("".join(f"{side}{field}, " for field in range(size)) for side in "ab")
    name = f"_combine_{size}"
    source = f"def {name}({left}{right}):\n    return combine(({left}), ({right})){'[0]' * (size == 1)}\n"
    # Triton reads a function's source.
    linecache.cache[f"<{name}>"] = (len(source), None, source.splitlines(keepends=True), f"<{name}>")
    scope: dict[str, Any] = {}
    exec(compile(source, f"<{name}>", "exec"), scope)
    return scope[name]


def _jit_with(function: Any, **names: Any) -> Any:
    scope = {"tl": tl, "choose": choose, "fields": fields, "__name__": __name__, **names}
    return triton.jit(types.FunctionType(function.__code__, scope))


@functools.cache
def functions_of(rule: Rule, segmented: bool) -> dict[str, Any]:
    """`lift`, `combine` and `finish`, and what `tl.associative_scan` needs for states and for pairs."""
    functions = {name: _FORMULAS[getattr(rule, name).__name__] for name in ("lift", "combine", "finish")}
    if segmented:
        functions["combine"] = _jit_with(_combine_segments, combine=functions["combine"])
        functions["finish"] = _jit_with(_finish_segment, finish=functions["finish"])
    size, pairs = len(rule.identity) + segmented, _jit_with(_combine_pairs, combine=functions["combine"])
    functions["combine_fields"] = _jit_with(_field_by_field(size), combine=functions["combine"])
    functions["combine_pairs"] = _jit_with(_field_by_field(2 * size), combine=pairs)
    return functions
