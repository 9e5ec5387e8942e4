"""`cat` by its definition, for tests and benchmarks to compare with."""

import functools
from collections.abc import Sequence

import torch

from kernellab.runtime.layout import stored_elements


def _dtype(tensors: Sequence[torch.Tensor], out: torch.Tensor | None) -> torch.dtype:
    return functools.reduce(torch.promote_types, {t.dtype for t in tensors}) if out is None else out.dtype


def cat_reference(
    tensors: Sequence[torch.Tensor], dim: int = 0, *, out: torch.Tensor | None = None, axis: int | None = None
) -> torch.Tensor:
    """Assign each input to its slice of a new, contiguous tensor."""
    dim = dim if axis is None else axis
    shaping = [tensor for tensor in tensors if tensor.shape != (0,)]
    shape = list((shaping or tensors)[0].shape)
    if shaping:
        shape[dim] = sum(tensor.shape[dim] for tensor in shaping)
    result = torch.empty(shape, dtype=_dtype(tensors, out), device=tensors[0].device)
    start = 0
    for tensor in shaping:
        result.narrow(dim, start, tensor.shape[dim]).copy_(tensor)
        start += tensor.shape[dim]
    for tensor in tensors:
        if tensor.shape == (0,) and tensor.requires_grad:
            result.view(-1)[:0].copy_(tensor)  # It fills nothing, but has a gradient.
    return result


def least_bytes(
    tensors: Sequence[torch.Tensor], dim: int = 0, *, out: torch.Tensor | None = None, axis: int | None = None
) -> int:
    """Every stored element read once, however often an expanded input repeats it, and the result written."""
    written = _dtype(tensors, out).itemsize
    return sum(tensor.numel() * written + stored_elements(tensor) * tensor.itemsize for tensor in tensors)
