"""Derivatives of the scans, made of scans, so that they can be differentiated again.

A small change travels through any of them as dy[i] = a[i] * dy[i - 1] + w[i] * dx[i]. That recurrence is a
scan, and its transpose is the same scan backwards. Nothing is divided, so zeros need no care.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from kernellab.ops.scan.rules import EXTREMES, RECURRENCE

Tensors = Sequence[torch.Tensor]
Scan = Callable[[str, Tensors, int, torch.dtype | None, bool], Tensors]


class Call(NamedTuple):
    operation: str
    dim: int
    dtype: torch.dtype
    """The result's."""
    reverse: bool


def needed_later(operation: str, sources: Tensors, results: Tensors) -> Tensors:
    """What the functions below want as `saved`."""
    if operation == "cumsum":
        return ()
    return results[1:] if operation in EXTREMES else (sources[0], results[0])


def backward(scan: Scan, call: Call, saved: Tensors, gradient: torch.Tensor, dtype: torch.dtype) -> list[Any]:
    """A gradient for each source, which has that `dtype`."""
    if call.operation == "cumsum":
        return [_cast(scan("cumsum", (gradient,), call.dim, call.dtype, not call.reverse)[0], dtype)]
    slopes, weights = _linearised(scan, call, saved)
    slopes = _delayed(slopes, call.dim, not call.reverse, 0).conj()
    (pulled,) = scan(RECURRENCE, (slopes, gradient.to(slopes.dtype)), call.dim, None, not call.reverse)
    return [
        _cast(pulled if weight is None else _weighted(weight.conj(), pulled), dtype) for weight in weights
    ]


def forward(scan: Scan, call: Call, saved: Tensors, tangents: Sequence[torch.Tensor | None]) -> torch.Tensor:
    if call.operation == "cumsum":
        return scan("cumsum", tangents, call.dim, call.dtype, call.reverse)[0]  # type: ignore[arg-type]
    slopes, weights = _linearised(scan, call, saved)
    first, *others = (
        _cast(tangent, slopes.dtype) if weight is None else _weighted(_cast(tangent, slopes.dtype), weight)
        for weight, tangent in zip(weights, tangents, strict=True)
        if tangent is not None
    )
    return scan(RECURRENCE, (slopes, sum(others, first)), call.dim, None, call.reverse)[0].to(call.dtype)


def _linearised(scan: Scan, call: Call, saved: Tensors) -> tuple[torch.Tensor, list[Any]]:
    """a, and w for each source, where None stands for 1. Half types are widened."""
    wide = torch.promote_types(call.dtype, torch.float32)
    if call.operation in EXTREMES:
        (indices,) = saved
        taken = (indices == _positions(indices, call.dim)).to(wide)
        return 1 - taken, [taken]
    source, result = saved
    source = _cast(source, call.dtype).to(wide)
    if result.dtype != wide:
        (result,) = scan(call.operation, (source,), call.dim, None, call.reverse)
    if call.operation == "cumprod":
        return source, [_delayed(result, call.dim, call.reverse, 1)]
    if call.operation == RECURRENCE:
        return source, [_delayed(result, call.dim, call.reverse, 0), None]
    # Where the result is infinite, only a +inf that has just come in counts.
    infinite, arrived = result.real.isinf(), (source.real == math.inf).to(wide)

    def share(term: torch.Tensor) -> torch.Tensor:
        return torch.where(infinite, 0, term - result).exp()

    earlier = share(_delayed(result, call.dim, call.reverse, -math.inf))
    return earlier - arrived, [torch.where(infinite, arrived, share(source))]


def _positions(like: torch.Tensor, dim: int) -> Any:
    if like.dim() == 0:
        return 0
    return torch.arange(like.shape[dim], device=like.device).view(
        -1, *[1] * (like.dim() - 1 - dim % like.dim())
    )


def _delayed(tensor: torch.Tensor, dim: int, reverse: bool, first: float) -> torch.Tensor:
    """Each element's predecessor in the order of the scan."""
    if tensor.dim() == 0 or tensor.numel() == 0:
        return torch.where(torch.zeros_like(tensor, dtype=torch.bool), tensor, first)
    padding = [0, 0] * (tensor.dim() - 1 - dim % tensor.dim()) + ([-1, 1] if reverse else [1, -1])
    return torch.constant_pad_nd(tensor, padding, first)


def _weighted(weight: torch.Tensor, change: torch.Tensor) -> torch.Tensor:
    """Their product, which is zero for a zero weight even if the change has overflowed."""
    return weight * torch.where((weight == 0) & ~change.isfinite(), 0, change)


def _cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return (tensor if dtype.is_complex else tensor.real).to(dtype)
