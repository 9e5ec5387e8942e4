"""The private torch functions on the path of a call: who is watching it, its stream, and allocation."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Iterator, Sequence

import torch
from torch.autograd import forward_ad

_is_compiling = torch.compiler.is_dynamo_compiling
_dispatch_modes = torch._C._len_torch_dispatch_stack
_jit_trace = getattr(torch._C, "_get_tracing_state", lambda: None)  # It may leave with `torch.jit.trace`.
_func_transforms = torch._C._are_functorch_transforms_active

current_stream: Callable[[int], int] = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda device: torch.cuda.current_stream(device).cuda_stream
)
current_device: Callable[[], int] = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)

forked = False
"""Whether this process is a fork. It lacks the threads of torch's pool, and OpenMP would wait for them."""


def _note_fork() -> None:
    global forked
    forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def is_plain_call() -> bool:
    """Neither `is_traced` nor `in_transform`, in one call."""
    return not (
        _is_compiling()
        or _dispatch_modes()
        or _jit_trace()
        or _func_transforms()
        or forward_ad._current_level >= 0
    )


def is_traced() -> bool:
    """Whether something records torch operations, and so would miss a kernel that is launched directly."""
    return bool(_is_compiling() or _dispatch_modes() or _jit_trace())


def in_transform() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return _func_transforms() or forward_ad._current_level >= 0


def has_override(tensor: torch.Tensor) -> bool:
    """Whether a subclass's `__torch_function__` should see this call, and has not already passed it on."""
    disabled = type(tensor).__torch_function__ is torch._C._disabled_torch_function_impl
    return not disabled and torch._C._is_torch_function_enabled()


def allocator(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Callable[[], torch.Tensor]:
    """A quick way to make such a tensor again and again. A CUDA device must be current at each call."""
    # What code from torch.compile calls: it skips the dispatcher, which is 40% of the time of torch.empty.
    direct = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}", None)
    if direct is None:
        return functools.partial(torch.empty_strided, shape, strides, dtype=dtype, device=device)
    return functools.partial(direct, shape, strides, dtype)


def torch_symbol(name: str) -> int:
    """The address of a function in the libraries that torch loaded, or 0."""
    try:
        return ctypes.cast(getattr(ctypes.CDLL(torch._C.__file__), name), ctypes.c_void_p).value or 0
    except (AttributeError, OSError):
        return 0


def check_no_forward_gradients(operation: str) -> None:
    """For a `torch.library` operator. It has no forward derivative, which torch would take for zero."""
    if forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled():
        raise NotImplementedError(
            f"{operation}(): forward-mode gradients cannot pass through a graph traced without them; "
            "trace or compile the function together with its jvp"
        )


@contextlib.contextmanager
def followed_by_outer_jvp(saved: Sequence[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    """For a Function's `jvp`. Torch turns forward mode off there, so an outer `jvp` would see constants.

    Gives the saved tensors without their tangents at the Function's own level.
    """
    with forward_ad._set_fwd_grad_enabled(True):
        yield [forward_ad.unpack_dual(tensor, level=0).primal for tensor in saved]


is_batched_gradient: Callable[[torch.Tensor], bool] = torch._C._functorch.is_legacy_batchedtensor
"""Whether autograd's `vectorize=True` made this tensor. It has no memory, and only operators can take it."""
