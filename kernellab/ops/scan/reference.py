"""The scans in float64, with the error that is allowed, for tests and benchmarks to compare with."""

import math
from typing import Any

import torch

from kernellab.ops.scan.rules import EXTREMES, result_dtype
from kernellab.runtime.layout import stored_elements


def _dtype_of(
    operation: str, input: torch.Tensor, dtype: Any = None, out: Any = None, **_: Any
) -> torch.dtype:
    return result_dtype(operation, input.dtype, out.dtype if isinstance(out, torch.Tensor) else dtype)


def scan_reference(
    operation: str, /, input: torch.Tensor, dim: int, *, reverse: bool = False, **keywords: Any
) -> Any:
    """Torch's own scan, in the widest type of the result's kind. Reversed, it runs between two flips."""
    dtype = _dtype_of(operation, input, **keywords)
    wide = torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else torch.int64
    source = (input if dtype.is_complex else input.real).to(dtype).to(wide)
    flips = [dim] if reverse and input.dim() else []

    def flipped(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.flip(flips) if flips else tensor

    result = getattr(torch, operation)(flipped(source), dim)
    if operation not in EXTREMES:
        return flipped(result.to(dtype))
    indices = input.shape[dim] - 1 - flipped(result.indices) if flips else result.indices
    return flipped(result.values.to(dtype)), indices


def tolerance(operation: str, /, input: torch.Tensor, dim: int, **keywords: Any) -> tuple[float, float]:
    """The result's rounding, and the accumulator's: on a sum of magnitudes, or over a product's factors."""
    dtype = _dtype_of(operation, input, **keywords)
    if operation in EXTREMES or not input.numel() or not (dtype.is_floating_point or dtype.is_complex):
        return 0.0, 0.0
    result, step = torch.finfo(dtype), torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    smallest = result.smallest_normal * result.eps
    # In float64 the reference has an error of its own.
    drift = math.sqrt(input.shape[dim] if input.dim() else 1)
    if operation == "cumprod":
        return result.eps + step * (8 + 4 * drift), smallest
    spread = 8 * step * (drift if dtype.to_real() == torch.float64 else 1)
    if operation == "logcumsumexp":
        return result.eps + spread, spread
    magnitudes = (input.detach() * 1.0).abs().nan_to_num(0, 0).sum(dim, dtype=torch.float64)
    return result.eps, spread * float(magnitudes.max()) + smallest


def least_bytes(operation: str, /, input: torch.Tensor, dim: int, **keywords: Any) -> int:
    """The input read once, however often it is expanded, and the results written."""
    written = _dtype_of(operation, input, **keywords).itemsize + 8 * (operation in EXTREMES)
    return stored_elements(input) * input.itemsize + input.numel() * written
