"""What a CPU kernel is told, and how it finds a line from raw sizes and strides.

A table is int64 words: a `Header`, the sizes, and the strides of each of the four `Operands`.
"""

from typing import Any, NamedTuple

import numpy as np

from kernellab.ops.scan.cpu.plan import Header, Split
from kernellab.runtime.cpu.jit import helper
from kernellab.runtime.cpu.memory import pointer

_HEADER_WORDS = len(Header._fields) - 1 + len(Split._fields)


class Places(NamedTuple):
    """An address in each tensor, or a stride in bytes."""

    input: int
    target: int
    gate: int
    initial: int
    indices: int


class Job(NamedTuple):
    first: Places
    """Where the scan of line 0 starts."""
    along: Places
    """From one step to the next."""
    length: int
    origin: int
    direction: int
    """The index of step 0 in its line, and what each step adds to that."""
    across: Places
    """From one line to the next, in the last dim that is not scanned."""
    columns: int
    """The size of that dim."""
    wrap: Places
    """From the end of that dim to its start, one further in the dim before."""
    plane: int
    """The lines in both dims."""
    streams: int
    split: Split
    totals: int
    """The address of an array of states, through which chunks learn what precedes them."""
    dims: Any


class _Dims(NamedTuple):
    sizes: Any
    rank: int
    scanned: int
    itemsizes: Any


@helper
def moved(at: Any, stride: Any, count: int) -> Any:
    """at + stride * count"""
    return Places(
        at.input + stride.input * count,
        at.target + stride.target * count,
        at.gate + stride.gate * count,
        at.initial + stride.initial * count,
        at.indices + stride.indices * count,
    )


@helper
def _stride(dims: Any, dim: int) -> Any:
    words, rank, itemsizes = dims.sizes, dims.rank, dims.itemsizes
    return Places(
        words[rank + dim] * itemsizes.input,
        words[2 * rank + dim] * itemsizes.target,
        words[3 * rank + dim] * itemsizes.gate,
        words[4 * rank + dim] * itemsizes.initial,
        words[2 * rank + dim] * 8,
    )


@helper
def _other_dim(dims: Any, from_end: int) -> tuple[int, Any]:
    """The size and the stride of a dim that is not scanned. The size is 1 if there are not so many."""
    dim = dims.rank - from_end
    dim -= dim <= dims.scanned
    return dims.sizes[dim] if dim >= 0 else 1, _stride(dims, max(dim, 0))


@helper
def read_job(table: int, addresses: int, target: int, itemsizes: Any, is_dense: bool) -> Any:
    """`addresses` points to those of the input, the gate, the initial state, the indices and the totals.

    `is_dense` is a constant. It turns the strides along a line into constants, which removes the gathers.
    """
    words, given = pointer(table, np.int64), pointer(addresses, np.int64)
    split = Split(words[4], words[5], words[6], words[7], words[8], words[9])
    header = Header(words[0], words[1], words[2], words[3], split)
    dims = _Dims(pointer(table + 8 * _HEADER_WORDS, np.int64), header.rank, header.dim, itemsizes)
    length, forwards = dims.sizes[header.dim], _stride(dims, header.dim)
    origin, direction = (length - 1, -1) if header.reverse else (0, 1)
    first = moved(Places(given[0], target, given[1], given[2], given[3]), forwards, origin)
    along = moved(Places(0, 0, 0, 0, 0), forwards, direction)
    if is_dense:
        along = Places(itemsizes.input, itemsizes.target, along.gate, along.initial, 8)
    (columns, across), (rows, down) = _other_dim(dims, 1), _other_dim(dims, 2)
    neighbours = across, columns, moved(down, across, -columns), rows * columns
    return Job(first, along, length, origin, direction, *neighbours, header.streams, split, given[4], dims)


@helper
def line_start(job: Any, line: int) -> Any:
    """Lines are numbered through the dims that are not scanned, the last fastest."""
    at, dim = job.first, job.dims.rank
    while line:
        dim -= 1
        if dim != job.dims.scanned:
            line, index = divmod(line, job.dims.sizes[dim])
            at = moved(at, _stride(job.dims, dim), index)
    return at
