"""Reading a list of tensors as fast as possible: their addresses, and a fingerprint of their layouts.

Equal fingerprints mean equal layouts, so a fingerprint can find a cached plan. Nothing is validated here:
that happens once, when the plan is made.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from kernellab.runtime.compat.torch_state import current_device, has_override, is_zero_tensor
from kernellab.runtime.layout import ALIGNMENT, Layout
from kernellab.runtime.loading import undisturbed

Survey = tuple[Any, Any, bool]
"""The fingerprint, the addresses (a list or an int64 array), and whether a tensor may require a gradient."""

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

_BEYOND_ANY_OFFSET = 1 << 42
_IS_CUDA = not torch.version.hip
_QUANTIZED = {torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4}


def survey(tensors: tuple[Any, ...]) -> Survey | None:
    """None unless all are plain tensors that have strides and an address."""
    if not tensors or type(tensors[0]) not in PLAIN_TYPES:
        return None
    return _compiled_survey()(tensors) or survey_in_python(tensors)


def survey_in_python(tensors: Sequence[Any]) -> Survey | None:
    """Its fingerprint holds the fields of each `Layout`. It does not load Numba, which a GPU may not need."""
    layouts, addresses, tracked = [], [], False
    for tensor in tensors:
        if type(tensor) not in PLAIN_TYPES:
            return None
        try:
            address, shape, strides = tensor.data_ptr(), tensor.shape, tensor.stride()
        except RuntimeError:
            return None
        has_memory = address > _BEYOND_ANY_OFFSET or address != _offset_bytes(tensor)
        misalignment = address % ALIGNMENT if has_memory else -1
        layouts.append(
            (shape, strides, tensor.dtype, tensor.device, tensor.is_conj(), tensor.is_neg(), misalignment)
        )
        addresses.append(address)
        tracked = tracked or tensor.requires_grad
    return tuple(layouts), addresses, tracked


def are_ordinary(tensors: Sequence[torch.Tensor], found: Survey) -> bool:
    """Whether surveyed tensors hold their values plainly, in the memory of one device, which is current."""
    first, fingerprint = tensors[0], found[0]
    if not (first.is_cpu or (first.is_cuda and _IS_CUDA and first.get_device() == current_device())):
        return False
    if isinstance(fingerprint, bytes):
        # The compiled survey has found that all have memory, and are of the first one's kind.
        return not (first.is_conj() or first.is_neg() or first.is_quantized or first.is_nested)
    if isinstance(fingerprint[0], bytes):  # Several dtypes.
        return False
    for shape, _, dtype, device, conjugated, negated, misalignment in fingerprint:
        if conjugated or negated or dtype in _QUANTIZED or device != fingerprint[0][3]:
            return False
        if misalignment < 0 and 0 not in shape:
            return False
    return True


def plain_cpu_address(tensor: Any) -> int:
    """0 unless the tensor is ordinary, on the CPU and without a gradient. Quicker than a survey."""
    if type(tensor) not in PLAIN_TYPES or not tensor.is_cpu or tensor.requires_grad:
        return 0
    if tensor.is_conj() or tensor.is_neg() or tensor.is_nested or tensor.is_quantized:
        return 0
    try:
        address: int = tensor.data_ptr()
    except RuntimeError:
        return 0
    return address if address > _BEYOND_ANY_OFFSET or address != _offset_bytes(tensor) else 0


def _offset_bytes(tensor: torch.Tensor) -> int:
    """All that is left of an address once the storage has been freed."""
    return int(tensor.storage_offset()) * tensor.itemsize


def with_memory(tensor: Any) -> Any:
    """Real zeros in place of autograd's stand-in for them, which has no memory."""
    return tensor.clone() if type(tensor) is torch.Tensor and is_zero_tensor(tensor) else tensor


def fits_its_storage(tensor: torch.Tensor) -> bool:
    """False if its storage has been shrunk or freed. A tensor that has no storage is refused elsewhere."""
    try:
        held, count = tensor.untyped_storage().nbytes(), tensor.numel()
        span = count * tensor.itemsize if tensor.is_contiguous() else Layout.of(tensor).span
    except RuntimeError:
        return True
    return not count or tensor.storage_offset() * tensor.itemsize + span <= held or is_zero_tensor(tensor)


def overriders(operands: Sequence[Any]) -> list[Any]:
    """The tensor subclasses that get the first say in a call, through `__torch_function__`."""
    return [
        operand
        for operand in operands
        if type(operand) not in PLAIN_TYPES
        and isinstance(operand, torch.Tensor)
        and type(operand).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and has_override(operand)
    ]


@functools.cache
def _compiled_survey() -> Callable[[tuple[Any, ...]], Survey | None]:
    with undisturbed():
        try:
            from kernellab.runtime.compat.tensor_fields import make_survey
        except (ImportError, RuntimeError):  # A call on a GPU can do without Numba.
            return survey_in_python
        return make_survey() or survey_in_python
