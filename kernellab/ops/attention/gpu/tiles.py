"""Matrices, their tiles, and the products of tiles.

Triton's tensors are as wide as a power of two. So a tile is a tuple of such pieces, side by side, and a head
dim of 80 is 64 and 16 columns instead of 128.
"""

import math
from typing import Any, NamedTuple

from kernellab.runtime.any_triton import tl, triton

LOG2_E = tl.constexpr(math.log2(math.e))
INFINITY = tl.constexpr(math.inf)


class Matrix(NamedTuple):
    """One head of one sequence, with a row for each token."""

    pointer: Any
    row_stride: Any
    column_stride: Any
    rows: Any
    vectors: Any
    """Its columns, counted in vectors. Multiplying by a constant shows the compiler their alignment."""


@triton.jit
def _first_row(strides: tl.tuple, span: tl.tuple, head: tl.tensor) -> tl.tensor:
    return span.sequence * strides.sequence + head * strides.head + span.start * strides.token


@triton.jit
def _matrix(
    address: tl.tensor,
    strides: tl.tuple,
    span: tl.tuple,
    head: tl.tensor,
    dim: tl.tensor,
    DTYPE: tl.constexpr,
    VECTOR: tl.constexpr,
) -> tl.tuple:
    # Cast here, as a hint of alignment is lost on a function's argument.
    pointer, offset = address.to(tl.pointer_type(DTYPE)), _first_row(strides, span, head)
    if VECTOR > 1:
        first = tl.multiple_of(pointer, 16) + offset * VECTOR
        found = Matrix(first, strides.token.to(tl.int32) * VECTOR, 1, span.length, dim)
    else:
        found = Matrix(pointer + offset, strides.token, strides.column, span.length, dim)
    return found


@triton.jit
def matrix(
    address: tl.tensor,
    strides: tl.tuple,
    span: tl.tuple,
    head: tl.tensor,
    dim: tl.tensor,
    BUILD: tl.constexpr,
) -> tl.tuple:
    return _matrix(address, strides, span, head, dim, BUILD.dtype, BUILD.vector)


@triton.jit
def mask_matrix(
    address: tl.tensor, strides: tl.tuple, spans: tl.tuple, head: tl.tensor, BUILD: tl.constexpr
) -> tl.tuple:
    """A row for each query, and a column for each key."""
    vectors = spans.key.length // BUILD.mask_vector
    return _matrix(address, strides, spans.query, head, vectors, BUILD.mask, BUILD.mask_vector)


@triton.jit
def row_pair(address: tl.tensor, strides: tl.tuple, span: tl.tuple, head: tl.tensor) -> tl.tuple:
    """Pointers to the two numbers that an operand holds for a sequence's first query."""
    first = address.to(tl.pointer_type(tl.float32)) + _first_row(strides, span, head)
    return first, first + strides.column


@triton.jit
def columns_of(BUILD: tl.constexpr) -> tl.tuple:
    """The column numbers of each piece."""
    pieces: tl.tuple = ()
    for at in tl.static_range(len(BUILD.widths)):
        pieces += (tl.arange(BUILD.edges[at], BUILD.edges[at + 1])[None, :],)
    return pieces


@triton.jit
def _piece(
    source: tl.tuple, first: tl.tensor, columns: tl.tensor, ROWS: tl.constexpr, BUILD: tl.constexpr
) -> tl.tuple:
    """Pointers to its elements, and which of them lie inside the matrix."""
    rows = tl.arange(0, ROWS)[:, None]
    corner = source.pointer + first.to(tl.int64) * source.row_stride
    pointers = corner + (rows * source.row_stride + columns * source.column_stride)
    return pointers, (rows < source.rows - first) & (columns < source.vectors * BUILD.vector)


@triton.jit
def load_tile(source: tl.tuple, first: tl.tensor, ROWS: tl.constexpr, BUILD: tl.constexpr) -> tl.tuple:
    """The rows from `first` on, with zeros outside the matrix."""
    return [tl.load(*_piece(source, first, columns, ROWS, BUILD), 0.0) for columns in columns_of(BUILD)]


@triton.jit
def store_tile(target: tl.tuple, first: tl.tensor, tile: tl.tuple, BUILD: tl.constexpr) -> None:
    for at in tl.static_range(len(tile)):
        pointers, inside = _piece(target, first, columns_of(BUILD)[at], BUILD.outer, BUILD)
        tl.store(pointers, tile[at].to(BUILD.dtype), inside)


@triton.jit
def zero_tile(ROWS: tl.constexpr, BUILD: tl.constexpr) -> tl.tuple:
    return [tl.zeros([ROWS, columns.shape[1]], tl.float32) for columns in columns_of(BUILD)]


@triton.jit
def scaled(tile: tl.tuple, factor: tl.tensor) -> tl.tuple:
    return [piece * factor for piece in tile]


@triton.jit
def descriptor(
    source: tl.tuple, ROWS: tl.constexpr, COLUMNS: tl.constexpr, BUILD: tl.constexpr
) -> tl.tensor_descriptor:
    """The matrix as Hopper's copy engine (TMA) takes it. Its tiles, too, have zeros outside the matrix."""
    shape = [tl.maximum(source.rows, 1), source.vectors * BUILD.vector]
    return tl.make_tensor_descriptor(source.pointer, shape, [source.row_stride, 1], [ROWS, COLUMNS])


@triton.jit
def zero_margins(target: tl.tuple, margins: tl.tuple, job: tl.tuple, BUILD: tl.constexpr) -> None:
    """Zero this job's share of the rows before the first sequence and after the last, if there are any."""
    if (margins.before > 0) | (margins.after > 0):
        zeros = zero_tile(BUILD.outer, BUILD)
        leading = Matrix(
            target.pointer, target.row_stride, target.column_stride, margins.before, target.vectors
        )
        for tile in range(
            job.slot, tl.cdiv(tl.maximum(margins.before, margins.after), BUILD.outer), job.slots
        ):
            first = tl.cast(tile * BUILD.outer, tl.int64)
            store_tile(leading, first, zeros, BUILD)
            store_tile(target, target.rows - margins.after + first, zeros, BUILD)


@triton.jit
def _product(left: tl.tensor, right: tl.tensor, onto: tl.tensor, BUILD: tl.constexpr) -> tl.tensor:
    """Summed in float32, of factors in the dtype of `right`."""
    left = left.to(right.dtype)
    if BUILD.widen:
        left, right = left.to(tl.float32), right.to(tl.float32)
    return tl.dot(left, right, onto, input_precision=BUILD.precision)


@triton.jit
def times_transposed(left: tl.tuple, right: tl.tuple, BUILD: tl.constexpr) -> tl.tensor:
    """`left @ right.T`, which is the sum of that over their pieces."""
    sums = None
    for at in tl.static_range(len(left)):
        sums = _product(left[at], tl.trans(right[at]), sums, BUILD)
    return sums


@triton.jit
def add_product(sums: tl.tuple, weights: tl.tensor, right: tl.tuple, BUILD: tl.constexpr) -> tl.tuple:
    """`sums + weights @ right`, piece by piece."""
    pieces: tl.tuple = ()
    for at in tl.static_range(len(right)):
        pieces += (_product(weights, right[at], sums[at], BUILD),)
    return pieces


@triton.jit
def row_dots(left: tl.tuple, right: tl.tuple) -> tl.tensor:
    """The dot product of each row of one tile with the same row of the other."""
    sums = 0.0
    for at in tl.static_range(len(left)):
        sums += tl.sum(left[at].to(tl.float32) * right[at].to(tl.float32), 1)
    return sums
