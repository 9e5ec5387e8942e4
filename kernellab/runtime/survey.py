"""Reading a list of tensors as fast as possible: their addresses, and a fingerprint of their layouts.

Equal fingerprints mean equal layouts, so a fingerprint can find a cached plan. Nothing is validated here:
that happens once, when the plan is made.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from kernellab.runtime.compat.torch_state import has_override
from kernellab.runtime.layout import ALIGNMENT
from kernellab.runtime.loading import undisturbed

Survey = tuple[Hashable, Any, bool]
"""The fingerprint, the addresses (a list or an int64 array), and whether a tensor may require a gradient."""

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

_BEYOND_ANY_OFFSET = 1 << 42


def survey(tensors: tuple[Any, ...]) -> Survey | None:
    """None unless all are plain tensors that have strides and an address."""
    if not tensors or type(tensors[0]) not in PLAIN_TYPES:
        return None
    return _compiled_survey()(tensors) or survey_in_python(tensors)


def survey_in_python(tensors: Sequence[Any]) -> Survey | None:
    fingerprint: list[Hashable] = []
    addresses = []
    tracked = False
    try:
        for tensor in tensors:
            if type(tensor) not in PLAIN_TYPES:
                return None
            address = tensor.data_ptr()
            addresses.append(address)
            fingerprint += fingerprint_of(tensor, address)
            tracked = tracked or tensor.requires_grad
    except RuntimeError:
        return None
    return tuple(fingerprint), addresses, tracked


def fingerprint_of(tensor: torch.Tensor, address: int) -> tuple[Hashable, ...]:
    """Of one tensor. Unlike `survey` it does not load Numba, which a call on a GPU may never need."""
    # A storage that was freed leaves only the offset as an address.
    has_memory = address > _BEYOND_ANY_OFFSET or address != tensor.storage_offset() * tensor.itemsize
    return (
        type(tensor),
        tensor.shape,
        tensor.stride(),
        tensor.dtype,
        tensor.device,
        tensor.is_conj(),
        tensor.is_neg(),
        address % ALIGNMENT if has_memory else -1,
    )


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
        from kernellab.runtime.compat.tensor_fields import make_survey

        return make_survey() or survey_in_python
