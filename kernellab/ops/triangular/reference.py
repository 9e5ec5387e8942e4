"""`triu` and `tril` by their definition, for tests and benchmarks to compare with."""

import math

import torch

from kernellab.ops.triangular.loops import count_kept
from kernellab.runtime.layout import stored_elements


def triangle_reference(
    upper: bool, /, input: torch.Tensor, diagonal: int = 0, *, out: torch.Tensor | None = None
) -> torch.Tensor:
    """Compare each element's column with its row, and select into a new, contiguous tensor."""
    rows, columns = input.shape[-2:]
    diagonal = max(-rows, min(diagonal, columns))
    column = torch.arange(columns, device=input.device)
    edge = torch.arange(rows, device=input.device)[:, None] + diagonal
    kept = column >= edge if upper else column <= edge
    return torch.where(kept, input, input.new_zeros(())).contiguous()


def _kept_elements(upper: bool, input: torch.Tensor, diagonal: int) -> int:
    *batch, rows, columns = input.shape
    kept = count_kept(columns, rows, -diagonal) if upper else count_kept(rows, columns, diagonal)
    return kept * math.prod(batch)


def least_bytes(
    upper: bool, /, input: torch.Tensor, diagonal: int = 0, *, out: torch.Tensor | None = None
) -> int:
    """The result written, and what is kept read: once, however often an expanded input repeats it."""
    read = _kept_elements(upper, input, diagonal) * stored_elements(input) // max(input.numel(), 1)
    return (input.numel() + read) * input.itemsize


def least_bytes_in_place(upper: bool, /, input: torch.Tensor, diagonal: int = 0) -> int:
    """The zeros written."""
    return (input.numel() - _kept_elements(upper, input, diagonal)) * input.itemsize
