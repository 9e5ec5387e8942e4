"""PyTorch pull request 21067: `triu` and `tril` on the GPU for batches of more than 65,535 matrices.

A reconstruction of `triu` in Triton; `tril` differs by one comparison. CPU tensors run in the interpreter,
and meta tensors only report their grid. It differs from the original:

- A program takes a block of elements, where the original has a thread for each.
- It loads every element and then selects, unless told to skip loads, so that the two can be compared.
- With 64-bit indices the element's number has 64 bits too. In the original it was still a 32-bit product.
- It returns a new tensor, and takes real dtypes, without gradients.

Where Triton is not installed, the NumPy executor takes the place of its interpreter.
"""

import functools
import math
from typing import Any

import torch

from kernellab.runtime.arguments import as_integer, check_strided
from kernellab.studies.tracing import report

BLOCK = 512
GRID_LIMITS = (2**31 - 1, 65_535)
"""The most programs that CUDA allows along a grid's first and second axis."""


def before(input: torch.Tensor, diagonal: int = 0) -> torch.Tensor:
    """A reconstruction of `torch.triu` on the GPU before the pull request."""
    diagonal = _checked(input, diagonal)
    *batch, rows, columns = input.shape
    # The kernel has one batch stride. If no single stride fits, this copies.
    matrices = input.reshape(math.prod(batch), rows, columns)
    result = input.new_empty(input.shape)
    grid = (math.ceil(rows * columns / BLOCK), len(matrices))
    _launch("triu_two_axes", grid, result, matrices, diagonal, index_bits(matrices))
    return result


def after(
    input: torch.Tensor, diagonal: int = 0, *, bits: int | None = None, skip_loads: bool = False
) -> torch.Tensor:
    """A reconstruction of `torch.triu` on the GPU after the pull request. `bits=64` forces wide indices."""
    diagonal = _checked(input, diagonal)
    result = input.new_empty(input.shape)
    grid = (math.ceil(input.numel() / BLOCK),)
    _launch("triu_one_axis", grid, result, input, diagonal, _safe_bits(input, bits), skip_loads)
    return result


def index_bits(input: torch.Tensor) -> int:
    """32 if every element's number and every offset fits, as the review asked; otherwise 64."""
    last_offset = sum((size - 1) * stride for size, stride in zip(input.shape, input.stride(), strict=True))
    return 32 if max(input.numel() + BLOCK, last_offset) < 2**31 else 64


def offsets(input: torch.Tensor, bits: int) -> torch.Tensor:
    """Each element's offset as `after` works it out in so many bits, right or wrong. Nothing is read."""
    _checked(input, 0)
    _check_bits(bits)
    if bits == 32 and max(input.numel() + BLOCK, *input.stride()) >= 2**31:
        raise ValueError("offsets(): with bits=32, the element count and each stride must fit 32 bits")
    result = input.new_empty(input.shape, dtype=torch.int64)
    _launch("store_offsets", (math.ceil(input.numel() / BLOCK),), result, input, 0, bits)
    return result


def _checked(input: torch.Tensor, diagonal: Any) -> int:
    """The diagonal, brought within the matrix so that it fits the kernel's integers."""
    check_strided("triu", "input", input)
    if input.ndim < 2:
        raise RuntimeError(f"triu(): input tensor must have at least 2 dimensions, but has {input.ndim}")
    if input.is_complex() or input.is_neg() or (input.requires_grad and torch.is_grad_enabled()):
        raise NotImplementedError(
            "triu(): this study takes no complex dtype, lazy view or gradient; kernellab.triu takes them all"
        )
    return max(-input.size(-2), min(as_integer("triu", "diagonal", diagonal), input.size(-1)))


def _check_bits(bits: int) -> None:
    if bits not in (32, 64):
        raise ValueError(f"triu(): bits must be 32 or 64, but got {bits!r}")


def _safe_bits(input: torch.Tensor, bits: int | None) -> int:
    needed = index_bits(input)
    if bits is None:
        return needed
    _check_bits(bits)
    if bits < needed:
        raise ValueError("triu(): with bits=32 this input's offsets would wrap; offsets() shows that safely")
    return bits


def _launch(
    kernel: str,
    grid: tuple[int, ...],
    result: torch.Tensor,
    input: torch.Tensor,
    diagonal: int,
    bits: int,
    skip_loads: bool = False,
) -> None:
    if not result.numel():
        return
    report(f"{'one axis' if len(grid) == 1 else 'two axes'}, {bits}-bit", range(1), 0, grid, BLOCK)
    if not input.is_cuda:
        _enforce_limits(grid)
    if not input.is_meta:
        _kernels().launch(kernel, grid, result, input, diagonal, bits, skip_loads)


@functools.cache
def _kernels() -> Any:
    from kernellab.studies import pr21067_kernels

    return pr21067_kernels


def _enforce_limits(grid: tuple[int, ...]) -> None:
    for axis, (programs, limit) in enumerate(zip(grid, GRID_LIMITS, strict=False)):
        if programs > limit:
            raise RuntimeError(
                f"axis {axis} of the grid {grid} is longer than {limit:,}, so a GPU refuses this launch. "
                "The interpreter has no such limit; the study enforces it."
            )
