"""The two usual ways to store a strided nested batch, read with no plan and no copy.

`nested.py` takes any other storage, and gradients. Its NumPy calls cost more than a small batch's attention.
"""

from itertools import accumulate
from typing import Any, NamedTuple

import torch

from kernellab.runtime.compat import nested

_MOST_SEQUENCES = 256


class Side(NamedTuple):
    tokens: torch.Tensor
    """(heads, tokens, dim)"""
    lengths: list[int]
    sizes: tuple[int, int, int]
    """The batch, the heads and the dim."""
    parts: nested.Parts
    is_dense: bool
    """Whether a new result would lie in its buffer as this tensor does."""


def read_side(tensor: torch.Tensor, heads_as_sequences: bool) -> Side | None:
    """A contiguous tensor has no common stride between heads, but each head can count as a sequence."""
    parts = nested.parts(tensor)
    if not 0 < parts.offsets.numel() <= _MOST_SEQUENCES or tensor.dim() != 4:
        return None
    heads, lengths, dims = map(list, zip(*parts.sizes.tolist(), strict=True))
    offsets: Any = parts.offsets.tolist()
    count, head_count, dim = len(offsets), heads[0], dims[0]
    if not (heads.count(head_count) == dims.count(dim) == count and head_count * dim * min(lengths)):
        return None
    if heads_as_sequences:
        tokens = tensor.values().as_strided((1, head_count * sum(lengths), dim), (0, dim, 1), 0)
        repeated = [length for length in lengths for _ in range(head_count)]
        return None if offsets[0] else Side(tokens, repeated, (count, head_count, dim), parts, True)
    strides = parts.strides.tolist()
    common = strides[0]
    starts = [offsets[0] + common[1] * before for before in accumulate(lengths[:-1], initial=0)]
    if strides.count(common) != count or offsets != starts:
        return None
    tokens = tensor.values().as_strided((head_count, sum(lengths), dim), common, offsets[0])
    is_dense = not offsets[0] and common == [dim, head_count * dim, 1]
    return Side(tokens, lengths, (count, head_count, dim), parts, is_dense)
