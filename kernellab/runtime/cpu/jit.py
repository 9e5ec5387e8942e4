"""Compiling functions with Numba, through the disk cache."""

import types
from collections.abc import Callable
from typing import Any

import numba
from numba.core.ccallback import CFunc

from kernellab.runtime.cpu import disk_cache
from kernellab.runtime.loading import undisturbed

_OPTIONS = {"error_model": "numpy", "boundscheck": False}

# A cfunc's code is freed with it, and plans hold only its address.
_alive: list[Any] = []

helper = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)
"""Decorates a function that only other compiled functions call."""


def c_function(function: Callable[..., None], variant: str = "") -> int:
    """The address of `function` compiled as a C function of int64 arguments that returns nothing."""
    named = _named(function, variant)
    signature = (numba.int64,) * function.__code__.co_argcount, numba.void
    with undisturbed():
        # `numba.cfunc` would compile at once, before it could be given our cache.
        compiled: Any = CFunc(named, signature, locals={}, options=dict(_OPTIONS))
        disk_cache.attach(compiled, named)
        compiled.compile()
    _alive.append(compiled)
    return int(compiled.address)


def python_function(function: Callable[..., Any], signature: str, *, nogil: bool) -> Callable[..., Any]:
    """`function` compiled for one signature, to be called from Python with exactly those types."""
    named = _named(function, "")
    with undisturbed():
        compiled = numba.njit(nogil=nogil, **_OPTIONS)(named)
        disk_cache.attach(compiled, named)
        entry: Callable[..., Any] = compiled.compile(signature)
    _alive.append(compiled)
    return entry


def _named(function: Any, variant: str) -> Any:
    """A copy with a name of its own, which its machine code's symbol and its cache file take."""
    named = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    named.__qualname__ = f"{function.__name__}_{variant}"
    return named
