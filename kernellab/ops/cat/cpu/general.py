"""The general CPU kernel of `cat`: any strides, no plan, and one compiled function for every dtype."""

import math
import struct
from typing import Any

import numpy as np
import torch

from kernellab.ops.cat.table import RANK, Copy, copy_at, table_of
from kernellab.ops.copy.cpu.kernels import copy_strided
from kernellab.runtime.compat.torch_state import quick_empty
from kernellab.runtime.cpu.jit import c_function, helper
from kernellab.runtime.cpu.memory import pointer
from kernellab.runtime.cpu.threads import spread
from kernellab.runtime.pages import WORTH_ASKING, ask_for_huge_pages
from kernellab.runtime.survey import Survey

_SHARES = 64
"""Threads divide this many shares of the work among them."""
_RUN_COST, _COST_PER_THREAD = 16, 96 << 10
_MOST_COST, _COST_PER_INPUT = 8 << 20, 256 << 10
"""A cost is the bytes that a plain copy writes in the same time. Past the most, a plan pays for itself."""


def concatenate(table: int, count: int, result: int, start: int, stop: int) -> None:
    """Each input's strided copy as nested loops, one for each coordinate c:

    result[offset + sum(c * target_stride)] = input[sum(c * source_stride)]
    """
    for index in range(pointer(count, np.int64)[0]):
        copy = copy_at(table, index)
        if not copy.words:
            continue
        run, rows, d2, d3, d4, d5 = copy.dims
        shared = _dim_to_share(copy)
        columns, lines = _share(copy, 0, shared, start, stop), _share(copy, 1, shared, start, stop)
        source = copy.source + columns[0] * run.source_stride + lines[0] * rows.source_stride
        target = result + copy.offset + columns[0] * run.target_stride + lines[0] * rows.target_stride
        run_bytes = (columns[1] - columns[0]) * run.source_stride
        for c5 in range(*_share(copy, 5, shared, start, stop)):
            for c4 in range(*_share(copy, 4, shared, start, stop)):
                for c3 in range(*_share(copy, 3, shared, start, stop)):
                    source_at = c5 * d5.source_stride + c4 * d4.source_stride + c3 * d3.source_stride
                    target_at = c5 * d5.target_stride + c4 * d4.target_stride + c3 * d3.target_stride
                    for c2 in range(*_share(copy, 2, shared, start, stop)):
                        copy_strided(
                            target + target_at + c2 * d2.target_stride,
                            rows.target_stride,
                            source + source_at + c2 * d2.source_stride,
                            rows.source_stride,
                            lines[1] - lines[0],
                            run_bytes,
                        )


@helper
def _dim_to_share(copy: Copy) -> int:
    """The outermost that has enough for every thread, or else the longest."""
    chosen = 0
    for dim in range(1, RANK):
        if copy.dims[dim].size >= min(copy.dims[chosen].size, _SHARES):
            chosen = dim
    return chosen


@helper
def _share(copy: Copy, dim: int, shared: int, start: int, stop: int) -> tuple[int, int]:
    size = copy.dims[dim].size
    return (size * start // _SHARES, size * stop // _SHARES) if dim == shared else (0, size)


_KERNEL = c_function(concatenate)
_in_memory = struct.Struct("q").pack
_empty = quick_empty(torch.device("cpu"))


def run(tensors: tuple[torch.Tensor, ...], join: tuple[int, Any], found: Survey) -> Any:
    (dim, wanted), dtype = join, tensors[0].dtype
    table = table_of(tensors, dim, found) if wanted in (None, dtype) else None
    if table is None:
        return None
    written = math.prod(table.shape) * dtype.itemsize
    cost = written + table.runs * _RUN_COST
    if cost > _MOST_COST + len(tensors) * _COST_PER_INPUT:
        return None
    result = _empty(table.shape, table.strides, dtype)
    target = result.data_ptr()
    if written >= WORTH_ASKING:
        ask_for_huge_pages(target, written)
    spread(_KERNEL, table.rows, _in_memory(len(tensors)), target, _SHARES, cost // _COST_PER_THREAD)
    return result
