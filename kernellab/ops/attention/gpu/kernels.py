"""FlashAttention-2 in Triton (Dao 2023, arXiv:2307.08691). Read `attend` first.

The kernels take the same arguments, whose fields `operands.py` and `plan.py` name: the `addresses` and
`strides` of the `Operands`, each side's `bounds` and their `steps`, `Extras`, `Sizes`, `Grid`, `Terms`, and
the `Build` that they are compiled for. Strides and head dims are counted in vectors.
"""

import torch

from kernellab.ops.attention.gpu.jobs import Span, find_job, find_margins, find_spans, is_taken
from kernellab.ops.attention.gpu.tiles import (
    INFINITY,
    LOG2_E,
    add_product,
    descriptor,
    load_tile,
    mask_matrix,
    matrix,
    row_dots,
    row_pair,
    scaled,
    store_tile,
    times_transposed,
    zero_margins,
    zero_tile,
)
from kernellab.ops.attention.gpu.visibility import (
    add_mask,
    find_band,
    find_keys,
    find_queries,
    is_kept,
    is_visible,
    needs_mask,
    random_stream,
)
from kernellab.runtime.any_triton import tl, triton

# A maximum that starts finite never meets a hidden score as -inf minus -inf.
_LOWEST = tl.constexpr(torch.finfo(torch.float32).min)


@triton.jit
def attend(
    addresses: tl.tuple,
    bounds: tl.tuple,
    extras: tl.tuple,
    strides: tl.tuple,
    steps: tl.tuple,
    sizes: tl.tuple,
    grid: tl.tuple,
    terms: tl.tuple,
    BUILD: tl.constexpr,
) -> None:
    """`O = softmax(Q @ K.T * scale + mask) @ V` for a tile of queries: the paper's algorithm 1.

    The softmax is online (Milakov and Gimelshein 2018, arXiv:1805.02867). With each tile of scores S:

        new_max = max(row_max, max(S))        P = exp(S - new_max)        decay = exp(row_max - new_max)
        row_sum = row_sum * decay + sum(P)    O = O * decay + P @ V

    At the end O is divided by `row_sum`. Unlike the paper, we work in powers of 2, which the hardware has,
    and may keep the log-sum-exp as two numbers.
    """
    QUERY_TILE: tl.constexpr = BUILD.outer
    KEY_TILE: tl.constexpr = BUILD.inner
    job = find_job(extras.listing, grid)
    margins = find_margins(bounds.query, steps.query, sizes.queries, sizes.sequences)
    spans = find_spans(bounds, steps, sizes, job.sequence)
    head, queries, keys = job.head, spans.query.length, spans.key.length
    # The last tile has rank 0, because a causal one sees the most keys.
    first = (tl.cdiv(queries, QUERY_TILE) - 1 - job.rank) * QUERY_TILE
    if (first >= 0) & is_taken(grid, spans):
        rows, key_head = first + tl.arange(0, QUERY_TILE), head // sizes.group
        source = matrix(addresses.query, strides.query, spans.query, head, sizes.dim, BUILD)
        query = load_tile(source, first, QUERY_TILE, BUILD)
        key_matrix = matrix(addresses.key, strides.key, spans.key, key_head, sizes.dim, BUILD)
        value_matrix = matrix(addresses.value, strides.value, spans.value, key_head, sizes.value_dim, BUILD)
        band = find_band(terms, queries, keys, BUILD)
        seen = find_keys(first, keys, band, BUILD)
        # A scale that is not positive cannot wait until the maximum is found.
        unmasked_stop = tl.where(terms.scale > 0, seen.unmasked_stop, 0)
        if BUILD.dropout:
            stream = random_stream(extras, sizes, job.sequence, head)
        if BUILD.tma:
            key_descriptor = descriptor(key_matrix, KEY_TILE, BUILD.columns, BUILD)
            value_descriptor = descriptor(value_matrix, KEY_TILE, BUILD.columns, BUILD)

        row_max = tl.full([QUERY_TILE], _LOWEST, tl.float32)
        row_sum = tl.zeros([QUERY_TILE], tl.float32)
        output = zero_tile(QUERY_TILE, BUILD)
        for turn in range(0 if BUILD.once else seen.begin, KEY_TILE if BUILD.once else seen.stop, KEY_TILE):
            block = tl.multiple_of(tl.cast(turn, tl.int32), KEY_TILE)
            columns = block + tl.arange(0, KEY_TILE)[None, :]
            if BUILD.tma:
                key, value = (key_descriptor.load([block, 0]),), (value_descriptor.load([block, 0]),)
            else:
                key = load_tile(key_matrix, block, KEY_TILE, BUILD)
                value = load_tile(value_matrix, block, KEY_TILE, BUILD)
            scores = times_transposed(query, key, BUILD)
            if BUILD.careful:
                scores *= terms.scale
                if BUILD.mask is not None:
                    mask = mask_matrix(addresses.mask, strides.mask, spans, head, BUILD)
                    scores = add_mask(scores, mask, rows[:, None], columns, BUILD)
                scores = tl.where(is_visible(rows[:, None], columns, keys, band, BUILD), scores, -INFINITY)
                new_max = tl.maximum(row_max, tl.max(scores, 1))
                weights = tl.exp2((scores - new_max[:, None]) * LOG2_E)
                decay = tl.exp2((row_max - new_max) * LOG2_E)
            else:
                # Maxima are exponents of 2 here, so that one multiply-add turns a score into one.
                factor = terms.scale * LOG2_E
                if needs_mask(block, seen.unmasked_begin, unmasked_stop, BUILD):
                    visible = is_visible(rows[:, None], columns, keys, band, BUILD)
                    scores, factor = tl.where(visible, scores * factor, -INFINITY), 1.0
                new_max = tl.maximum(row_max, tl.max(scores, 1) * factor)
                weights, decay = tl.exp2(scores * factor - new_max[:, None]), tl.exp2(row_max - new_max)
            row_max, row_sum = new_max, row_sum * decay + tl.sum(weights, 1)
            if BUILD.dropout:
                weights = tl.where(is_kept(stream, rows[:, None], columns, terms.drop_below), weights, 0.0)
            output = add_product(scaled(output, decay[:, None]), weights, value, BUILD)

        output = scaled(output, tl.where(row_sum == 0, 0.0, terms.boost / row_sum)[:, None])
        target = matrix(addresses.output, strides.output, spans.query, head, sizes.value_dim, BUILD)
        store_tile(target, first, output, BUILD)
        if addresses.statistics != 0:
            row_maxes, log_sums = row_pair(addresses.statistics, strides.statistics, spans.query, head)
            log_sum = tl.where(row_sum == 0, INFINITY, tl.log2(row_sum))
            tl.store(row_maxes + rows, row_max if BUILD.careful else 0.0, rows < queries)
            tl.store(log_sums + rows, log_sum if BUILD.careful else log_sum + row_max, rows < queries)
    whole = matrix(addresses.output, strides.output, Span(0, 0, sizes.queries), head, sizes.value_dim, BUILD)
    zero_margins(whole, margins, job, BUILD)


@triton.jit
def query_gradients(
    addresses: tl.tuple,
    bounds: tl.tuple,
    extras: tl.tuple,
    strides: tl.tuple,
    steps: tl.tuple,
    sizes: tl.tuple,
    grid: tl.tuple,
    terms: tl.tuple,
    BUILD: tl.constexpr,
) -> None:
    """dQ for a tile of queries, after the paper's algorithm 2. The weights P come from the log-sum-exp.

        delta = sum(dO * O)    dP = dO @ V.T    dS = P * (dP - delta)    dQ = dS @ K * scale

    The paper adds to dQ atomically, from the kernel for dK and dV. We compute P in both kernels instead, so
    that every run gives the same bits. This one runs first, and leaves `delta` for the other.
    """
    QUERY_TILE: tl.constexpr = BUILD.outer
    KEY_TILE: tl.constexpr = BUILD.inner
    job = find_job(extras.listing, grid)
    margins = find_margins(bounds.query, steps.query, sizes.queries, sizes.sequences)
    spans = find_spans(bounds, steps, sizes, job.sequence)
    head, span, queries, keys = job.head, spans.query, spans.query.length, spans.key.length
    first = (tl.cdiv(queries, QUERY_TILE) - 1 - job.rank) * QUERY_TILE
    if (first >= 0) & is_taken(grid, spans):
        rows, key_head = first + tl.arange(0, QUERY_TILE), head // sizes.group
        source = matrix(addresses.query, strides.query, span, head, sizes.dim, BUILD)
        query = load_tile(source, first, QUERY_TILE, BUILD)
        source = matrix(
            addresses.output_gradient, strides.output_gradient, span, head, sizes.value_dim, BUILD
        )
        output_gradient = load_tile(source, first, QUERY_TILE, BUILD)
        source = matrix(addresses.output, strides.output, span, head, sizes.value_dim, BUILD)
        output = load_tile(source, first, QUERY_TILE, BUILD)
        row_maxes, log_sums = row_pair(addresses.statistics, strides.statistics, span, head)
        row_max = tl.load(row_maxes + rows * strides.statistics.token, rows < queries, 0.0)
        log_sum = tl.load(log_sums + rows * strides.statistics.token, rows < queries, INFINITY)
        if not BUILD.careful:
            log_sum = tl.where(log_sum == INFINITY, log_sum, log_sum + row_max * LOG2_E)
        delta = row_dots(output_gradient, output)
        deltas, log_sums = row_pair(addresses.row_terms, strides.row_terms, span, head)
        tl.store(deltas + rows, delta, rows < queries)
        tl.store(log_sums + rows, log_sum, rows < queries)

        key_matrix = matrix(addresses.key, strides.key, spans.key, key_head, sizes.dim, BUILD)
        value_matrix = matrix(addresses.value, strides.value, spans.value, key_head, sizes.value_dim, BUILD)
        band = find_band(terms, queries, keys, BUILD)
        seen = find_keys(first, keys, band, BUILD)
        if BUILD.dropout:
            stream = random_stream(extras, sizes, job.sequence, head)
        query_gradient = zero_tile(QUERY_TILE, BUILD)
        for turn in range(0 if BUILD.once else seen.begin, KEY_TILE if BUILD.once else seen.stop, KEY_TILE):
            block = tl.multiple_of(tl.cast(turn, tl.int32), KEY_TILE)
            columns = block + tl.arange(0, KEY_TILE)[None, :]
            key = load_tile(key_matrix, block, KEY_TILE, BUILD)
            value = load_tile(value_matrix, block, KEY_TILE, BUILD)
            scores = times_transposed(query, key, BUILD)
            weight_gradients = times_transposed(output_gradient, value, BUILD)
            if BUILD.careful:
                scores *= terms.scale
                if BUILD.mask is not None:
                    mask = mask_matrix(addresses.mask, strides.mask, spans, head, BUILD)
                    scores = add_mask(scores, mask, rows[:, None], columns, BUILD)
                weights = tl.exp2((scores - row_max[:, None]) * LOG2_E - log_sum[:, None])
            else:
                weights = tl.exp2(scores * (terms.scale * LOG2_E) - log_sum[:, None])
            if needs_mask(block, seen.unmasked_begin, seen.unmasked_stop, BUILD):
                weights = tl.where(is_visible(rows[:, None], columns, keys, band, BUILD), weights, 0.0)
            if BUILD.dropout:
                kept = is_kept(stream, rows[:, None], columns, terms.drop_below)
                weight_gradients = tl.where(kept, weight_gradients * terms.boost, 0.0)
            score_gradients = weights * (weight_gradients - delta[:, None])
            query_gradient = add_product(query_gradient, score_gradients, key, BUILD)
        target = matrix(addresses.query_gradient, strides.query_gradient, span, head, sizes.dim, BUILD)
        store_tile(target, first, scaled(query_gradient, terms.scale), BUILD)
    span = Span(0, 0, sizes.queries)
    whole = matrix(addresses.query_gradient, strides.query_gradient, span, head, sizes.dim, BUILD)
    zero_margins(whole, margins, job, BUILD)


@triton.jit
def key_gradients(
    addresses: tl.tuple,
    bounds: tl.tuple,
    extras: tl.tuple,
    strides: tl.tuple,
    steps: tl.tuple,
    sizes: tl.tuple,
    grid: tl.tuple,
    terms: tl.tuple,
    BUILD: tl.constexpr,
) -> None:
    """dK and dV for a tile of keys, summed over the query heads that share them: the paper's algorithm 2.

        dV = P.T @ dO    dK = dS.T @ Q * scale

    P and dS are as in `query_gradients`, but are computed transposed, with a row for each key.
    """
    KEY_TILE: tl.constexpr = BUILD.outer
    QUERY_TILE: tl.constexpr = BUILD.inner
    job = find_job(extras.listing, grid)
    key_margins = find_margins(bounds.key, steps.key, sizes.keys, sizes.sequences)
    value_margins = find_margins(bounds.value, steps.value, sizes.value_rows, sizes.sequences)
    spans = find_spans(bounds, steps, sizes, job.sequence)
    key_head, span, queries, keys = job.head, spans.query, spans.query.length, spans.key.length
    dim, value_dim, first = sizes.dim, sizes.value_dim, job.rank * KEY_TILE
    if (first < keys) & is_taken(grid, spans):
        columns, last = first + tl.arange(0, KEY_TILE)[:, None], first + (KEY_TILE - 1)
        source = matrix(addresses.key, strides.key, spans.key, key_head, dim, BUILD)
        key = load_tile(source, first, KEY_TILE, BUILD)
        source = matrix(addresses.value, strides.value, spans.value, key_head, value_dim, BUILD)
        value = load_tile(source, first, KEY_TILE, BUILD)
        band = find_band(terms, queries, keys, BUILD)
        begin, stop = find_queries(first, queries, band, BUILD)
        key_gradient = zero_tile(KEY_TILE, BUILD)
        value_gradient = zero_tile(KEY_TILE, BUILD)
        for member in range(sizes.group if BUILD.grouped else 1):
            head = key_head * sizes.group + member
            query_matrix = matrix(addresses.query, strides.query, span, head, dim, BUILD)
            gradients = matrix(
                addresses.output_gradient, strides.output_gradient, span, head, value_dim, BUILD
            )
            deltas, log_sums = row_pair(addresses.row_terms, strides.row_terms, span, head)
            if BUILD.dropout:
                stream = random_stream(extras, sizes, job.sequence, head)
            for turn in range(0 if BUILD.once else begin, QUERY_TILE if BUILD.once else stop, QUERY_TILE):
                block = tl.cast(turn, tl.int32)
                rows = block + tl.arange(0, QUERY_TILE)
                query = load_tile(query_matrix, block, QUERY_TILE, BUILD)
                output_gradient = load_tile(gradients, block, QUERY_TILE, BUILD)
                # A row past the end has a query and a gradient of zeros, so its weights add nothing.
                log_sum = tl.load(log_sums + rows, rows < queries, 0.0)[None, :]
                delta = tl.load(deltas + rows, rows < queries, 0.0)[None, :]
                scores = times_transposed(key, query, BUILD)
                weight_gradients = times_transposed(value, output_gradient, BUILD)
                if BUILD.careful:
                    scores *= terms.scale
                    if BUILD.mask is not None:
                        mask = mask_matrix(addresses.mask, strides.mask, spans, head, BUILD)
                        scores = add_mask(scores, mask, rows[None, :], columns, BUILD)
                    row_maxes, _ = row_pair(addresses.statistics, strides.statistics, span, head)
                    row_max = tl.load(row_maxes + rows * strides.statistics.token, rows < queries, 0.0)
                    weights = tl.exp2((scores - row_max[None, :]) * LOG2_E - log_sum)
                else:
                    weights = tl.exp2(scores * (terms.scale * LOG2_E) - log_sum)
                if last - block > band.highest:
                    weights = tl.where(columns - band.highest <= rows[None, :], weights, 0.0)
                if BUILD.windowed:  # noqa: SIM102  (The first is decided while compiling.)
                    if first - (block + QUERY_TILE - 1) < band.lowest:
                        weights = tl.where(columns >= rows[None, :] + band.lowest, weights, 0.0)
                used = weights
                if BUILD.dropout:
                    kept = is_kept(stream, rows[None, :], columns, terms.drop_below)
                    used = tl.where(kept, weights, 0.0)
                    weight_gradients = tl.where(kept, weight_gradients * terms.boost, 0.0)
                value_gradient = add_product(value_gradient, used, output_gradient, BUILD)
                key_gradient = add_product(key_gradient, weights * (weight_gradients - delta), query, BUILD)
        target = matrix(addresses.key_gradient, strides.key_gradient, spans.key, key_head, dim, BUILD)
        store_tile(target, first, scaled(key_gradient, terms.scale), BUILD)
        target = matrix(
            addresses.value_gradient, strides.value_gradient, spans.value, key_head, value_dim, BUILD
        )
        store_tile(target, first, scaled(value_gradient, terms.boost), BUILD)
    span = Span(0, 0, sizes.keys)
    whole = matrix(addresses.key_gradient, strides.key_gradient, span, key_head, dim, BUILD)
    zero_margins(whole, key_margins, job, BUILD)
    span = Span(0, 0, sizes.value_rows)
    whole = matrix(addresses.value_gradient, strides.value_gradient, span, key_head, value_dim, BUILD)
    zero_margins(whole, value_margins, job, BUILD)
