"""Compiling functions with Numba, through the disk cache."""

import functools
import types
from collections.abc import Callable
from typing import Any

import numba

from kernellab.runtime.compat import numba_cache, private
from kernellab.runtime.compat.numba_linking import LinkingCompiler
from kernellab.runtime.loading import undisturbed

if numba.config.DISABLE_JIT:
    raise RuntimeError(
        "NUMBA_DISABLE_JIT=1 keeps Numba from compiling, and kernellab's CPU kernels work on raw addresses, "
        "so they cannot run as plain Python. Unset it, or use `with kernellab.backend('triton')`."
    )

_CFunc = private("numba.core.ccallback:CFunc")
_OPTIONS = {"error_model": "numpy", "boundscheck": False}

BUFFER = "Bytes(u1, 1, 'C', True)"
"""In a signature: bytes, a bytearray, or a contiguous array of one dim."""

# A cfunc's code is freed with it, and plans hold only its address.
_alive: list[Any] = []

_compile = functools.partial(numba.njit, pipeline_class=LinkingCompiler, **_OPTIONS)

helper = _compile(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)
"""Decorates a function that only other compiled functions call. It is compiled with their constants."""
routine = _compile(no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""A helper that is too long to be copied into each of its callers."""
INLINED = {"forceinline": True, "no_cfunc_wrapper": True, "pipeline_class": LinkingCompiler}
"""The `jit_options` of an `overload`."""


def c_function(function: Callable[..., None], variant: str = "") -> int:
    """The address of `function` compiled as a C function of int64 arguments that returns nothing."""
    named = _named(function, variant)
    signature = (numba.int64,) * function.__code__.co_argcount, numba.void
    with undisturbed():
        if _CFunc:
            # `numba.cfunc` would compile at once, before it could be given our cache.
            compiled = _CFunc(named, signature, {}, dict(_OPTIONS), LinkingCompiler)
            numba_cache.attach(compiled, named)
            compiled.compile()
        else:
            compiled = numba.cfunc(numba.void(*signature[0]), pipeline_class=LinkingCompiler, **_OPTIONS)(
                named
            )
    _alive.append(compiled)
    return int(compiled.address)


def python_function(function: Callable[..., Any], signature: str, *, nogil: bool) -> Callable[..., Any]:
    """`function` compiled for one signature, to be called from Python with exactly those types."""
    named = _named(function, "")
    with undisturbed():
        compiled = _compile(nogil=nogil)(named)
        numba_cache.attach(compiled, named)
        entry: Callable[..., Any] = compiled.compile(signature)
    _alive.append(compiled)
    return entry


def _named(function: Any, variant: str) -> Any:
    """A copy with a name of its own, which its machine code's symbol and its cache file take."""
    named = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    named.__qualname__ = f"{function.__name__}_{variant}"
    return named
