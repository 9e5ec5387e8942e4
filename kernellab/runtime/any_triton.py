"""Triton where it is installed, and otherwise the NumPy executor under the same names."""

import threading
from typing import TYPE_CHECKING, Any

from kernellab.runtime.backends import has_triton
from kernellab.runtime.loading import load

_EXECUTOR = "kernellab.runtime.executor.launching"
_IS_INSTALLED = has_triton()

if TYPE_CHECKING or _IS_INSTALLED:
    import triton
    import triton.language as tl
else:
    from kernellab.runtime.executor.language import tl, triton

triton_lock = threading.RLock()
"""Held while interpreting and while compiling: the interpreter patches Triton for the whole process."""


def interpreter() -> Any:
    """What runs the package's kernels on CPU memory, with `interpret` and `typed`."""
    return load("kernellab.runtime.gpu.interpreter" if _IS_INSTALLED else _EXECUTOR)


def watching() -> Any:
    """What runs any kernel under a tracer, with `catching`, `watched` and `select_program`."""
    return load("kernellab.runtime.gpu.watching" if _IS_INSTALLED else _EXECUTOR)


__all__ = ["interpreter", "tl", "triton", "triton_lock", "watching"]
