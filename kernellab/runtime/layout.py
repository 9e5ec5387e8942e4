"""Where a tensor's elements lie in memory. Plans are made from layouts, never from data."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

ALIGNMENT = 16
"""The widest access of any kernel, in bytes: plans know addresses only modulo this."""

_CHANNELS_LAST = {4: (1, 3, 2, 0), 5: (1, 4, 3, 2, 0)}


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    conjugated: bool = False
    negated: bool = False
    misalignment: int = 0

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Layout":
        return cls(
            tuple(tensor.shape),
            tensor.stride(),
            tensor.dtype,
            tensor.device,
            tensor.is_conj(),
            tensor.is_neg(),
            tensor.data_ptr() % ALIGNMENT,
        )

    @property
    def span(self) -> int:
        """Bytes from the first element to the end of the last."""
        if 0 in self.shape:
            return 0
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return (last + 1) * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        """Whether the elements fill their span exactly once, in any order of dims."""
        expected = 1
        for stride, size in self.moving_dims():
            if stride != expected:
                return False
            expected *= size
        return True

    def moving_dims(self) -> list[tuple[int, int]]:
        """Stride and size of each dim longer than one, innermost first."""
        return sorted(
            (stride, size) for size, stride in zip(self.shape, self.strides, strict=True) if size > 1
        )


def stored_elements(tensor: torch.Tensor) -> int:
    """How many elements there are, without the repeats of expanded dims."""
    sizes = zip(tensor.shape, tensor.stride(), strict=True)
    return math.prod(size if stride else min(size, 1) for size, stride in sizes)


def dense_strides(shape: Sequence[int], channels_last: bool = False) -> tuple[int, ...]:
    """The strides that torch gives a new tensor."""
    if channels_last:
        by_dim, stride = [0] * len(shape), 1
        for dim in _CHANNELS_LAST[len(shape)]:
            by_dim[dim], stride = stride, stride * shape[dim]
        return tuple(by_dim)
    strides: tuple[int, ...] = (1,) if shape else ()
    for size in shape[:0:-1]:
        # Comparing a symbolic size would make torch.compile specialise on it.
        strides = (strides[0] * (size or 1 if type(size) is int else torch.sym_max(size, 1)), *strides)
    return strides


def suggests_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether torch takes these strides for channels-last. Any that fit both count as contiguous."""
    order = _CHANNELS_LAST.get(len(shape))
    if order is None or strides[1] == 0:
        return False
    covered = 0
    for dim in order:
        if strides[dim] < covered or (dim == 0 and covered == strides[1]) or shape[dim] == 0:
            return False
        covered = strides[dim] * shape[dim]
    return True


def merge_dims(dims: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """The fewest dims that visit the same addresses in the same order.

    A dim is its size followed by its stride in each tensor walked together; the innermost comes first.
    """
    merged: list[tuple[int, ...]] = []
    for dim in dims:
        if dim[0] == 1:
            continue
        if merged:
            size, *strides = merged[-1]
            if list(dim[1:]) == [size * stride for stride in strides]:
                merged[-1] = (size * dim[0], *strides)
                continue
        merged.append(dim)
    return merged
