"""Running a launch's programs, in place of `gpu.interpreter` and `gpu.watching`."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from kernellab.runtime.executor import dtypes, program
from kernellab.runtime.executor.bounds import Bounds, Unwatched
from kernellab.runtime.executor.errors import UnsupportedError
from kernellab.runtime.executor.tensors import constant, constexpr, tensor, unwrapped
from kernellab.runtime.gpu.launches import Launch, Receiver, Tune, Watcher, first_config
from kernellab.runtime.tuples import map_leaves

_OPTIONS = (
    "num_warps",
    "num_stages",
    "num_ctas",
    "maxnreg",
    "enable_fp_fusion",
    "debug",
    "sanitize_overflow",
)

_receiving: ContextVar[Receiver | None] = ContextVar("kernellab.executor.receiving", default=None)
tuning: ContextVar[Tune | None] = ContextVar("kernellab.executor.tuning", default=None)


@contextmanager
def catching(receive: Receiver, tune: Tune = first_config) -> Iterator[None]:
    """This thread's launches go to `receive`, and do not run."""
    with ExitStack() as undo:
        undo.callback(_receiving.reset, _receiving.set(receive))
        undo.callback(tuning.reset, tuning.set(tune))
        yield


@contextmanager
def watched(launch: Launch, watcher: Watcher) -> Iterator[Callable[[], None]]:
    """Gives a function that runs the selected program, in this context or a copy, one thread at a time."""
    kernel = launch.kernel
    if strange := [name for name in launch.arguments if name not in (*kernel.arg_names, *_OPTIONS)]:
        raise TypeError(f"{kernel.__name__} has no argument {strange[0]}")
    arguments = {
        name: _received(kernel, name, launch) for name in kernel.arg_names if name in launch.arguments
    }
    token = program.running.set(program.Program(launch.grid, watcher))
    try:
        # Masked lanes compute with garbage, and on a GPU nothing warns of that either.
        with np.errstate(all="ignore"):
            yield functools.partial(kernel.body, **arguments)
    finally:
        program.running.reset(token)


def select_program(place: tuple[int, ...]) -> None:
    program.current().place = place


def start(launch: Launch) -> None:
    if receive := _receiving.get():
        return receive(launch)
    with watched(launch, Unwatched() if launch.variant else Bounds(launch)) as run_program:
        for place in itertools.product(*map(range, launch.grid[::-1])):
            select_program(place[::-1])
            run_program()
    return None


def interpret(kernel: Any, grid: tuple[int, ...], arguments: Mapping[str, Any], variant: Any = None) -> None:
    start(Launch(kernel, grid, arguments, variant))


def typed(value: Any, kind: Any) -> Any:
    """An argument of one of the package's own kernels, whose types are spelled out."""
    if isinstance(kind, tuple):
        return map_leaves(typed, value, kind)
    return constant(value, dtypes.from_signature(kind))


def _received(kernel: Any, name: str, launch: Launch) -> Any:
    """An argument as the kernel sees it."""
    value, annotation = launch.arguments[name], kernel.fn.__annotations__.get(name)
    if launch.variant or annotation is constexpr or str(annotation).endswith("constexpr"):
        if isinstance(value, torch.Tensor):
            raise TypeError(f"{name} is a tl.constexpr, and cannot be a tensor")
        return map_leaves(unwrapped, value)
    if isinstance(annotation, dtypes.dtype) and isinstance(value, int | float):
        return constant(value, annotation)
    return map_leaves(functools.partial(_specialised, name, name in kernel.general), value)


def _specialised(name: str, is_general: bool, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        if value.device.type != "cpu":
            raise UnsupportedError(f"A launch on {value.device}, where {name} is,")
        if value.is_complex():
            raise TypeError(f"a kernel takes no complex tensor, and {name} is one: use torch.view_as_real")
        element = dtypes.BY_NAME.get(str(value.dtype).removeprefix("torch.").replace("bool", "int1"))
        if element is None:
            raise UnsupportedError(f"A tensor of {value.dtype}")
        return constant(value.data_ptr(), dtypes.pointer_type(element))
    if isinstance(value, bool | float):
        return constant(value, dtypes.int1 if isinstance(value, bool) else dtypes.float32)
    if isinstance(value, int) and (value != 1 or is_general):
        element = dtypes.of_number(value)
        return constant(value, dtypes.int64 if element is dtypes.uint32 else element)
    if value is None or isinstance(value, int | str | constexpr | tensor) or hasattr(value, "fn"):
        return unwrapped(value)
    raise TypeError(
        f"a kernel takes tensors, numbers and tuples of them, but {name} is a {type(value).__name__}"
    )
