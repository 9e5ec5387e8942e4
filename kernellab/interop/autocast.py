"""Autocast works below the level at which a mode sees a call, and a replay runs without it."""

from typing import Any

import torch

from kernellab.interop.forms import argument
from kernellab.ops.attention.problem import SDPA

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_FLOAT32_ON_CUDA = ("cumsum", "cumprod")


def autocast(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """The arguments as torch's kernel would get them. For `cat`, autocast only promotes, as `cat` does."""
    if name == SDPA:
        return tuple(map(_lowered, args)), {key: _lowered(value) for key, value in kwargs.items()}
    if name in _FLOAT32_ON_CUDA and kwargs.get("dtype") is None and kwargs.get("out") is None:
        on_cuda = _autocast_device(argument(args, kwargs, 0, "input")) == "cuda"
        return args, (kwargs | {"dtype": torch.float32} if on_cuda else kwargs)
    return args, kwargs


def _autocast_device(value: Any) -> str | None:
    if not isinstance(value, torch.Tensor):
        return None
    device = "cuda" if value.is_cuda else "cpu" if value.is_cpu else None
    if device and torch.is_autocast_enabled(device) and value.is_floating_point():
        return None if value.dtype == torch.float64 else device
    return None


def _lowered(value: Any) -> Any:
    device = _autocast_device(value)
    return value.to(torch.get_autocast_dtype(device)) if device else value
