"""A scan as a set of lines: one dim to scan along, and the others, which only tell lines apart."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import torch

from kernellab.ops.scan.rules import Rule
from kernellab.runtime.layout import Layout, merge_dims

GENERAL = "general"
"""The path of small calls, on either device."""


class Operands(NamedTuple):
    """Something for each tensor of a scan. Indices, if there are any, have the target's strides."""

    input: Any
    target: Any
    gate: Any
    """A recurrence's `a`, or a sum's `resets`."""
    initial: Any


class Dim(NamedTuple):
    """A size, and its stride in each of the `Operands`, in elements."""

    size: int
    input: int = 0
    target: int = 0
    gate: int = 0
    initial: int = 0


class Element(NamedTuple):
    """How a tensor's elements are stored. Kernels are compiled for it."""

    dtype: torch.dtype
    negated: bool = False
    conjugated: bool = False


def size_of(dims: Iterable[Dim]) -> int:
    return math.prod(dim.size for dim in dims)


class Lines:
    def __init__(self, rule: Rule, layouts: Operands, dim: int, reverse: bool, in_place: bool) -> None:
        """The layouts have one shape. Those of tensors that the scan lacks are None."""
        self.rule, self.layouts, self.dim, self.in_place = rule, layouts, dim, in_place
        self.input: Layout = layouts.input
        self.target: Layout = layouts.target
        shape = self.target.shape
        dims = list(zip(shape, *(one.strides if one else (0,) * len(shape) for one in layouts), strict=True))
        self.along = Dim(*dims.pop(dim)) if shape[dim] > 1 else Dim(1)
        self.length, self.reverse = self.along.size, reverse and self.along.size > 1
        self.others = tuple(Dim(*other) for other in merge_dims(sorted(dims, key=lambda other: other[2])))
        """Merged, and the fastest in the target first."""
        self.inner = tuple(other for other in self.others if other.target < self.along.target)
        """The dims that lie inside the scanned one in the target."""
        self.outer = self.others[len(self.inner) :]
        self.count = size_of(self.others)
        self.width = size_of(self.inner)
        """How many lines run side by side in the target."""

    @property
    def inputs(self) -> int:
        return sum(map(bool, self.layouts)) - 1

    @property
    def elements(self) -> Operands:
        return Operands(*(one and Element(one.dtype, one.negated, one.conjugated) for one in self.layouts))

    @cached_property
    def input_fastest(self) -> Dim:
        return min((self.along, *self.others), key=lambda dim: dim.input or math.inf)

    @property
    def crossed(self) -> bool:
        """Whether lines that are neighbours in the target are far apart in the input."""
        first = self.others[0]
        return first.input > 0 and any(0 < dim.input < first.input for dim in self.others)

    @cached_property
    def bytes_read(self) -> int:
        read = self.length * self.count * self.input.dtype.itemsize
        others = (self.layouts.gate, self.layouts.initial)
        return read + sum(one.dtype.itemsize * math.prod(_stored(one)) for one in others if one)

    @property
    def bytes(self) -> int:
        written = self.target.dtype.itemsize + 8 * self.rule.indexed
        return self.bytes_read + self.length * self.count * written


def _stored(layout: Layout) -> Iterable[int]:
    return (size for size, stride in zip(layout.shape, layout.strides, strict=True) if stride)
