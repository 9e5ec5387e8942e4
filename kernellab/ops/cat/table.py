"""A concatenation as a table of strided copies, one for each input, for the general kernels.

It is compiled, and reads the survey's fingerprint: Python would spend longer on each input than torch does.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from kernellab.runtime.compat.tensor_fields import HEADER, Words
from kernellab.runtime.cpu.jit import BUFFER, helper, python_function
from kernellab.runtime.cpu.memory import address_of, pointer
from kernellab.runtime.layout import ALIGNMENT, dense_strides, suggests_channels_last
from kernellab.runtime.survey import Survey

RANK = 6


class Dim(NamedTuple):
    """Strides count bytes."""

    size: Any
    source_stride: Any
    target_stride: Any


class Copy(NamedTuple):
    """A row of the table. It moves *words* of 1 to 16 bytes, the widest that the input's alignment allows."""

    source: Any
    """The input's address."""
    offset: Any
    """Where in the result it starts, in bytes."""
    words: Any
    dims: tuple[Dim, ...]
    """Fastest first. The first is a contiguous run of words, so its strides are the size of a word."""


_SOURCE, _OFFSET, _WORDS, _DIMS = range(4)
_SIZE, _SOURCE_STRIDE, _TARGET_STRIDE, _DIM_FIELDS = range(4)
FIELDS = _DIMS + RANK * _DIM_FIELDS


@dataclass(slots=True)
class Table:
    rows: bytearray
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """With `shape`, the result's."""
    words: int
    most_words: int
    """Of one input."""
    runs: int


def table_of(tensors: tuple[torch.Tensor, ...], dim: int, found: Survey) -> Table | None:
    """None if the inputs do not fit together, or need more than `RANK` dims or 32-bit offsets."""
    fingerprint, addresses, _ = found
    first = tensors[0]
    shape = list(first.shape)
    rank, rows = len(shape), bytearray(8 * FIELDS * len(tensors))
    if not isinstance(fingerprint, bytes) or not -rank <= dim < rank:
        return None
    dim %= rank
    channels_last = rank > 3 and _are_channels_last(tensors)
    shape[dim], words, most, runs = _fill(fingerprint, addresses, rows, dim, first.itemsize, channels_last)
    if not words:
        return None
    return Table(rows, tuple(shape), dense_strides(shape, channels_last), words, most, runs)


def _are_channels_last(tensors: tuple[torch.Tensor, ...]) -> bool:
    first = tensors[0].stride()  # Two strides rule out most calls, and quickly.
    return first[1] <= first[-1] and all(suggests_channels_last(one.shape, one.stride()) for one in tensors)


@helper
def copy_at(table: int, index: int) -> Copy:
    row = pointer(table + 8 * FIELDS * index, np.int64)
    dims = _dim(row, 0), _dim(row, 1), _dim(row, 2), _dim(row, 3), _dim(row, 4), _dim(row, 5)
    return Copy(row[_SOURCE], row[_OFFSET], row[_WORDS], dims)


@helper
def _dim(row: Any, dim: int) -> Dim:
    at = _DIMS + dim * _DIM_FIELDS
    return Dim(row[at + _SIZE], row[at + _SOURCE_STRIDE], row[at + _TARGET_STRIDE])


@helper
def _set_dim(row: Any, dim: int, size: int, source_stride: int, target_stride: int) -> None:
    at = _DIMS + dim * _DIM_FIELDS
    row[at + _SIZE], row[at + _SOURCE_STRIDE], row[at + _TARGET_STRIDE] = size, source_stride, target_stride


def _fill_rows(
    fingerprint: bytes, addresses: Words, rows: bytearray, joined: int, itemsize: int, channels_last: bool
) -> tuple[int, int, int, int]:
    """Gives the result's length along `joined`, and the counts of `Table`. They are 0 if it declines."""
    layouts = np.frombuffer(fingerprint, np.int64)
    count, rank = len(addresses), layouts[HEADER - 1]
    first, step = HEADER + 1, 1 + 2 * rank
    length = 0
    for sizes in range(first, len(layouts), step):
        length += layouts[sizes + joined]
        for dim in range(rank):
            if dim != joined and layouts[sizes + dim] != layouts[first + dim]:
                return 0, 0, 0, 0

    position = words = most_words = runs = 0
    for index in range(count):
        row = pointer(address_of(rows) + 8 * FIELDS * index, np.int64)
        sizes = first + index * step
        for dim in range(RANK):
            _set_dim(row, dim, 1 if dim else itemsize, 1, 1)
        # Dims are visited in the result's order, and one that continues the last on both sides joins it.
        last, target_stride, reach, repeats = 0, itemsize, 0, 1
        low_bits = ALIGNMENT | addresses[index]
        for turn in range(rank):
            dim = rank - 1 - turn
            if channels_last and dim:
                dim = 1 if turn == 0 else dim + 1
            size, source_stride = layouts[sizes + dim], layouts[sizes + rank + dim] * itemsize
            if dim == joined:
                row[_OFFSET] = position * target_stride
                position += size
            if size != 1:
                inner = _dim(row, last)
                if (source_stride, target_stride) == (
                    inner.size * inner.source_stride,
                    inner.size * inner.target_stride,
                ):
                    _set_dim(row, last, inner.size * size, inner.source_stride, inner.target_stride)
                elif last + 1 < RANK:
                    last += 1
                    _set_dim(row, last, size, source_stride, target_stride)
                    low_bits |= source_stride | target_stride
                else:
                    return 0, 0, 0, 0
                repeats *= size if last else 1
            target_stride *= length if dim == joined else size
            reach += size * source_stride
            if max(reach, target_stride) >= 2**31:
                return 0, 0, 0, 0
        run_bytes = _dim(row, 0).size
        low_bits |= run_bytes | row[_OFFSET]
        word = low_bits & -low_bits
        _set_dim(row, 0, run_bytes // word, word, word)
        row[_SOURCE], row[_WORDS] = addresses[index], run_bytes // word * repeats
        words, most_words, runs = words + row[_WORDS], max(most_words, row[_WORDS]), runs + repeats
    return length, words, most_words, runs


_fill = python_function(_fill_rows, f"UniTuple(i8, 4)({BUFFER}, i8[::1], {BUFFER}, i8, i8, b1)", nogil=False)
