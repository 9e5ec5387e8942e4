"""A batch of matrices as the general kernels take it: raw sizes and strides."""

import operator
from typing import Any, NamedTuple

import torch

from kernellab.ops.triangular.plan import WITHOUT_ZEROS, InPlace
from kernellab.runtime.layout import Layout
from kernellab.runtime.overlap import may_overlap_itself

RANK = 5


class Matrices(NamedTuple):
    elements: Any
    side: Any
    """1 keeps what lies right of the diagonal, and -1 what lies left of it."""
    diagonal: Any
    sizes: tuple[Any, ...]
    """Three dims of the batch, then rows and columns."""
    strides: tuple[Any, ...]


def matrices_of(
    input: torch.Tensor, triangle: tuple[int, bool], most_elements: int
) -> tuple[int, ...] | None:
    """The fields of `Matrices` in a flat tuple. None for a large call, and for one that may be wrong."""
    shape, strides, elements, (diagonal, upper) = input.shape, input.stride(), input.numel(), triangle
    missing = RANK - len(shape)
    if not (0 <= missing <= RANK - 2 and 0 < elements <= most_elements) or input.dtype in WITHOUT_ZEROS:
        return None
    if not input.is_contiguous():
        if sum(map(operator.mul, shape, strides)) >= 2**31:
            return None
        if type(triangle) is InPlace and may_overlap_itself(
            Layout(shape, strides, input.dtype, input.device)
        ):
            return None
    elif max(strides) >= 2**31:
        return None
    if not -(2**30) < diagonal < 2**30:
        return None
    return elements, 1 if upper else -1, diagonal, *(1,) * missing, *shape, *(0,) * missing, *strides
