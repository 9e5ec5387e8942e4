"""Reading a function that a learner or a lesson hands in: its name, its source and what it refers to."""

import functools
import inspect
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any


def plain_function(value: Any) -> FunctionType | None:
    """The Python function inside a partial or a Triton kernel, if there is one."""
    while isinstance(value, functools.partial) or "fn" in getattr(value, "__dict__", ()):
        value = value.func if isinstance(value, functools.partial) else value.fn
    return value if isinstance(value, FunctionType) else None


def unwrapped(
    function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    """The same call, with a partial's own arguments among the others."""
    whole = functools.partial(function, *arguments, **keywords)
    return whole.func, whole.args, whole.keywords


def name_of(value: Any) -> str:
    return getattr(plain_function(value) or value, "__name__", type(value).__name__).strip("<>")


def source_of(value: Any) -> str:
    """With its decorators. Empty if Python did not keep it."""
    function = plain_function(value)
    try:
        return textwrap.dedent(inspect.getsource(function)).rstrip() if function else ""
    except OSError:
        return ""


def referred_to(function: FunctionType) -> dict[str, Any]:
    """The variables from outside that a function uses."""
    names = [name for code in _codes(function.__code__) for name in code.co_names]
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    return found | dict(inspect.getclosurevars(function).nonlocals)


def with_helpers(value: Any) -> list[FunctionType]:
    """A function, and the functions and kernels from the same notebook or module that it reaches."""
    first = plain_function(value)
    found = [first] if first else []
    for function in found:
        for helper in map(plain_function, referred_to(function).values()):
            if helper and helper.__globals__ is function.__globals__ and helper not in found:
                found.append(helper)
    return found


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
