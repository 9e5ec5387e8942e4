"""The general Triton kernel of `triu` and `tril`: any strides, and no plan."""

import functools
from typing import Any

import torch

from kernellab.ops.triangular.matrices import RANK, Matrices, matrices_of
from kernellab.ops.triangular.plan import InPlace
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.compat.torch_state import quick_empty
from kernellab.runtime.gpu.launch import unbound
from kernellab.runtime.gpu.variant import Variant
from kernellab.runtime.layout import dense_strides
from kernellab.runtime.survey import Survey

_BLOCK = 512
_MOST_ELEMENTS = 1 << 25
"""Past this, a tuned kernel saves more time than its plan takes."""


@triton.jit
def mask_matrices(
    source: tl.tensor, target: tl.tensor, matrices: tl.tuple, BLOCK: tl.constexpr, IN_PLACE: tl.constexpr
) -> None:
    """A masked copy, one element a lane.

        out[..., r, c] = in[..., r, c] if side * (c - r - diagonal) >= 0 else 0

    The grid has one axis, and each lane works out its own coordinates, as in PyTorch's pull request 21067.
    """
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < matrices.elements
    rest, offset = index, index * 0
    for dim in tl.static_range(len(matrices.sizes) - 1, -1, -1):
        if matrices.sizes[dim] > 1:
            offset += rest % matrices.sizes[dim] * matrices.strides[dim]
            rest //= matrices.sizes[dim]
    _, _, _, rows, columns = matrices.sizes
    row, column = index // columns % rows, index % columns
    kept = matrices.side * (column - row - matrices.diagonal) >= 0
    if IN_PLACE:
        tl.store(source + offset, 0, mask=inside & ~kept)
    else:
        tl.store(target + index, tl.load(source + offset, mask=inside & kept, other=0), mask=inside)


@functools.cache
def variant(itemsize: int, in_place: bool) -> Variant:
    """Elements move as integers of their size, so NaN and infinity need no care."""
    pointer = f"*i{8 * itemsize}"
    matrices = Matrices("i32", "i32", "i32", ("i32",) * RANK, ("i32",) * RANK)
    kinds: dict[str, Any] = {"source": pointer, "target": pointer, "matrices": matrices}
    return Variant(mask_matrices, kinds, {"BLOCK": _BLOCK, "IN_PLACE": in_place}, stages=1)


def run(tensors: tuple[torch.Tensor], triangle: tuple[int, bool], found: Survey) -> Any:
    (input,), (source,), in_place = tensors, found[1], type(triangle) is InPlace
    fields = matrices_of(input, triangle, _MOST_ELEMENTS)
    if fields is None or input.itemsize > 8:
        return None
    device, shape = input.device, tuple(input.shape)
    result = input if in_place else quick_empty(device)(shape, dense_strides(shape), input.dtype)
    launch = unbound(variant(input.itemsize, in_place), device)
    launch((-(-fields[0] // _BLOCK), 1, 1), (source, result.data_ptr(), *fields))
    return () if in_place else result
