"""The private torch functions that tell who is watching a call, and which stream it is on."""

from collections.abc import Callable

import torch
from torch.autograd import forward_ad

_is_compiling = torch.compiler.is_compiling
_dispatch_modes = torch._C._len_torch_dispatch_stack
_jit_trace = torch._C._get_tracing_state
_func_transforms = torch._C._are_functorch_transforms_active

current_stream: Callable[[int], int] = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda device: torch.cuda.current_stream(device).cuda_stream
)
current_device: Callable[[], int] = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)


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
