"""How the Triton kernel is told where a tensor's rows and columns lie. It needs no Triton."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from kernellab.runtime.layout import Layout, merge_dims

Axis = list[tuple[int, ...]]
"""The merged dims, as size and stride, through which rows or columns are counted. The fastest is first."""


class Side(NamedTuple):
    """What is compiled into a kernel about its source or its target."""

    dtype: torch.dtype
    negated: bool
    conjugated: bool
    by_rows: bool
    """Whether neighbouring threads take neighbouring rows, or else neighbouring columns."""
    lanes: int
    """Elements in one load or store."""


def axis_of(dims: Sequence[tuple[int, ...]], side: int) -> Axis:
    return merge_dims([(dim[0], dim[side]) for dim in dims]) or [(1, 1)]


def takes_vectors(layout: Layout, rows: Axis, columns: Axis, lanes: int, by_rows: bool) -> bool:
    """Whether every `lanes` rows, or columns, are one aligned vector. The last of the rows may be partial."""
    if layout.dtype.is_complex or layout.misalignment:
        return False
    if by_rows:
        return len(rows) == 1 and rows[0][1] == 1
    (size, stride), *rest = columns
    return stride == 1 and math.gcd(size, *(other for _, other in (*rest, *rows))) % lanes == 0
