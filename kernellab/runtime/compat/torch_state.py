"""The private torch functions on the path of a call: who is watching it, its stream, and allocation."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from kernellab.runtime.compat import private


def _in_dual_level() -> bool:
    """The public way to ask, which takes an exception's time."""
    try:
        forward_ad.make_dual(torch.zeros(()), torch.zeros(()))
    except RuntimeError:
        return False
    return True


class _ProbedLevel:
    @property
    def _current_level(self) -> int:
        return 0 if _in_dual_level() else -1


_is_compiling = torch.compiler.is_dynamo_compiling
_jit_trace = private("torch._C:_is_tracing") or getattr(torch.jit, "is_tracing", bool)
# Not knowing, take every call for traced: an operator is slower than a direct launch, but never wrong.
_dispatch_modes = private("torch._C:_len_torch_dispatch_stack") or (lambda: 1)
_is_included = private("torch._C:_dispatch_tls_is_dispatch_key_included")
_PRE_DISPATCH = private("torch._C:DispatchKey.PreDispatch")
# Modes that trace before dispatch have a stack of their own.
_pre_dispatch_modes = (
    functools.partial(_is_included, _PRE_DISPATCH) if _is_included and _PRE_DISPATCH else lambda: 1
)
# Not knowing, a transform's tensors are refused for having no memory.
_func_transforms = private("torch._C:_are_functorch_transforms_active") or bool
_dual: Any = forward_ad if hasattr(forward_ad, "_current_level") else _ProbedLevel()
_forward_mode_is_on = private("torch._C:_is_fwd_grad_enabled") or (lambda: True)
_set_forward_mode = private("torch.autograd.forward_ad:_set_fwd_grad_enabled", "Forward-mode differentiation")
_no_override = private("torch._C:_disabled_torch_function_impl")
_overrides_are_on = private("torch._C:_is_torch_function_enabled")

current_stream: Callable[[int], int] = private("torch._C:_cuda_getCurrentRawStream") or (
    lambda device: torch.cuda.current_stream(device).cuda_stream
)
current_device: Callable[[], int] = private("torch._C:_cuda_getDevice") or torch.cuda.current_device

is_batched_gradient: Callable[[torch.Tensor], bool] = private(
    "torch._C._functorch:is_legacy_batchedtensor"
) or (lambda tensor: False)
"""Whether autograd's `vectorize=True` made this tensor. It has no memory, and only operators can take it."""

is_zero_tensor: Callable[[torch.Tensor], bool] = private("torch:Tensor._is_zerotensor") or (
    lambda tensor: False
)
"""Whether this is autograd's stand-in for a gradient of zeros, which has sizes but no memory."""

negative_view = private("torch:_neg_view", "A workload with a lazily negated tensor")
"""No public call sets the negative bit on any layout."""

fused_attention_choice = private("torch:_fused_sdp_choice")
register_with_torchscript = private("torch.jit._builtins:_register_builtin")


def is_plain_call() -> bool:
    """Neither `is_traced` nor `in_transform`, in one call."""
    return not (
        _is_compiling()
        or _dispatch_modes()
        or _pre_dispatch_modes()
        or _jit_trace()
        or _func_transforms()
        or _dual._current_level >= 0
    )


def is_traced() -> bool:
    """Whether something records torch operations, and so would miss a kernel that is launched directly."""
    return bool(_is_compiling() or _dispatch_modes() or _pre_dispatch_modes() or _jit_trace())


def in_transform() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return _func_transforms() or _dual._current_level >= 0


def has_override(tensor: torch.Tensor) -> bool:
    """Whether a subclass's `__torch_function__` should see this call, and has not already passed it on."""
    if not _overrides_are_on:
        return torch.overrides.has_torch_function((tensor,))
    return type(tensor).__torch_function__ is not _no_override and _overrides_are_on()


@functools.cache
def quick_empty(
    device: torch.device,
) -> Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]:
    """`torch.empty_strided`, of a shape, strides and a dtype. A CUDA device must be current at each call."""
    # What code from torch.compile calls: it skips the dispatcher, which is 40% of the time of torch.empty.
    return private(f"torch._C._dynamo.guards:_empty_strided_{device.type}") or (
        lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device=device)
    )


def allocator(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Callable[[], torch.Tensor]:
    """A quick way to make such a tensor again and again."""
    return functools.partial(quick_empty(device), shape, strides, dtype)


def torch_symbol(name: str) -> int:
    """The address of a C function as torch's own calls would find it, or 0.

    The process's global symbols come first, as they do for the linker: a preloaded OpenMP replaces torch's.
    """
    for library in (None, torch._C.__file__):
        with contextlib.suppress(AttributeError, OSError, TypeError):
            return ctypes.cast(getattr(ctypes.CDLL(library), name), ctypes.c_void_p).value or 0
    return 0


def check_no_forward_gradients(operation: str) -> None:
    """For a `torch.library` operator. It has no forward derivative, which torch would take for zero."""
    if _dual._current_level >= 0 and _forward_mode_is_on():
        raise NotImplementedError(
            f"{operation}(): forward-mode gradients cannot pass through a graph traced without them; "
            "trace or compile the function together with its jvp"
        )


@contextlib.contextmanager
def followed_by_outer_jvp(saved: Sequence[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    """For a Function's `jvp`. Torch turns forward mode off there, so an outer `jvp` would see constants.

    Gives the saved tensors without their tangents at the Function's own level.
    """
    with _set_forward_mode(True):
        yield [forward_ad.unpack_dual(tensor, level=0).primal for tensor in saved]
