"""Checks of the arguments that operations have in common. Exception types are torch's."""

import operator
from typing import Any

import torch

_BACKED_DEVICES = ("cpu", "cuda", "meta")


def check_is_tensor(operation: str, name: str, value: object) -> None:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{operation}(): {name} must be a Tensor, but got {type(value).__name__}")


def check_strided(operation: str, name: str, value: Any) -> None:
    """Raise unless `value` is a tensor whose elements a kernel can reach by address and strides."""
    check_is_tensor(operation, name, value)
    if value.is_nested:
        came = "a nested tensor"
    elif value.layout != torch.strided:
        came = f"a {value.layout} tensor"
    elif value.is_quantized:
        came = "a quantized tensor"
    elif value.device.type not in _BACKED_DEVICES or (value.is_cuda and torch.version.hip):
        came = f"a tensor on {'a ROCm device' if value.is_cuda else value.device}"
    elif type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        came = f"a {type(value).__name__}, which defines its own operations"
    elif value.numel() and not value.is_meta and not _has_memory(value):
        came = "a tensor that has no memory of its own"
    else:
        return
    raise NotImplementedError(
        f"{operation}(): {name} must be a dense strided tensor on the CPU or a CUDA device, but got {came}"
    )


def _has_memory(tensor: torch.Tensor) -> bool:
    try:
        return tensor.untyped_storage().data_ptr() != 0
    except RuntimeError:
        return False


def check_same_device(
    operation: str, name: str, device: torch.device, first_name: str, first: torch.device
) -> None:
    if device != first:
        raise RuntimeError(
            f"{operation}(): Expected all tensors to be on the same device, "
            f"but {name} is on {device} and {first_name} is on {first}"
        )


def as_integer(operation: str, name: str, value: Any) -> int:
    if not isinstance(value, bool):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise TypeError(f"{operation}(): {name} must be an int, but got {type(value).__name__}")


def wrap_dim(operation: str, dim: int, rank: int) -> int:
    """`dim` counted from the front. A 0-dim tensor takes 0 and -1, as in torch."""
    rank = max(rank, 1)
    if not -rank <= dim < rank:
        raise IndexError(
            f"{operation}(): Dimension out of range "
            f"(expected dim to be in range of [{-rank}, {rank - 1}], but got {dim})"
        )
    return dim % rank
