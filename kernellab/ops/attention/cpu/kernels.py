"""Attention on the CPU, tile by tile: `softmax(query @ key.T * scale) @ value`, and its gradients.

Scores are kept transposed, a vector for each key with a lane for each of 16 queries. So the softmax never
sums across lanes, and only the queries have to be transposed. A lone query's scores lie side by side instead.

Each thread is started once, and then claims items from a shared counter; an item's result does not depend on
who computes it.
"""

import math
from typing import Any

import numpy as np

from kernellab.ops.attention.cpu.plan import (
    BLOCK,
    BOOST,
    CAUSAL,
    CHUNK,
    CHUNK_QUERIES,
    DIM,
    DROP_BELOW,
    FEW_QUERIES,
    FLOAT32,
    GRAIN,
    GROUP,
    HEADS,
    KIND,
    MASK_KIND,
    NO_MASK,
    PANEL,
    SCALE,
    SCRATCH_BYTES,
    SEQUENCES,
    TICKETS,
    VALUE_DIM,
)
from kernellab.ops.attention.cpu.products import multiply, multiply_by_dots
from kernellab.ops.attention.cpu.tiles import (
    LINE,
    apply_mask,
    claim,
    draw_kept,
    fill,
    matrix,
    padded_bytes,
    read_panel,
    read_rows,
    routine,
    span,
    write_row,
)
from kernellab.ops.attention.walk import (
    KEY,
    KEY_GRADIENT,
    MASK,
    OUTPUT,
    OUTPUT_GRADIENT,
    QUERY,
    QUERY_GRADIENT,
    STATISTICS,
    VALUE,
    VALUE_GRADIENT,
)
from kernellab.runtime.cpu.jit import helper
from kernellab.runtime.cpu.lanes import (
    exp2,
    from_lane,
    larger,
    largest_lane,
    load,
    splat,
    store,
    sum_of_lanes,
)
from kernellab.runtime.cpu.memory import pointer, reinterpret

_LOG2_E = math.log2(math.e)
# A peak that starts finite never meets a hidden score as -inf minus -inf.
_LOWEST = float(np.finfo(np.float32).min)
_SCORES = BLOCK * LINE


def forward(table_address: int, call_address: int, scratch: int, thread: int, _: int) -> None:
    """An item is a chunk of one head's queries. A sequence's last chunks go first, as they see most keys."""
    table, call = pointer(table_address, np.int64), pointer(call_address, np.int64)
    scratch += thread * table[SCRATCH_BYTES]
    chunk, item, stop, passed = table[CHUNK_QUERIES], 0, 0, 0
    for sequence in range(table[SEQUENCES]):
        chunks = (span(table, call, QUERY, sequence)[1] + chunk - 1) // chunk
        while True:
            if item == stop:
                item = claim(call_address + 8 * TICKETS, table[GRAIN])
                stop = item + table[GRAIN]
            rank, head = divmod(item - passed, table[HEADS])
            if rank >= chunks:
                break
            _attend(table, call, scratch, sequence, head, (chunks - 1 - rank) * chunk)
            item += 1
        passed += chunks * table[HEADS]


def backward(table_address: int, call_address: int, scratch: int, thread: int, _: int) -> None:
    """An item is one key head of one sequence, so that no two threads add to the same gradient."""
    table, call = pointer(table_address, np.int64), pointer(call_address, np.int64)
    scratch += thread * table[SCRATCH_BYTES]
    shared_heads = table[HEADS] // table[GROUP]
    items = table[SEQUENCES] * shared_heads
    while True:
        first = claim(call_address + 8 * TICKETS, table[GRAIN])
        if first >= items:
            break
        for item in range(first, min(first + table[GRAIN], items)):
            _differentiate_head(table, call, scratch, item // shared_heads, item % shared_heads)


@helper
def _factor(table: Any, field: int) -> Any:
    return np.float32(reinterpret(table[field], np.float64))


@helper
def _visible_keys(table: Any, keys: int, queries: int) -> int:
    """How many keys the first `queries` queries see."""
    return min(keys, queries) if table[CAUSAL] else keys


@routine
def _find_block(table: Any, call: Any, tile: int, block: Any, side: int, queries: int) -> Any:
    """Keys or values as float32 rows of whole vectors: where they are, or else copied into `tile`."""
    sequence, head, first, keys = block
    token, dim = span(table, call, side, sequence)[0] + first, table[DIM + side - KEY]
    source = matrix(table, call, side, sequence, head // table[GROUP], token)
    # Rows with gaps compete for the same cache lines, which matters if several panels read them.
    fits = table[KIND] == FLOAT32 and source[2] == 4 and dim % PANEL == 0
    if fits and (source[1] == 4 * dim or queries <= PANEL):
        return source[0], source[1]
    read_rows(tile, source, keys, dim, table[KIND])
    return tile, padded_bytes(dim)


@routine
def _score(table: Any, scores: Any, tiles: Any, mask: Any, corner: Any, queries: int, keys: int) -> None:
    """The scaled and masked scores of a block of keys and a panel, whose first query and key are `corner`.

    `scores` is an address and the bytes between keys. Lanes without a score hold -inf, if queries are few.
    """
    (first, pitch), (key_rows, query_tile, panel), scale = scores, tiles, _factor(table, SCALE)
    if queries <= FEW_QUERIES:
        fill(first, keys * pitch, -np.inf)
        multiply_by_dots(scores, key_rows, (query_tile, padded_bytes(table[DIM])), keys, queries, scale)
    else:
        multiply(scores, (key_rows[0], key_rows[1], 4), (panel, LINE), keys, table[DIM], False)
        for place in range(first, first + keys * LINE, LINE):
            store(place, load(place) * splat(scale))
    if table[MASK_KIND] != NO_MASK:
        apply_mask(table, scores, (mask[0] + corner[1] * mask[2], mask[1], mask[2]), queries, keys)
    if table[CAUSAL]:
        for key in range(max(corner[0] - corner[1] + 1, 0), keys):
            place = first + key * LINE
            store(place, from_lane(corner[1] + key - corner[0], load(place), splat(-np.inf)))


@routine
def _attend(table: Any, call: Any, scratch: int, sequence: int, head: int, first: int) -> None:
    dim, value_dim, kind = table[DIM], table[VALUE_DIM], table[KIND]
    width, value_width = padded_bytes(dim), padded_bytes(value_dim)
    start, length = span(table, call, QUERY, sequence)
    queries = min(table[CHUNK_QUERIES], length - first)
    keys = _visible_keys(table, span(table, call, KEY, sequence)[1], first + queries)

    scores, kept, peaks = scratch, scratch + _SCORES, scratch + 2 * _SCORES
    totals, decays, staging = peaks + 4 * CHUNK, peaks + 8 * CHUNK, peaks + 12 * CHUNK
    key_tile = staging + PANEL * width
    value_tile = key_tile + BLOCK * width
    panels = value_tile + BLOCK * value_width
    sums = panels + CHUNK * width

    for row in range(0, queries, PANEL):
        source = matrix(table, call, QUERY, sequence, head, start + first + row)
        if queries - row <= FEW_QUERIES:
            read_rows(staging, source, queries - row, dim, kind)
        else:
            read_panel(panels + row * width, staging, source, min(PANEL, queries - row), dim, kind)
        store(peaks + 4 * row, splat(_LOWEST))
        store(totals + 4 * row, splat(0))
    if keys == 0:
        fill(sums, queries * value_width, 0)

    for block in range(0, keys, BLOCK):
        where = (sequence, head, block, min(BLOCK, keys - block))
        key_rows = _find_block(table, call, key_tile, where, np.int64(KEY), queries)
        value_rows = _find_block(table, call, value_tile, where, np.int64(VALUE), queries)
        for row in range(0, queries, PANEL):
            rows, corner = min(PANEL, queries - row), (first + row, block)
            seen = min(BLOCK, _visible_keys(table, keys, first + row + rows) - block)
            if seen <= 0:
                continue
            mask = matrix(table, call, MASK, sequence, head, first + row)
            pitch = 4 if rows == 1 and not table[DROP_BELOW] else LINE
            # `staging` still holds the last panel, which alone can have few queries.
            tiles = (key_rows, staging, panels + row * width)
            _score(table, (scores, pitch), tiles, mask, corner, rows, seen)
            _soften((scores, pitch), seen, peaks + 4 * row, totals + 4 * row, decays)
            if table[DROP_BELOW]:
                draw_kept(table, call, kept, sequence, head, corner, seen)
                for offset in range(0, seen * LINE, LINE):
                    store(scores + offset, load(scores + offset) * load(kept + offset))
            target = sums + row * value_width
            for lane in range(rows if block else 0):
                decay = splat(pointer(decays, np.float32)[lane])
                for place in range(target + lane * value_width, target + (lane + 1) * value_width, LINE):
                    store(place, load(place) * decay)
            multiply((target, value_width), (scores, 4, pitch), value_rows, rows, seen, block > 0)

    output = matrix(table, call, OUTPUT, sequence, head, start + first)
    statistics = matrix(table, call, STATISTICS, sequence, head, start + first)
    for row in range(queries):
        total = pointer(totals, np.float32)[row]
        factor = _factor(table, BOOST) / total if total != 0 else np.float32(0)
        write_row(output[0] + row * output[1], output[2], sums + row * value_width, value_dim, kind, factor)
        if call[STATISTICS]:
            pointer(statistics[0], np.float32)[row] = pointer(peaks, np.float32)[row]
            pointer(statistics[0] + statistics[2], np.float32)[row] = np.log2(total) if total != 0 else np.inf


@helper
def _soften(scores: Any, keys: int, peaks: int, totals: int, decays: int) -> None:
    """One step of the online softmax: scores become weights, and `decays` says what earlier ones lose."""
    first, pitch = scores
    peak = earlier = load(peaks)
    for place in range(first, first + keys * pitch, LINE):
        peak = larger(load(place), peak)
    peak, total = peak if pitch == LINE else splat(largest_lane(peak)), splat(0)
    for place in range(first, first + keys * pitch, LINE):
        weights = exp2((load(place) - peak) * splat(_LOG2_E))
        store(place, weights)
        total = total + weights
    total = total if pitch == LINE else splat(sum_of_lanes(total))
    decay = exp2((earlier - peak) * splat(_LOG2_E))
    store(peaks, peak)
    store(totals, load(totals) * decay + total)
    store(decays, decay)


@routine
def _differentiate_head(table: Any, call: Any, scratch: int, sequence: int, shared_head: int) -> None:
    width, value_width = padded_bytes(table[DIM]), padded_bytes(table[VALUE_DIM])
    keys = span(table, call, KEY, sequence)[1]
    sums = (scratch, scratch + keys * width)
    fill(scratch, keys * (width + value_width), 0)
    for head in range(shared_head * table[GROUP], (shared_head + 1) * table[GROUP]):
        for first in range(0, span(table, call, QUERY, sequence)[1], CHUNK):
            _differentiate_chunk(table, call, sums[1] + keys * value_width, sums, sequence, head, first)
    for side in range(2):
        token = span(table, call, KEY + side, sequence)[0]
        target = matrix(table, call, VALUE_GRADIENT if side else KEY_GRADIENT, sequence, shared_head, token)
        dim, factor = table[DIM + side], _factor(table, BOOST if side else SCALE)
        for key in range(keys):
            source = sums[side] + key * padded_bytes(dim)
            write_row(target[0] + key * target[1], target[2], source, dim, table[KIND], factor)


@routine
def _differentiate_chunk(
    table: Any, call: Any, scratch: int, sums: Any, sequence: int, head: int, first: int
) -> None:
    """Write the gradient of a chunk of queries, and add their share to the `sums` for keys and values.

    A score's slope is `weight * (gradient @ value - gradient @ output)`. The last term is called the drift.
    """
    dim, value_dim, kind = table[DIM], table[VALUE_DIM], table[KIND]
    width, value_width = padded_bytes(dim), padded_bytes(value_dim)
    start, length = span(table, call, QUERY, sequence)
    queries = min(CHUNK, length - first)
    keys = _visible_keys(table, span(table, call, KEY, sequence)[1], first + queries)

    weights, slopes, kept, peaks = scratch, scratch + _SCORES, scratch + 2 * _SCORES, scratch + 3 * _SCORES
    levels, drifts, key_tile = peaks + 4 * CHUNK, peaks + 8 * CHUNK, peaks + 12 * CHUNK
    value_tile = key_tile + BLOCK * width
    query_tile = value_tile + BLOCK * value_width
    query_panels, query_sums = query_tile + CHUNK * width, query_tile + 2 * CHUNK * width
    gradient_tile = query_sums + CHUNK * width
    gradient_panels, outputs = gradient_tile + CHUNK * value_width, gradient_tile + 2 * CHUNK * value_width

    for row in range(0, queries, PANEL):
        rows, token = min(PANEL, queries - row), start + first + row
        source = matrix(table, call, QUERY, sequence, head, token)
        read_panel(query_panels + row * width, query_tile + row * width, source, rows, dim, kind)
        source, panel = (
            matrix(table, call, OUTPUT_GRADIENT, sequence, head, token),
            gradient_panels + row * value_width,
        )
        read_panel(panel, gradient_tile + row * value_width, source, rows, value_dim, kind)
        source = matrix(table, call, OUTPUT, sequence, head, token)
        read_panel(outputs, outputs + PANEL * value_width, source, rows, value_dim, kind)
        drift = splat(0)
        for offset in range(0, value_dim * LINE, LINE):
            drift = drift + load(panel + offset) * load(outputs + offset)
        store(drifts + 4 * row, drift)
        statistics = matrix(table, call, STATISTICS, sequence, head, token)
        for lane in range(PANEL):
            present = lane < rows
            pointer(peaks, np.float32)[row + lane] = (
                pointer(statistics[0], np.float32)[lane] if present else 0
            )
            level = pointer(statistics[0] + statistics[2], np.float32)[lane] if present else np.inf
            pointer(levels, np.float32)[row + lane] = level
    fill(query_sums, queries * width, 0)

    boost = splat(_factor(table, BOOST))
    for block in range(0, keys, BLOCK):
        where = (sequence, head, block, min(BLOCK, keys - block))
        key_rows = _find_block(table, call, key_tile, where, np.int64(KEY), queries)
        value_rows = _find_block(table, call, value_tile, where, np.int64(VALUE), queries)
        for row in range(0, queries, PANEL):
            rows, corner = min(PANEL, queries - row), (first + row, block)
            seen = min(BLOCK, _visible_keys(table, keys, first + row + rows) - block)
            if seen <= 0:
                continue
            mask = matrix(table, call, MASK, sequence, head, first + row)
            query_rows, gradient_rows = query_tile + row * width, gradient_tile + row * value_width
            tiles = (key_rows, query_rows, query_panels + row * width)
            _score(table, (weights, LINE), tiles, mask, corner, rows, seen)
            panel = (gradient_panels + row * value_width, LINE)
            multiply((slopes, LINE), (value_rows[0], value_rows[1], 4), panel, seen, value_dim, False)
            if table[DROP_BELOW]:
                draw_kept(table, call, kept, sequence, head, corner, seen)
            peak, level, drift = load(peaks + 4 * row), load(levels + 4 * row), load(drifts + 4 * row)
            for offset in range(0, seen * LINE, LINE):
                weight = exp2((load(weights + offset) - peak) * splat(_LOG2_E) - level)
                keep = load(kept + offset) if table[DROP_BELOW] else splat(1)
                store(weights + offset, weight * keep)
                store(slopes + offset, weight * (load(slopes + offset) * keep * boost - drift))
            target = (sums[1] + block * value_width, value_width)
            multiply(target, (weights, LINE, 4), (gradient_rows, value_width), seen, rows, True)
            target = (sums[0] + block * width, width)
            multiply(target, (slopes, LINE, 4), (query_rows, width), seen, rows, True)
            multiply((query_sums + row * width, width), (slopes, 4, LINE), key_rows, rows, seen, True)

    result, scale = matrix(table, call, QUERY_GRADIENT, sequence, head, start + first), _factor(table, SCALE)
    for row in range(queries):
        write_row(result[0] + row * result[1], result[2], query_sums + row * width, dim, kind, scale)
