"""The general CPU kernel of `triu` and `tril`: any strides, no plan, and one function for all dtypes."""

import struct
from typing import Any

import numpy as np
import torch

from kernellab.ops.copy.cpu.kernels import copy_strided
from kernellab.ops.triangular.cpu.kernels import zero_run
from kernellab.ops.triangular.matrices import Matrices, matrices_of
from kernellab.ops.triangular.plan import InPlace
from kernellab.runtime.compat.torch_state import quick_empty
from kernellab.runtime.cpu.jit import c_function, helper
from kernellab.runtime.cpu.memory import pointer
from kernellab.runtime.cpu.threads import spread
from kernellab.runtime.layout import dense_strides
from kernellab.runtime.survey import Survey

_MOST_ELEMENTS = 1 << 20
"""Past this, a tuned kernel saves more time than its plan takes."""
_ELEMENTS_PER_THREAD = 1 << 15


def mask_matrices(table: int, _: int, target: int, start: int, stop: int) -> None:
    """Rows `start` to `stop` of the batch. A row is a run that is kept, and a run of zeros at one end.

    out[..., r, c] = in[..., r, c] if side * (c - r - diagonal) >= 0 else 0. Without a target it is in place.
    """
    source, itemsize, matrices = _read(table)
    _, outer, inner, rows, columns = matrices.sizes
    batch_stride, outer_stride, inner_stride, row_stride, column_stride = matrices.strides
    step = column_stride * itemsize
    for matrix in range(start // rows, (stop + rows - 1) // rows):
        corner = matrix // inner // outer * batch_stride + matrix // inner % outer * outer_stride
        corner += matrix % inner * inner_stride
        for row in range(max(start - matrix * rows, 0), min(stop - matrix * rows, rows)):
            edge = min(max(row + matrices.diagonal + (matrices.side < 0), 0), columns)
            kept_at, kept, zeros_at = (edge, columns - edge, 0) if matrices.side > 0 else (0, edge, edge)
            line = source + (corner + row * row_stride) * itemsize
            if target:
                copy = target + (matrix * rows + row) * columns * itemsize
                count, size = (1, kept * itemsize) if column_stride == 1 else (kept, itemsize)
                copy_strided(copy + kept_at * itemsize, itemsize, line + kept_at * step, step, count, size)
                zero_run(copy + zeros_at * itemsize, (columns - kept) * itemsize)
            elif column_stride == 1:
                zero_run(line + zeros_at * itemsize, (columns - kept) * itemsize)
            else:
                for column in range(zeros_at, zeros_at + columns - kept):
                    zero_run(line + column * step, itemsize)


@helper
def _read(table: int) -> tuple[int, int, Matrices]:
    """What `run` packs."""
    at = pointer(table, np.int64)
    sizes, strides = (at[5], at[6], at[7], at[8], at[9]), (at[10], at[11], at[12], at[13], at[14])
    return at[0], at[1], Matrices(at[2], at[3], at[4], sizes, strides)


_KERNEL = c_function(mask_matrices)
_pack = struct.Struct("15q").pack
_empty = quick_empty(torch.device("cpu"))


def run(tensors: tuple[torch.Tensor], triangle: tuple[int, bool], found: Survey) -> Any:
    (input,), (source,), in_place = tensors, found[1], type(triangle) is InPlace
    fields = matrices_of(input, triangle, _MOST_ELEMENTS)
    if fields is None:
        return None
    shape, elements = tuple(input.shape), fields[0]
    result = None if in_place else _empty(shape, dense_strides(shape), input.dtype)
    table, target = _pack(source, input.itemsize, *fields), 0 if result is None else result.data_ptr()
    spread(_KERNEL, table, table, target, elements // shape[-1], elements // _ELEMENTS_PER_THREAD)
    return () if in_place else result
