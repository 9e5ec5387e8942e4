"""The program that is running: its place in the grid, and who watches it."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from kernellab.runtime.executor.dtypes import int32
from kernellab.runtime.executor.errors import CompilationError
from kernellab.runtime.executor.tensors import constant, tensor, to_tensor
from kernellab.runtime.gpu.launches import Watcher


@dataclass
class Program:
    grid: tuple[int, ...]
    watcher: Watcher
    place: tuple[int, ...] = (0, 0, 0)


running: ContextVar[Program | None] = ContextVar("kernellab.executor.program", default=None)


def current() -> Program:
    if (program := running.get()) is None:
        raise RuntimeError(
            "this works only inside a kernel: mark it @triton.jit, and launch it as f[grid](...)"
        )
    return program


def _along(values: tuple[int, ...], axis: int) -> tensor:
    if not isinstance(axis, int) or not 0 <= axis < 3:
        raise CompilationError(f"a grid's axis is the constant 0, 1 or 2, but got {axis}")
    return constant(values[axis], int32)


def program_id(axis: int) -> tensor:
    return _along(current().place, axis)


def num_programs(axis: int) -> tensor:
    return _along(current().grid, axis)


def debug_barrier() -> None:
    current().watcher.barrier()


def multiple_of(input: Any, values: Any) -> Any:
    if isinstance(input, tensor) and isinstance(values, int):
        current().watcher.hint(int(input.data.flat[0]), values)
    return input


def device_print(prefix: Any = "", *values: Any, hex: bool = False) -> None:
    print(prefix, *values)


def device_assert(cond: Any, msg: str = "", mask: Any = None) -> None:
    if not (to_tensor(cond).data.astype(bool) | (mask is not None and ~to_tensor(mask).data)).all():
        raise AssertionError(msg)


def static_assert(cond: Any, msg: str = "") -> None:
    if isinstance(cond, tensor):
        raise CompilationError("tl.static_assert needs a condition on constants")
    if not cond:
        raise CompilationError(f"tl.static_assert fails. {msg}")
