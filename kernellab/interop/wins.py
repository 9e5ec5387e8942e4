"""Which calls we win, judged from layouts and sizes. Each judge gives why a call stays with torch, or "".

A judge runs before every call, so it turns small ones away first. The bounds lie well past where the measured
times cross: a call that we take must also pay for its plan, and a missed win costs little.
"""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kernellab.ops.attention.problem import SDPA

SMALL = "so small that the price of a call from Python decides"
NO_TENSOR_CORES = "on a card older than sm_80, such as a T4, kernellab's attention uses no tensor cores"
_AT_THE_FLOOR = "torch already runs this layout at about the speed of memory"
_DENSE_ATTENTION = "on dense tensors, torch's fused attention is faster at many sizes"

# Each pair is for the CPU and for a GPU, and is indexed by `is_cuda`.
_CAT_BYTES = 2 << 20, 32 << 20
_HUGE_PAGES_BYTES = 32 << 20
_MANY_INPUTS = 256
_TRIANGLE_ELEMENTS = 1 << 20, 1 << 25
_SCAN_ELEMENTS = 1 << 18, 1 << 24
_SHORT_RUN_BYTES = 16
_SHORT_LINE = 32
# On a GPU, torch gives one thread to a line that runs down a column, and one block to a row.
_LONG_COLUMN, _LONG_ROW = 512, 1 << 16


def _cat(tensors: Sequence[Tensor], dim: int = 0, *, out: Any = None) -> str:
    size = 0
    for tensor in tensors:
        size += tensor.nbytes
    if size < _CAT_BYTES[0]:
        return SMALL
    largest = max(tensors, key=Tensor.numel)
    if size < _CAT_BYTES[largest.is_cuda]:
        return SMALL
    if len(tensors) >= _MANY_INPUTS:
        return "with so many inputs, planning a new layout can cost more than it saves"
    if size >= _HUGE_PAGES_BYTES and not largest.is_cuda and out is None and sys.platform == "linux":
        return ""
    if largest.dim() == 4 and all(one.is_contiguous(memory_format=torch.channels_last) for one in tensors):
        return _AT_THE_FLOOR
    if math.prod(largest.shape[dim:]) * largest.itemsize <= _SHORT_RUN_BYTES:
        return ""
    # Torch's GPU kernel loses its vectors to any strides. On the CPU it is slow only if rows are not dense.
    slow = (one for one in tensors if (not one.is_contiguous() if one.is_cuda else one.stride()[-1] > 1))
    return "" if 3 * sum(one.nbytes for one in slow) >= size else _AT_THE_FLOOR


def _triangle(input: Tensor, diagonal: int = 0, *, out: Any = None) -> str:
    return SMALL if input.numel() < _TRIANGLE_ELEMENTS[input.is_cuda] else ""


def _triangle_in_place(input: Tensor, diagonal: int = 0) -> str:
    return _triangle(input) or ("" if input.is_cuda else _AT_THE_FLOOR)


def _scan(name: str, input: Tensor, dim: int, *, dtype: Any = None, out: Any = None) -> str:
    elements = input.numel()
    if elements < _LONG_COLUMN:
        return SMALL
    length = input.shape[dim]
    if not input.is_cuda:
        if elements * (8 if name == "logcumsumexp" else 1) < _SCAN_ELEMENTS[0]:
            return SMALL
        if dim % input.dim() < input.dim() - 1:
            return ""
        if length < _SHORT_LINE:
            return "its rows are too short for our vectors"
        return "" if input.is_floating_point() or length == elements else _AT_THE_FLOOR
    if length == elements and name not in ("cummax", "cummin"):
        return "torch scans a single line in one pass too"
    is_row = dim % input.dim() == input.dim() - 1
    if length >= (_LONG_ROW if is_row else _LONG_COLUMN):
        return ""
    return SMALL if elements < _SCAN_ELEMENTS[1] else "" if is_row else _AT_THE_FLOOR


def _attention(query: Tensor, *arguments: Any, **options: Any) -> str:
    if lacks_tensor_cores(query):
        return NO_TENSOR_CORES
    if not query.is_nested:
        return _DENSE_ATTENTION
    if query.layout == torch.jagged or not query.is_cuda:
        return ""
    return "on a GPU, torch reads strided nested tensors in less time"


def lacks_tensor_cores(tensor: Tensor) -> bool:
    return tensor.is_cuda and _capability(tensor.get_device()) < (8, 0)


_capability = functools.cache(torch.cuda.get_device_capability)

JUDGES: dict[str, Callable[..., str]] = {
    "cat": _cat,
    SDPA: _attention,
    **dict.fromkeys(("triu", "tril"), _triangle),
    **dict.fromkeys(("triu_", "tril_"), _triangle_in_place),
    **{
        name: functools.partial(_scan, name)
        for name in ("cumsum", "cumprod", "logcumsumexp", "cummax", "cummin")
    },
}
