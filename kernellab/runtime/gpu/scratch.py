"""Zeroed memory for one launch."""

import ctypes
import functools
from collections.abc import Callable

import torch

from kernellab.runtime.compat.torch_state import allocator, current_stream
from kernellab.runtime.gpu import driver


def zeroed_words(count: int, device: torch.device) -> Callable[[], torch.Tensor]:
    """A quick `torch.zeros` of int64. Each call has memory of its own, so streams and graphs share none."""
    if device.type != "cuda":
        return functools.partial(torch.zeros, count, dtype=torch.int64, device=device)
    allocate, clear = allocator((count,), (1,), torch.int64, device), driver.library().cuMemsetD32Async

    def zeroed() -> torch.Tensor:
        words = allocate()
        if clear(words.data_ptr(), 0, 2 * count, current_stream(device.index)):
            driver.ensure_context(device.index)
            driver.check(clear(words.data_ptr(), 0, 2 * count, current_stream(device.index)))
        return words

    return zeroed


def clear(address: int, count: int, device: torch.device) -> None:
    """Zero so many bytes, on the current stream of a GPU."""
    if device.type != "cuda":
        ctypes.memset(address, 0, count)
        return
    driver.ensure_context(device.index)
    driver.check(driver.library().cuMemsetD8Async(address, 0, count, current_stream(device.index)))
