"""Triton, or where it is absent a stand-in with which kernels can be defined and shown, but not launched."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from kernellab.runtime.backends import has_triton, require_triton


class _AbsentKernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.fn = function

    def __getitem__(self, grid: Any) -> None:
        require_triton("Launching a kernel")


class _AbsentLanguage:
    """Outside a kernel's body, `tl` only names types and marks constants."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda value: value


def _jit(function: Callable[..., Any] | None = None, **_: Any) -> Any:
    return _AbsentKernel if function is None else _AbsentKernel(function)


if has_triton():
    import triton
    import triton.language as tl
else:
    tl = _AbsentLanguage()
    triton = SimpleNamespace(
        jit=_jit,
        cdiv=lambda count, size: -(-count // size),
        next_power_of_2=lambda count: 1 << (count - 1).bit_length() if count else 0,
    )

__all__ = ["tl", "triton"]
