"""The pieces of the Triton kernels: matrices and their tiles, what a query sees, and dropout."""

import math
from typing import Any, NamedTuple

from kernellab.ops.attention import operands
from kernellab.ops.attention.operands import Band
from kernellab.runtime.any_triton import tl, triton

LOG2_E = tl.constexpr(math.log2(math.e))
INFINITY = tl.constexpr(math.inf)
_NO_LIMIT = tl.constexpr(operands.NO_LIMIT)
_FIRST_MIXER, _SECOND_MIXER = map(tl.constexpr, operands.MIXERS)
_SPARE_BITS = tl.constexpr(32 - operands.DROPOUT_BITS)


class Matrix(NamedTuple):
    """One head of one sequence, with a row for each token."""

    pointer: Any
    row_stride: Any
    column_stride: Any
    rows: Any
    vectors: Any
    """Its columns, counted in vectors. Multiplying by a constant shows the compiler their alignment."""


class KeyRange(NamedTuple):
    """The keys that some query of a tile sees, and those among them that all of its queries see."""

    begin: Any
    stop: Any
    unmasked_begin: Any
    unmasked_stop: Any


class Stream(NamedTuple):
    """Dropout's random numbers for one head of one sequence."""

    for_queries: Any
    for_keys: Any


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
def _tile(source: tl.tuple, first: tl.tensor, ROWS: tl.constexpr, BUILD: tl.constexpr) -> tl.tuple:
    rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, BUILD.columns)[None, :]
    corner = source.pointer + first.to(tl.int64) * source.row_stride
    pointers = corner + (rows * source.row_stride + columns * source.column_stride)
    return pointers, (rows < source.rows - first) & (columns < source.vectors * BUILD.vector)


@triton.jit
def load_tile(source: tl.tuple, first: tl.tensor, ROWS: tl.constexpr, BUILD: tl.constexpr) -> tl.tensor:
    """The rows from `first` on, with zeros outside the matrix."""
    pointers, inside = _tile(source, first, ROWS, BUILD)
    return tl.load(pointers, inside, 0.0)


@triton.jit
def store_tile(target: tl.tuple, first: tl.tensor, tile: tl.tensor, BUILD: tl.constexpr) -> None:
    pointers, inside = _tile(target, first, BUILD.outer, BUILD)
    tl.store(pointers, tile.to(pointers.dtype.element_ty), inside)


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
        zeros = tl.zeros([tl.constexpr(BUILD.outer), tl.constexpr(BUILD.columns)], BUILD.dtype)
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
def product(left: tl.tensor, right: tl.tensor, onto: tl.tensor, BUILD: tl.constexpr) -> tl.tensor:
    """Summed in float32, of factors in the dtype of `right`."""
    left = left.to(right.dtype)
    if BUILD.widen:
        left, right = left.to(tl.float32), right.to(tl.float32)
    return tl.dot(left, right, onto, input_precision=BUILD.precision)


@triton.jit
def find_band(terms: tl.tuple, queries: tl.tensor, keys: tl.tensor, BUILD: tl.constexpr) -> tl.tuple:
    """Causal attention is aligned top left, and a window bottom right."""
    highest = tl.where(terms.causal != 0, 0, _NO_LIMIT)
    if BUILD.windowed:
        highest = tl.minimum(highest, keys - queries + tl.minimum(terms.right, queries))
    return Band(keys - queries - tl.minimum(terms.left, keys), highest)


@triton.jit
def _last_key(rows: tl.tensor, keys: tl.tensor, band: tl.tuple) -> tl.tensor:
    """`min(rows + band.highest, keys - 1)`, in a way that cannot overflow."""
    return rows + tl.minimum(band.highest, keys - 1 - rows)


@triton.jit
def find_keys(first: tl.tensor, keys: tl.tensor, band: tl.tuple, BUILD: tl.constexpr) -> tl.tuple:
    """For the tile of queries from `first` on. The tiles of keys outside this range are never loaded."""
    last = first + (BUILD.outer - 1)
    begin = tl.maximum(first + band.lowest, 0) // BUILD.inner * BUILD.inner if BUILD.windowed else 0
    return KeyRange(
        begin, _last_key(last, keys, band) + 1, last + band.lowest, _last_key(first, keys, band) + 1
    )


@triton.jit
def find_queries(first: tl.tensor, queries: tl.tensor, band: tl.tuple, BUILD: tl.constexpr) -> tl.tuple:
    """Where the queries that see the tile of keys from `first` on begin and stop."""
    after = first + BUILD.outer
    stop = after + tl.minimum(-band.lowest, queries - after) if BUILD.windowed else queries
    return tl.maximum(first - band.highest, 0), stop


@triton.jit
def needs_mask(block: tl.tensor, begin: tl.tensor, stop: tl.tensor, BUILD: tl.constexpr) -> tl.tensor:
    """Whether the tile of keys from `block` on reaches outside the range that all queries see."""
    outside = block + BUILD.inner > stop
    if BUILD.windowed:
        outside |= block < begin
    return outside


@triton.jit
def is_visible(
    rows: tl.tensor, columns: tl.tensor, keys: tl.tensor, band: tl.tuple, BUILD: tl.constexpr
) -> tl.tensor:
    visible = columns <= _last_key(rows, keys, band)
    if BUILD.windowed:
        visible &= columns >= rows + band.lowest
    return visible


@triton.jit
def add_mask(
    scores: tl.tensor, mask: tl.tuple, rows: tl.tensor, columns: tl.tensor, BUILD: tl.constexpr
) -> tl.tensor:
    inside = (rows < mask.rows) & (columns < mask.vectors * BUILD.mask_vector)
    given = tl.load(
        mask.pointer + rows.to(tl.int64) * mask.row_stride + columns * mask.column_stride, inside, 0
    )
    return (
        tl.where(given != 0, scores, -INFINITY) if BUILD.mask == tl.uint8 else scores + given.to(tl.float32)
    )


@triton.jit
def _mix(bits: tl.tensor) -> tl.tensor:
    bits = (bits ^ (bits >> 16)) * _FIRST_MIXER
    bits = (bits ^ (bits >> 13)) * _SECOND_MIXER
    return bits ^ (bits >> 16)


@triton.jit
def random_stream(extras: tl.tuple, sizes: tl.tuple, sequence: tl.tensor, head: tl.tensor) -> tl.tuple:
    seed = extras.seed.to(tl.pointer_type(tl.uint32))
    number = (extras.first_head + sequence.to(tl.int64) * sizes.heads + head).to(tl.uint32)
    return Stream(_mix(tl.load(seed) + number), tl.load(seed + 1))


@triton.jit
def is_kept(stream: tl.tuple, rows: tl.tensor, columns: tl.tensor, drop_below: tl.tensor) -> tl.tensor:
    bits = _mix(_mix(stream.for_queries + rows.to(tl.uint32)) ^ _mix(stream.for_keys + columns.to(tl.uint32)))
    return (bits >> _SPARE_BITS).to(tl.int32) >= drop_below
