"""Running one launch in Triton's interpreter, and leaving the process able to compile afterwards."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton.language import core  # noqa: F401  (Triton patches the modules that it finds in our globals)

from kernellab.runtime.any_triton import triton_lock
from kernellab.runtime.compat.triton_internals import Patches, internal
from kernellab.runtime.gpu.dialect import rewrite
from kernellab.runtime.gpu.interpreter_meanings import Meanings
from kernellab.runtime.gpu.interpreter_numerics import patch_numerics
from kernellab.runtime.gpu.interpreter_shortcuts import patch_shortcuts
from kernellab.runtime.tuples import map_leaves

diversion: ContextVar[Callable[..., None] | None] = ContextVar("kernellab.diversion", default=None)
"""If set, it gets each launch instead: the kernel, grid, arguments and variant."""

_SCALARS = {"i32": (np.int32, tl.int32), "i64": (np.int64, tl.int64), "fp32": (np.float32, tl.float32)}


def interpret(kernel: Any, grid: tuple[int, ...], arguments: Mapping[str, Any], variant: Any = None) -> None:
    """Run a `triton.jit` function on CPU memory, one program after another."""
    if divert := diversion.get():
        divert(kernel, grid, arguments, variant)
        return
    grid, select = (*grid, 1, 1)[:3], internal("set_program")
    with interpreting():
        run_program = program_of(kernel, grid, arguments)
        for place in itertools.product(*map(range, grid)):
            select(*place)
            run_program()


def program_of(kernel: Any, grid: tuple[int, ...], arguments: Mapping[str, Any]) -> Callable[[], None]:
    """While `interpreting`: a function that runs the selected program of this launch."""
    internal("set_grid")(*grid)
    parameters = inspect.signature(kernel.fn).parameters
    given = {
        name: _argument(value, parameters[name].annotation)
        for name, value in arguments.items()
        if name in parameters
    }
    return functools.partial(_rewritten(kernel.fn), **given)


def _argument(value: Any, annotation: Any = None) -> Any:
    if isinstance(value, tl.tensor) or "constexpr" in str(annotation):
        return value
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_argument, value))
    if not isinstance(value, int | float):
        return internal("to_argument")(value)
    if isinstance(annotation, tl.dtype):
        return tl.full((), value, annotation)
    if isinstance(value, bool):
        return tl.full((), value, tl.int1)
    if isinstance(value, float):
        return typed(value, "fp32")
    return typed(value, "i32" if -(2**31) <= value < 2**31 else "i64" if value < 2**63 else "u64")


def typed(value: Any, kind: str | tuple[Any, ...]) -> Any:
    """`value` with the type that a compiled kernel would see. The interpreter would guess from its size."""
    if isinstance(kind, tuple):
        return map_leaves(typed, value, kind)
    storage, dtype = _SCALARS.get(kind) or (np.uint64, tl.str_to_ty(kind, None))
    return tl.tensor(internal("Handle")(np.array([value], storage), dtype), dtype)


@functools.lru_cache(maxsize=256)
def _rewritten(function: Callable[..., Any]) -> Any:
    return rewrite(function, Meanings())


def _call_helper(helper: Any, *arguments: Any, **keywords: Any) -> Any:
    return _rewritten(helper.fn)(*arguments, **keywords)


def _as_index(tensor: Any) -> int:
    if tensor.handle.data.size != 1 or tensor.dtype.is_floating():
        raise TypeError(f"expected one integer, but got a tensor of {tensor.type}")
    return int(tensor.handle.data.item())


@contextmanager
def interpreting() -> Iterator[Patches]:
    """Triton's language works on NumPy arrays meanwhile. Gives the patches, to which more can be added."""
    # Masked-off lanes compute with garbage, and on a GPU nothing warns of that either.
    with triton_lock, np.errstate(all="ignore"), Patches() as patches:
        # Imported later, it would keep the interpreter's `min`, `max` and `print` for good.
        internal("code_generator")
        patches.callback(internal("undo_patches"), internal("patch_language")(_call_helper))
        # Jitted helpers, such as tl.sum, refuse to be called outside the compiler.
        patches.set(triton.JITFunction, "__call__", _call_helper)
        # Triton 3.6 reads a loop's bound with `int(array)`, which newer NumPy refuses for shape (1,).
        patches.set(tl.tensor, "__index__", _as_index)
        patch_numerics(patches)
        patch_shortcuts(patches)
        yield patches
