"""A scan as a set of lines: one dim to walk along, and the others, which only tell lines apart."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from kernellab.ops.scan.rules import Rule
from kernellab.runtime.layout import Layout, merge_dims


class Dim(NamedTuple):
    """A size, and its strides in elements."""

    size: int
    source: int
    target: int


def size_of(dims: Iterable[Dim]) -> int:
    return math.prod(dim.size for dim in dims)


@dataclass(frozen=True)
class Lines:
    rule: Rule
    source: Layout
    target: Layout
    """Indices, if there are any, have its strides."""
    along: Dim
    others: tuple[Dim, ...]
    """Merged, and the fastest in the target first."""
    reverse: bool

    @property
    def length(self) -> int:
        return self.along.size

    @property
    def count(self) -> int:
        return size_of(self.others)

    @property
    def inner(self) -> tuple[Dim, ...]:
        """The dims that lie inside the scanned one in the target."""
        return tuple(dim for dim in self.others if dim.target < self.along.target)

    @property
    def outer(self) -> tuple[Dim, ...]:
        return self.others[len(self.inner) :]

    @property
    def width(self) -> int:
        """How many lines run side by side in the target."""
        return size_of(self.inner)

    @property
    def source_fastest(self) -> Dim:
        return min((self.along, *self.others), key=lambda dim: dim.source or math.inf)

    @property
    def crossed(self) -> bool:
        """Whether lines that are neighbours in the target are far apart in the source."""
        first = self.others[0]
        return first.source > 0 and any(0 < dim.source < first.source for dim in self.others)

    @property
    def source_bytes(self) -> int:
        return self.length * self.count * self.rule.sources * self.source.dtype.itemsize

    @property
    def bytes(self) -> int:
        written = self.target.dtype.itemsize + 8 * self.rule.indexed
        return self.source_bytes + self.length * self.count * written


def lines_of(rule: Rule, source: Layout, target: Layout, dim: int, reverse: bool) -> Lines:
    dims = list(map(Dim, source.shape, source.strides, target.strides))
    along = dims.pop(dim) if dims else Dim(1, 0, 0)
    if along.size == 1:
        along, reverse = Dim(1, 0, 0), False
    others = merge_dims(sorted(dims, key=lambda other: other.target))
    return Lines(rule, source, target, along, tuple(Dim(*other) for other in others), reverse)
