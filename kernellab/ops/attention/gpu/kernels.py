"""The Triton kernels of attention. `tiles` describes their arguments, and `plan` launches them."""

import torch

from kernellab.ops.attention import walk
from kernellab.ops.attention.gpu.tiles import (
    DIM,
    GROUP,
    INFINITY,
    KEY,
    LISTING,
    LOG2_E,
    MASK,
    OUTPUT,
    QUERY,
    SLOTS,
    STATISTICS,
    VALUE,
    VALUE_DIM,
    add_mask,
    bulk_source,
    find_tile,
    is_kept,
    is_taken,
    is_visible,
    load_rows,
    matrix,
    outside,
    planes,
    product,
    random_stream,
    span,
    store_rows,
    zero_outside,
)
from kernellab.runtime.any_triton import tl, triton

OUTPUT_GRADIENT, QUERY_GRADIENT, KEY_GRADIENT, VALUE_GRADIENT, ROW_TERMS = map(
    tl.constexpr, range(walk.OUTPUT_GRADIENT, walk.ROW_TERMS + 1)
)
# A peak that starts finite never meets a hidden score as -inf minus -inf.
_LOWEST = tl.constexpr(torch.finfo(torch.float32).min)


@triton.jit
def attend(
    operands: tl.tuple,
    bounds: tl.tuple,
    extras: tl.tuple,
    strides: tl.tuple,
    steps: tl.tuple,
    sizes: tl.tuple,
    grid: tl.tuple,
    terms: tl.tuple,
    BUILD: tl.constexpr,
) -> None:
    """`softmax(query @ key.T * scale + mask) @ value` for a tile of queries, with an online softmax.

    Each row keeps the `peak` of its scores so far, and the `total` of `exp(score - peak)`. When a tile of
    keys raises the peak, what was summed before it decays by `exp(old peak - new peak)`.
    """
    OWNED: tl.constexpr = BUILD.owned
    PASSING: tl.constexpr = BUILD.passing
    COLUMNS: tl.constexpr = BUILD.columns
    slot, sequence, head, rank = find_tile(extras[LISTING], grid)
    edges = outside(bounds, steps, sizes, QUERY)
    start, queries = span(bounds, steps, sizes, QUERY, sequence)
    key_start, keys = span(bounds, steps, sizes, KEY, sequence)
    value_start, values = span(bounds, steps, sizes, VALUE, sequence)
    causal, drop_below, scale, boost = terms
    # The last tile has rank 0, because a causal one sees the most keys.
    first = (tl.cdiv(queries, OWNED) - 1 - rank) * OWNED
    if (first >= 0) & is_taken(grid, sequence, queries, keys):
        keys, place, rows = tl.minimum(keys, values), (sequence, head, start), first + tl.arange(0, OWNED)
        query = load_rows(
            matrix(operands, strides, QUERY, place, BUILD), first, queries, sizes[DIM], OWNED, BUILD
        )
        key_matrix = matrix(operands, strides, KEY, (sequence, head // sizes[GROUP], key_start), BUILD)
        value_matrix = matrix(operands, strides, VALUE, (sequence, head // sizes[GROUP], value_start), BUILD)
        stop = tl.where(causal != 0, tl.minimum(keys, first + OWNED), keys)
        # Every row sees this many keys. A scale that is not positive cannot wait until the peak is found.
        unmasked = tl.where(scale > 0, tl.where(causal != 0, tl.minimum(keys, first + 1), keys), 0)
        if BUILD.dropout:
            stream = random_stream(extras, sizes, sequence, head)
        if BUILD.bulk:
            bulk_keys = bulk_source(key_matrix, keys, sizes[DIM], PASSING, COLUMNS, BUILD)
            bulk_values = bulk_source(value_matrix, keys, sizes[VALUE_DIM], PASSING, COLUMNS, BUILD)

        peak = tl.full([OWNED], _LOWEST, tl.float32)
        total = tl.zeros([OWNED], tl.float32)
        sums = tl.zeros([OWNED, COLUMNS], tl.float32)
        for turn in range(0, PASSING if BUILD.once else stop, PASSING):
            block = tl.multiple_of(tl.cast(turn, tl.int32), PASSING)
            columns = block + tl.arange(0, PASSING)[None, :]
            if BUILD.bulk:
                key, value = bulk_keys.load([block, 0]), bulk_values.load([block, 0])
            else:
                key = load_rows(key_matrix, block, keys, sizes[DIM], PASSING, BUILD)
                value = load_rows(value_matrix, block, keys, sizes[VALUE_DIM], PASSING, BUILD)
            scores = product(query, tl.trans(key), None, BUILD)
            if BUILD.careful:
                mask = matrix(operands, strides, MASK, place, BUILD)
                scores = add_mask(scores * scale, mask, rows[:, None], columns, (queries, keys), BUILD)
                scores = tl.where(is_visible(rows[:, None], columns, keys, causal), scores, -INFINITY)
                raised = tl.maximum(peak, tl.max(scores, 1))
                weights = tl.exp2((scores - raised[:, None]) * LOG2_E)
                decay = tl.exp2((peak - raised) * LOG2_E)
            else:
                # Peaks are powers of 2 here, so that one multiply-add makes a score an exponent.
                factor = scale * LOG2_E
                if block + PASSING > unmasked:
                    visible = is_visible(rows[:, None], columns, keys, causal)
                    scores, factor = tl.where(visible, scores * factor, -INFINITY), 1.0
                raised = tl.maximum(peak, tl.max(scores, 1) * factor)
                weights, decay = tl.exp2(scores * factor - raised[:, None]), tl.exp2(peak - raised)
            peak, total = raised, total * decay + tl.sum(weights, 1)
            if BUILD.dropout:
                weights = tl.where(is_kept(stream, rows[:, None], columns, drop_below), weights, 0.0)
            sums = product(weights, value, sums * decay[:, None], BUILD)

        sums *= tl.where(total == 0, 0.0, boost / total)[:, None]
        store_rows(
            matrix(operands, strides, OUTPUT, place, BUILD), first, queries, sizes[VALUE_DIM], sums, BUILD
        )
        if operands[STATISTICS] != 0:
            peaks, levels = planes(operands, strides, STATISTICS, place)
            level = tl.where(total == 0, INFINITY, tl.log2(total))
            tl.store(peaks + rows, peak if BUILD.careful else 0.0, rows < queries)
            tl.store(levels + rows, level if BUILD.careful else level + peak, rows < queries)
    zero_outside(
        matrix(operands, strides, OUTPUT, (0, head, 0), BUILD),
        edges,
        sizes[VALUE_DIM],
        slot,
        grid[SLOTS],
        BUILD,
    )


@triton.jit
def query_gradients(
    operands: tl.tuple,
    bounds: tl.tuple,
    extras: tl.tuple,
    strides: tl.tuple,
    steps: tl.tuple,
    sizes: tl.tuple,
    grid: tl.tuple,
    terms: tl.tuple,
    BUILD: tl.constexpr,
) -> None:
    """`slopes @ key * scale`, where a score's slope is `weight * (gradient @ value - drift)`.

    A row's drift is `gradient @ output`. It is stored for `key_gradients`, beside the row's level.
    """
    OWNED: tl.constexpr = BUILD.owned
    PASSING: tl.constexpr = BUILD.passing
    COLUMNS: tl.constexpr = BUILD.columns
    slot, sequence, head, rank = find_tile(extras[LISTING], grid)
    edges = outside(bounds, steps, sizes, QUERY)
    start, queries = span(bounds, steps, sizes, QUERY, sequence)
    key_start, keys = span(bounds, steps, sizes, KEY, sequence)
    value_start, values = span(bounds, steps, sizes, VALUE, sequence)
    causal, drop_below, scale, boost = terms
    first = (tl.cdiv(queries, OWNED) - 1 - rank) * OWNED
    if (first >= 0) & is_taken(grid, sequence, queries, keys):
        keys, place, rows = tl.minimum(keys, values), (sequence, head, start), first + tl.arange(0, OWNED)
        query = load_rows(
            matrix(operands, strides, QUERY, place, BUILD), first, queries, sizes[DIM], OWNED, BUILD
        )
        source = matrix(operands, strides, OUTPUT_GRADIENT, place, BUILD)
        gradient = load_rows(source, first, queries, sizes[VALUE_DIM], OWNED, BUILD)
        source = matrix(operands, strides, OUTPUT, place, BUILD)
        output = load_rows(source, first, queries, sizes[VALUE_DIM], OWNED, BUILD)
        peaks, levels = planes(operands, strides, STATISTICS, place)
        peak, level = (
            tl.load(peaks + rows, rows < queries, 0.0),
            tl.load(levels + rows, rows < queries, INFINITY),
        )
        if not BUILD.careful:
            level = tl.where(level == INFINITY, level, level + peak * LOG2_E)
        drift = tl.sum(gradient.to(tl.float32) * output.to(tl.float32), 1)
        drifts, levels = planes(operands, strides, ROW_TERMS, place)
        tl.store(drifts + rows, drift, rows < queries)
        tl.store(levels + rows, level, rows < queries)

        key_matrix = matrix(operands, strides, KEY, (sequence, head // sizes[GROUP], key_start), BUILD)
        value_matrix = matrix(operands, strides, VALUE, (sequence, head // sizes[GROUP], value_start), BUILD)
        stop = tl.where(causal != 0, tl.minimum(keys, first + OWNED), keys)
        unmasked = tl.where(causal != 0, tl.minimum(keys, first + 1), keys)
        if BUILD.dropout:
            stream = random_stream(extras, sizes, sequence, head)
        sums = tl.zeros([OWNED, COLUMNS], tl.float32)
        for turn in range(0, PASSING if BUILD.once else stop, PASSING):
            block = tl.multiple_of(tl.cast(turn, tl.int32), PASSING)
            columns = block + tl.arange(0, PASSING)[None, :]
            key = load_rows(key_matrix, block, keys, sizes[DIM], PASSING, BUILD)
            value = load_rows(value_matrix, block, keys, sizes[VALUE_DIM], PASSING, BUILD)
            scores = product(query, tl.trans(key), None, BUILD)
            pulls = product(gradient, tl.trans(value), None, BUILD)
            if BUILD.careful:
                mask = matrix(operands, strides, MASK, place, BUILD)
                scores = add_mask(scores * scale, mask, rows[:, None], columns, (queries, keys), BUILD)
                weights = tl.exp2((scores - peak[:, None]) * LOG2_E - level[:, None])
            else:
                weights = tl.exp2(scores * (scale * LOG2_E) - level[:, None])
            if block + PASSING > unmasked:
                weights = tl.where(is_visible(rows[:, None], columns, keys, causal), weights, 0.0)
            if BUILD.dropout:
                pulls = tl.where(is_kept(stream, rows[:, None], columns, drop_below), pulls * boost, 0.0)
            sums = product(weights * (pulls - drift[:, None]), key, sums, BUILD)
        target = matrix(operands, strides, QUERY_GRADIENT, place, BUILD)
        store_rows(target, first, queries, sizes[DIM], sums * scale, BUILD)
    target = matrix(operands, strides, QUERY_GRADIENT, (0, head, 0), BUILD)
    zero_outside(target, edges, sizes[DIM], slot, grid[SLOTS], BUILD)


@triton.jit
def key_gradients(
    operands: tl.tuple,
    bounds: tl.tuple,
    extras: tl.tuple,
    strides: tl.tuple,
    steps: tl.tuple,
    sizes: tl.tuple,
    grid: tl.tuple,
    terms: tl.tuple,
    BUILD: tl.constexpr,
) -> None:
    """`slopes.T @ query * scale` and `weights.T @ gradient` for a tile of keys, summed over a group of heads.

    Scores are worked out transposed. No two programs add to one gradient, so every run gives the same bits.
    """
    OWNED: tl.constexpr = BUILD.owned
    PASSING: tl.constexpr = BUILD.passing
    COLUMNS: tl.constexpr = BUILD.columns
    slot, sequence, shared_head, rank = find_tile(extras[LISTING], grid)
    key_edges, value_edges = outside(bounds, steps, sizes, KEY), outside(bounds, steps, sizes, VALUE)
    start, queries = span(bounds, steps, sizes, QUERY, sequence)
    key_start, keys = span(bounds, steps, sizes, KEY, sequence)
    value_start, values = span(bounds, steps, sizes, VALUE, sequence)
    causal, drop_below, scale, boost = terms
    first = rank * OWNED
    if (first < keys) & is_taken(grid, sequence, queries, keys):
        keys, columns = tl.minimum(keys, values), first + tl.arange(0, OWNED)[:, None]
        key_place, value_place = (sequence, shared_head, key_start), (sequence, shared_head, value_start)
        source = matrix(operands, strides, KEY, key_place, BUILD)
        key = load_rows(source, first, keys, sizes[DIM], OWNED, BUILD)
        source = matrix(operands, strides, VALUE, value_place, BUILD)
        value = load_rows(source, first, keys, sizes[VALUE_DIM], OWNED, BUILD)
        key_sums = tl.zeros([OWNED, COLUMNS], tl.float32)
        value_sums = tl.zeros([OWNED, COLUMNS], tl.float32)
        for member in range(sizes[GROUP] if BUILD.grouped else 1):
            head = shared_head * sizes[GROUP] + member
            place = (sequence, head, start)
            query_matrix = matrix(operands, strides, QUERY, place, BUILD)
            gradient_matrix = matrix(operands, strides, OUTPUT_GRADIENT, place, BUILD)
            drifts, levels = planes(operands, strides, ROW_TERMS, place)
            if BUILD.dropout:
                stream = random_stream(extras, sizes, sequence, head)
            begin = tl.where(causal != 0, first, 0)
            for turn in range(0 if BUILD.once else begin, PASSING if BUILD.once else queries, PASSING):
                block = tl.cast(turn, tl.int32)
                rows = block + tl.arange(0, PASSING)
                query = load_rows(query_matrix, block, queries, sizes[DIM], PASSING, BUILD)
                gradient = load_rows(gradient_matrix, block, queries, sizes[VALUE_DIM], PASSING, BUILD)
                # A row past the end has a query and a gradient of zeros, so its weights add nothing.
                level = tl.load(levels + rows, rows < queries, 0.0)[None, :]
                drift = tl.load(drifts + rows, rows < queries, 0.0)[None, :]
                scores = product(key, tl.trans(query), None, BUILD)
                pulls = product(value, tl.trans(gradient), None, BUILD)
                if BUILD.careful:
                    mask = matrix(operands, strides, MASK, place, BUILD)
                    scores = add_mask(scores * scale, mask, rows[None, :], columns, (queries, keys), BUILD)
                    peaks = planes(operands, strides, STATISTICS, place)[0]
                    peak = tl.load(peaks + rows, rows < queries, 0.0)
                    weights = tl.exp2((scores - peak[None, :]) * LOG2_E - level)
                else:
                    weights = tl.exp2(scores * (scale * LOG2_E) - level)
                if (causal != 0) & (block < first + OWNED):
                    weights = tl.where(columns <= rows[None, :], weights, 0.0)
                used = weights
                if BUILD.dropout:
                    kept = is_kept(stream, rows[None, :], columns, drop_below)
                    used, pulls = tl.where(kept, weights, 0.0), tl.where(kept, pulls * boost, 0.0)
                value_sums = product(used, gradient, value_sums, BUILD)
                key_sums = product(weights * (pulls - drift), query, key_sums, BUILD)
        target = matrix(operands, strides, KEY_GRADIENT, key_place, BUILD)
        store_rows(target, first, keys, sizes[DIM], key_sums * scale, BUILD)
        target = matrix(operands, strides, VALUE_GRADIENT, value_place, BUILD)
        store_rows(target, first, keys, sizes[VALUE_DIM], value_sums * boost, BUILD)
    target = matrix(operands, strides, KEY_GRADIENT, (0, shared_head, 0), BUILD)
    zero_outside(target, key_edges, sizes[DIM], slot, grid[SLOTS], BUILD)
    target = matrix(operands, strides, VALUE_GRADIENT, (0, shared_head, 0), BUILD)
    zero_outside(target, value_edges, sizes[VALUE_DIM], slot, grid[SLOTS], BUILD)
