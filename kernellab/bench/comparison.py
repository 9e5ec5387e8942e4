"""Compares a result with the reference's. NaN never passes."""

from collections.abc import Iterator
from typing import Any

import torch

from kernellab.workloads.memory import COMPARED_AT_ONCE


def difference(actual: Any, expected: Any, rtol: float, atol: float) -> str | None:
    """What is wrong with a tensor or a tuple of tensors, or None if nothing is."""
    if isinstance(expected, torch.Tensor):
        if not isinstance(actual, torch.Tensor):
            return f"returned {type(actual).__name__}, expected a tensor"
        if actual.is_nested != expected.is_nested:
            return f"expected a {'nested' if expected.is_nested else 'dense'} tensor"
        if expected.is_nested:
            return difference(actual.detach().unbind(), expected.detach().unbind(), rtol, atol)
        return _tensor_difference(actual.detach(), expected.detach(), rtol, atol)
    if not isinstance(actual, tuple | list) or len(actual) != len(expected):
        return f"expected {len(expected)} tensors"
    for index, (part, expected_part) in enumerate(zip(actual, expected, strict=True)):
        if fault := difference(part, expected_part, rtol, atol):
            return f"tensor {index}: {fault}"
    return None


def has_nan(tensor: torch.Tensor) -> bool:
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return False
    values = tensor.detach()
    parts = values.unbind() if values.is_nested else (values,)
    return any(chunk.isnan().any() for part in parts for chunk in _chunks(part))


def _tensor_difference(actual: torch.Tensor, expected: torch.Tensor, rtol: float, atol: float) -> str | None:
    for aspect in ("shape", "dtype", "device"):
        if getattr(actual, aspect) != getattr(expected, aspect):
            return f"{aspect} is {getattr(actual, aspect)}, expected {getattr(expected, aspect)}"
    if expected.dtype == torch.complex32:
        actual, expected = (torch.view_as_real(tensor.resolve_conj()) for tensor in (actual, expected))
    # On CUDA `equal` holds one byte per element, which is small beside the tensors themselves.
    if torch.equal(actual, expected):
        return None
    pairs = zip(_chunks(actual), _chunks(expected), strict=True)
    wrong = int(sum(_count_wrong(*pair, rtol, atol) for pair in pairs))
    return f"{wrong:,} of {expected.numel():,} elements differ from the reference" if wrong else None


def _count_wrong(actual: torch.Tensor, expected: torch.Tensor, rtol: float, atol: float) -> torch.Tensor:
    if not (expected.is_floating_point() or expected.is_complex()):
        return (actual != expected).sum()
    wide = torch.complex128 if expected.is_complex() else torch.float64
    return (~torch.isclose(actual.to(wide), expected.to(wide), rtol, atol, equal_nan=False)).sum()


def _chunks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    if tensor.numel() <= COMPARED_AT_ONCE:
        yield tensor
        return
    for half in tensor.chunk(2, dim=tensor.shape.index(max(tensor.shape))):
        yield from _chunks(half)
