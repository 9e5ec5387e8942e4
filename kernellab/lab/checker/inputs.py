"""Tensors for an exercise's cases, in the layouts that trip kernels up."""

import math
from collections.abc import Sequence

import torch

LAYOUTS = ("contiguous", "misaligned", "sliced", "transposed")


def laid_out(values: torch.Tensor, layout: str) -> torch.Tensor:
    """The same values, with -7 in the memory between and before them.

    `misaligned` is contiguous, but starts one element into its memory. `sliced` has a gap after each row, or
    in one dim after each element. `transposed` has its last two dims swapped in memory, if it has two.
    """
    shape = values.shape
    if layout == "misaligned":
        return values.new_full((values.numel() + 1,), -7)[1:].view(shape).copy_(values)
    if layout == "sliced" and values.ndim == 1:
        return values.new_full((len(values), 2), -7)[:, 0].copy_(values)
    if layout == "sliced":
        return values.new_full((*shape[:-1], shape[-1] + 3), -7)[..., 1:-2].copy_(values)
    if layout == "transposed" and values.ndim > 1:
        return values.mT.contiguous().mT
    if layout not in LAYOUTS:
        raise ValueError(f"layout must be one of {', '.join(LAYOUTS)}, but got {layout!r}")
    return values.contiguous()


def numbered(shape: Sequence[int], layout: str = "contiguous", first: int = 1) -> torch.Tensor:
    """Float32 values that count up, so that a picture shows where each one went."""
    return laid_out(torch.arange(first, first + math.prod(shape), dtype=torch.float32).view(*shape), layout)


def blank(
    shape: Sequence[int], layout: str = "contiguous", dtype: torch.dtype = torch.float32
) -> torch.Tensor:
    """For an output. The checker fills it with NaN, or with -1."""
    return laid_out(torch.zeros(tuple(shape), dtype=dtype), layout)
