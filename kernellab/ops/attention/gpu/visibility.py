"""Which weights count: the band of keys that a query sees, a mask, and dropout."""

from typing import Any, NamedTuple

from kernellab.ops.attention import operands
from kernellab.ops.attention.gpu.tiles import INFINITY
from kernellab.ops.attention.operands import Band
from kernellab.runtime.any_triton import tl, triton

_NO_LIMIT = tl.constexpr(operands.NO_LIMIT)
_FIRST_MIXER, _SECOND_MIXER = map(tl.constexpr, operands.MIXERS)
_SPARE_BITS = tl.constexpr(32 - operands.DROPOUT_BITS)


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
