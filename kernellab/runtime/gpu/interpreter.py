"""Running one launch in Triton's interpreter, and leaving the process able to compile afterwards.

This module, `interpreter_numerics` and `watching` alone touch the interpreter's private parts.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import triton.language as tl
from triton.language import core  # noqa: F401  (Triton patches the modules that it finds in our globals)
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from kernellab.runtime.any_triton import triton_lock
from kernellab.runtime.gpu.interpreter_numerics import patch_numerics
from kernellab.runtime.tuples import map_leaves

diversion: ContextVar[Callable[..., None] | None] = ContextVar("kernellab.diversion", default=None)
"""If set, it gets each launch instead: the kernel, grid, arguments and variant."""

_SCALARS = {"i32": (np.int32, tl.int32), "i64": (np.int64, tl.int64), "fp32": (np.float32, tl.float32)}


def interpret(kernel: Any, grid: tuple[int, ...], arguments: Mapping[str, Any], variant: Any = None) -> None:
    """Run a `triton.jit` function on CPU memory, one program after another."""
    if divert := diversion.get():
        divert(kernel, grid, arguments, variant)
        return
    with interpreting():
        interpreter.GridExecutor(rewritten(kernel.fn), kernel.arg_names, grid)(**arguments)


def typed(value: Any, kind: str | tuple[Any, ...]) -> Any:
    """`value` with the type that a compiled kernel would see. The interpreter would guess from its size."""
    if isinstance(kind, tuple):
        return map_leaves(typed, value, kind)
    storage, dtype = _SCALARS.get(kind) or (np.uint64, tl.str_to_ty(kind, None))
    return tl.tensor(interpreter.TensorHandle(np.array([value], storage), dtype), dtype)


@functools.lru_cache(maxsize=256)
def rewritten(function: Callable[..., Any]) -> Any:
    return interpreter.FunctionRewriter(function).rewrite_ast()


def _call_helper(helper: Any, *arguments: Any, **keywords: Any) -> Any:
    return rewritten(helper.fn)(*arguments, **keywords)


def _as_index(tensor: Any) -> int:
    return int(tensor.handle.data.item())


_patch_tensor = interpreter._patch_lang_tensor


def _patch_tensor_for_loops(tensor: Any, patches: Any) -> None:
    """Triton 3.6 reads a loop's bound with `int(array)`, which newer NumPy refuses for shape (1,)."""
    _patch_tensor(tensor, patches)
    patches.set_attr(tensor, "__index__", _as_index)


@contextmanager
def interpreting() -> Iterator[Any]:
    """Triton's language works on NumPy arrays meanwhile. Gives the patches, to which more can be added."""
    # Masked-off lanes compute with garbage, and on a GPU nothing warns of that either.
    with triton_lock, np.errstate(all="ignore"):
        patches = interpreter._patch_lang(_call_helper)
        try:
            # Jitted helpers, such as tl.sum, refuse to be called outside the compiler.
            patches.set_attr(JITFunction, "__call__", _call_helper)
            patches.set_attr(interpreter, "_patch_lang_tensor", _patch_tensor_for_loops)
            patches.set_attr(tl.tensor, "__index__", _as_index)
            patch_numerics(patches)
            yield patches
        finally:
            patches.restore()
