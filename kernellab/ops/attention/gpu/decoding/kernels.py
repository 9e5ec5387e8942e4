"""Flash-Decoding (Dao, Haziza, Massa and Sizov 2023), with grouped heads (Ainslie 2023, arXiv:2305.13245).

A few queries make too few tiles to fill a card. So `decode` cuts the keys into parts, with a program for
each, and `merge` joins what these found. Both take the arguments of `attend`, with the address of the
`partials` in place of its extras, and the plan's `Split`.

From Hopper on both start `EARLY`, while the kernel before still runs, and wait for it in `gdc_wait`. That
hides most of the second launch.
"""

from typing import Any, NamedTuple

import torch

from kernellab.ops.attention.gpu.decoding import plan
from kernellab.ops.attention.gpu.jobs import Span, find_job, find_margins, find_spans
from kernellab.ops.attention.gpu.tiles import (
    INFINITY,
    LOG2_E,
    add_product,
    columns_of,
    load_tile,
    mask_matrix,
    matrix,
    row_pair,
    scaled,
    times_transposed,
    zero_margins,
    zero_tile,
)
from kernellab.ops.attention.gpu.visibility import add_mask, find_band, is_visible, needs_mask
from kernellab.runtime.any_triton import tl, triton

_LOWEST = tl.constexpr(torch.finfo(torch.float32).min)
_SPARE_WORDS = tl.constexpr(plan.SPARE_WORDS)


class Rows(NamedTuple):
    """Each query, once for every head of a group. All of them share one read of the keys."""

    span: Any
    key_head: Any
    numbers: Any
    """As a column. Row r is query `r // group`, in the group's head `r % group`."""
    exist: Any


class Parts(NamedTuple):
    """The keys that a sequence's queries see: where they begin, in how many tiles, and in how many parts."""

    begin: Any
    turns: Any
    number: Any


class Partial(NamedTuple):
    """The online softmax's state after some of the keys. `output` is not yet divided by `row_sum`."""

    output: Any
    row_max: Any
    row_sum: Any


@triton.jit
def decode(
    addresses: tl.tuple,
    bounds: tl.tuple,
    partials: tl.tensor,
    strides: tl.tuple,
    steps: tl.tuple,
    sizes: tl.tuple,
    grid: tl.tuple,
    terms: tl.tuple,
    split: tl.tuple,
    BUILD: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """The loop of `attend`, for one tile of `Rows` and one part of their keys."""
    ROWS: tl.constexpr = BUILD.outer
    KEY_TILE: tl.constexpr = BUILD.inner
    job = find_job(0, grid)
    if EARLY:
        tl.extra.cuda.gdc_wait()
        if split.parts > 1:  # Only for `merge`. Larger programs would pile up where there is room first.
            tl.extra.cuda.gdc_launch_dependents()
    margins = find_margins(bounds.query, steps.query, sizes.queries, sizes.sequences)
    spans = find_spans(bounds, steps, sizes, job.sequence)
    key_head, queries, keys = job.head, spans.query.length, spans.key.length
    tiles = tl.cdiv(split.rows, ROWS)
    part, first = job.rank // tiles, job.rank % tiles * ROWS
    band = find_band(terms, queries, keys, BUILD)
    parts = _find_parts(band, queries, keys, split, BUILD)
    if (first // sizes.group < queries) & (part < parts.number):
        numbers = first + tl.arange(0, ROWS)[:, None]
        rows = Rows(
            spans.query, key_head, numbers, (numbers // sizes.group < queries) & (numbers < split.rows)
        )
        token, head = _token_and_head(rows, sizes)
        source = matrix(addresses.query, strides.query, spans.query, head, sizes.dim, BUILD)
        query = [
            tl.load(*_across_heads(source, token, rows, piece, BUILD), 0.0) for piece in columns_of(BUILD)
        ]
        key_matrix = matrix(addresses.key, strides.key, spans.key, key_head, sizes.dim, BUILD)
        value_matrix = matrix(addresses.value, strides.value, spans.value, key_head, sizes.value_dim, BUILD)
        unmasked_begin, unmasked_stop = queries - 1 + band.lowest, tl.minimum(band.highest, keys - 1) + 1

        row_max = tl.full([ROWS], _LOWEST, tl.float32)
        row_sum = tl.zeros([ROWS], tl.float32)
        output = zero_tile(ROWS, BUILD)
        for turn in range(_turns_before(parts, part), _turns_before(parts, part + 1)):
            block = tl.multiple_of(parts.begin + tl.cast(turn, tl.int32) * KEY_TILE, KEY_TILE)
            columns = block + tl.arange(0, KEY_TILE)[None, :]
            key = load_tile(key_matrix, block, KEY_TILE, BUILD)
            value = load_tile(value_matrix, block, KEY_TILE, BUILD)
            scores = times_transposed(query, key, BUILD) * terms.scale
            if BUILD.mask is not None:
                mask = mask_matrix(addresses.mask, strides.mask, spans, head, BUILD)
                scores = add_mask(scores, mask, token, columns, BUILD)
            if needs_mask(block, unmasked_begin, unmasked_stop, BUILD):
                scores = tl.where(is_visible(token, columns, keys, band, BUILD), scores, -INFINITY)
            new_max = tl.maximum(row_max, tl.max(scores, 1))
            weights = tl.exp2((scores - new_max[:, None]) * LOG2_E)
            decay = tl.exp2((row_max - new_max) * LOG2_E)
            row_max, row_sum = new_max, row_sum * decay + tl.sum(weights, 1)
            output = add_product(scaled(output, decay[:, None]), weights, value, BUILD)

        found = Partial(output, row_max[:, None], row_sum[:, None])
        if split.parts == 1:
            _finish(addresses, strides, sizes, rows, found, BUILD)
        else:
            target = _stored(partials, sizes, split, rows, part, BUILD)
            for at in tl.static_range(len(output)):
                tl.store(target.output[at], output[at], rows.exist)
            tl.store(target.row_max, found.row_max, rows.exist)
            tl.store(target.row_sum, found.row_sum, rows.exist)
    if (margins.before > 0) | (margins.after > 0):
        for member in range(sizes.group):
            everything, own = Span(0, 0, sizes.queries), key_head * sizes.group + member
            whole = matrix(addresses.output, strides.output, everything, own, sizes.value_dim, BUILD)
            zero_margins(whole, margins, job, BUILD)


@triton.jit
def merge(
    addresses: tl.tuple,
    bounds: tl.tuple,
    partials: tl.tensor,
    strides: tl.tuple,
    steps: tl.tuple,
    sizes: tl.tuple,
    grid: tl.tuple,
    terms: tl.tuple,
    split: tl.tuple,
    BUILD: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """Join one row's parts, in the same order on every run. With `decay[p] = exp(row_max[p] - max(row_max))`:

    O = sum(decay[p] * output[p]) / sum(decay[p] * row_sum[p])
    """
    LANES: tl.constexpr = 16
    number, key_heads = tl.program_id(0) % split.rows, sizes.heads // sizes.group
    sequence, key_head = (
        tl.program_id(0) // split.rows // key_heads,
        tl.program_id(0) // split.rows % key_heads,
    )
    spans = find_spans(bounds, steps, sizes, sequence)
    queries, keys = spans.query.length, spans.key.length
    parts = _find_parts(find_band(terms, queries, keys, BUILD), queries, keys, split, BUILD)
    if EARLY:
        tl.extra.cuda.gdc_wait()  # The offsets could be read before, as `decode` has waited for them.
    if number // sizes.group < queries:
        row = Rows(spans.query, key_head, tl.full([1, 1], number, tl.int32), tl.full([1, 1], True, tl.int1))
        # Each lane merges parts of its own, so that threads have to meet only at the end.
        row_max = tl.full([LANES, 1], _LOWEST, tl.float32)
        row_sum = tl.zeros([LANES, 1], tl.float32)
        output = zero_tile(LANES, BUILD)
        for first in range(0, parts.number, LANES):
            part = first + tl.arange(0, LANES)[:, None]
            source, exists = _stored(partials, sizes, split, row, part, BUILD), part < parts.number
            outputs = [tl.load(pointers, exists, 0.0) for pointers in source.output]
            maxima, sums = tl.load(source.row_max, exists, _LOWEST), tl.load(source.row_sum, exists, 0.0)
            new_max = tl.maximum(row_max, maxima)
            old, new = tl.exp2((row_max - new_max) * LOG2_E), tl.exp2((maxima - new_max) * LOG2_E)
            output = _added(scaled(output, old), scaled(outputs, new))
            row_max, row_sum = new_max, row_sum * old + sums * new
        greatest = tl.max(row_max, 0)[None, :]
        decay = tl.exp2((row_max - greatest) * LOG2_E)
        output = [tl.sum(piece * decay, 0)[None, :] for piece in output]
        whole = Partial(output, greatest, tl.sum(row_sum * decay, 0)[None, :])
        _finish(addresses, strides, sizes, row, whole, BUILD)


@triton.jit
def _find_parts(
    band: tl.tuple, queries: tl.tensor, keys: tl.tensor, split: tl.tuple, BUILD: tl.constexpr
) -> tl.tuple:
    """The plan knows only the longest sequence. A shorter one has fewer parts, and leaves programs idle."""
    begin = tl.maximum(band.lowest, 0) // BUILD.inner * BUILD.inner if BUILD.windowed else 0
    turns = tl.cdiv(tl.maximum(keys - begin, 1), BUILD.inner)
    return Parts(begin, turns, tl.minimum(tl.cdiv(turns, split.turns), split.parts))


@triton.jit
def _turns_before(parts: tl.tuple, part: tl.tensor) -> tl.tensor:
    """No two parts differ by more than a turn."""
    return parts.turns // parts.number * part + tl.minimum(parts.turns % parts.number, part)


@triton.jit
def _token_and_head(rows: tl.tuple, sizes: tl.tuple) -> tl.tuple:
    return rows.numbers // sizes.group, rows.key_head * sizes.group + rows.numbers % sizes.group


@triton.jit
def _across_heads(
    heads: tl.tuple, token: tl.tensor, rows: tl.tuple, columns: tl.tensor, BUILD: tl.constexpr
) -> tl.tuple:
    """Pointers to one token of each of several heads' matrices, and which of these elements exist."""
    pointers = heads.pointer + token.to(tl.int64) * heads.row_stride + columns * heads.column_stride
    return pointers, (columns < heads.vectors * BUILD.vector) & rows.exist


@triton.jit
def _added(left: tl.tuple, right: tl.tuple) -> tl.tuple:
    pieces: tl.tuple = ()
    for at in tl.static_range(len(left)):
        pieces += (left[at] + right[at],)
    return pieces


@triton.jit
def _stored(
    partials: tl.tensor,
    sizes: tl.tuple,
    split: tl.tuple,
    rows: tl.tuple,
    part: tl.tensor,
    BUILD: tl.constexpr,
) -> tl.tuple:
    """Pointers to a `Partial` in the array of (sequences, key heads, rows, parts, words)."""
    row = (rows.span.sequence * (sizes.heads // sizes.group) + rows.key_head) * split.rows + rows.numbers
    first = tl.multiple_of(partials.to(tl.pointer_type(tl.float32)), 16)
    words = first + (row * split.parts + part) * (BUILD.columns + _SPARE_WORDS)
    output = [words + columns for columns in columns_of(BUILD)]
    return Partial(output, words + BUILD.columns, words + (BUILD.columns + 1))


@triton.jit
def _finish(
    addresses: tl.tuple,
    strides: tl.tuple,
    sizes: tl.tuple,
    rows: tl.tuple,
    whole: tl.tuple,
    BUILD: tl.constexpr,
) -> None:
    token, head = _token_and_head(rows, sizes)
    target = matrix(addresses.output, strides.output, rows.span, head, sizes.value_dim, BUILD)
    output = scaled(whole.output, tl.where(whole.row_sum == 0, 0.0, 1 / whole.row_sum))
    for at in tl.static_range(len(output)):
        pointers, inside = _across_heads(target, token, rows, columns_of(BUILD)[at], BUILD)
        tl.store(pointers, output[at].to(BUILD.dtype), inside)
    if addresses.statistics != 0:
        row_maxes, log_sums = row_pair(addresses.statistics, strides.statistics, rows.span, head)
        tl.store(row_maxes + token, whole.row_max, rows.exist)
        tl.store(log_sums + token, tl.where(whole.row_sum == 0, INFINITY, tl.log2(whole.row_sum)), rows.exist)
