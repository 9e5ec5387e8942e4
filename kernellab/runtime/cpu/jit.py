"""Compiling functions with Numba, through a disk cache that is neither stale nor shared by two variants."""

import functools
import hashlib
import pickle
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

_PACKAGE = Path(__file__).resolve().parents[2]
_SOURCES = ("runtime/cpu/*.py", "ops/*/cpu*.py", "ops/*/formulas.py")
_OPTIONS = {"error_model": "numpy", "boundscheck": False}

# A cfunc's code is freed with it, and plans hold only its address.
_alive: list[Any] = []

helper = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)
"""Decorates a function that only other compiled functions call."""


def c_function(function: Callable[..., None], variant: str = "") -> int:
    """The address of `function` compiled as a C function of int64 arguments that returns nothing."""
    signature = numba.void(*[numba.int64] * function.__code__.co_argcount)
    compiled = _compile(function, variant, lambda cache: numba.cfunc(signature, cache=cache, **_OPTIONS))
    _alive.append(compiled)
    return int(compiled.address)


def python_function(function: Callable[..., Any], signature: str, *, nogil: bool) -> Callable[..., Any]:
    """`function` compiled for one signature, to be called from Python with exactly those types."""
    compiled = _compile(
        function, "", lambda cache: numba.njit(signature, cache=cache, nogil=nogil, **_OPTIONS)
    )
    _alive.append(compiled)
    entry: Callable[..., Any] = compiled.get_overload(compiled.signatures[0])
    return entry


def _compile(function: Any, variant: str, decorator: Callable[[bool], Callable[[Any], Any]]) -> Any:
    # Numba names cache files after the function. A name of its own for each variant and each state of the
    # sources keeps processes that fill the cache at once apart, and retires code whose helpers changed.
    named = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    named.__qualname__ = f"{function.__name__}_{variant}_{_source_digest()}"
    try:
        return decorator(True)(named)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
        # No folder can be written, or a cache file is damaged.
        return decorator(False)(named)


@functools.cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _SOURCES for path in _PACKAGE.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]
