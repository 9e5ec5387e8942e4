"""FlashAttention-2's forward pass on the CPU (Dao 2023, arXiv:2307.08691, algorithm 1).

Scores are kept transposed, a vector for each key with a lane for each of 16 queries. So the softmax never
sums across lanes, and only the queries have to be transposed. A lone query's scores lie side by side instead.

Each thread is started once, and then claims items from a shared counter; an item's result does not depend on
who computes it. `call` is the record that `plan.CALL` describes.
"""

import math
from typing import Any

import numpy as np

from kernellab.ops.attention.cpu.plan import FEW_QUERIES, FLOAT32, KEY_TILE, NO_MASK, QUERY_BLOCK, QUERY_TILE
from kernellab.ops.attention.cpu.products import multiply, multiply_by_dots
from kernellab.ops.attention.cpu.tiles import (
    LINE,
    Matrix,
    Tile,
    apply_mask,
    as_call,
    claim,
    draw_kept,
    fill,
    find_head,
    find_span,
    from_row,
    matrix,
    packed,
    padded_bytes,
    read_rows,
    read_transposed,
    visible_keys,
    write_row,
)
from kernellab.runtime.cpu.jit import helper, routine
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
from kernellab.runtime.cpu.memory import pointer

LOG2_E = math.log2(math.e)
SCORE_BYTES = KEY_TILE * LINE
# A maximum that starts finite never meets a hidden score as -inf minus -inf.
_LOWEST = float(np.finfo(np.float32).min)


def forward(call_address: int, _: int, scratch: int, thread: int, __: int) -> None:
    """An item is a block of one head's queries. A sequence's last blocks go first, as they see most keys."""
    call = as_call(call_address)
    scratch += thread * call.scratch_bytes
    item, stop, passed = 0, 0, 0
    for sequence in range(call.sizes.sequences):
        queries = find_span(call.bounds.query, call.steps.query, call.sizes.queries, sequence).length
        blocks = (queries + call.block_queries - 1) // call.block_queries
        while True:
            if item == stop:
                item = claim(call_address, call.items_per_claim)
                stop = item + call.items_per_claim
            rank, head = divmod(item - passed, call.sizes.heads)
            if rank >= blocks:
                break
            attend(call, scratch, sequence, head, (blocks - 1 - rank) * call.block_queries)
            item += 1
        passed += blocks * call.sizes.heads


@routine
def attend(call: Any, scratch: int, sequence: int, number: int, first: int) -> None:
    """`O = softmax(Q @ K.T * scale + mask) @ V` for head `number`'s queries from `first` on."""
    head, dim, value_dim = find_head(call, sequence, number), call.sizes.dim, call.sizes.value_dim
    width, value_width = padded_bytes(dim), padded_bytes(value_dim)
    queries, start = min(call.block_queries, head.queries - first), head.query_start + first

    scores, kept, row_maxes = scratch, scratch + SCORE_BYTES, scratch + 2 * SCORE_BYTES
    row_sums, decays = row_maxes + 4 * QUERY_BLOCK, row_maxes + 8 * QUERY_BLOCK
    query_rows = row_maxes + 12 * QUERY_BLOCK
    key_copy = query_rows + QUERY_TILE * width
    value_copy = key_copy + KEY_TILE * width
    transposed = value_copy + KEY_TILE * value_width
    outputs = transposed + QUERY_BLOCK * width

    query = matrix(call.addresses.query, call.strides.query, sequence, number, start)
    for row in range(0, queries, QUERY_TILE):
        rows = min(QUERY_TILE, queries - row)
        if rows <= FEW_QUERIES:
            read_rows(query_rows, from_row(query, row), rows, dim, call.kind)
        else:
            read_transposed(transposed + row * width, query_rows, from_row(query, row), rows, dim, call.kind)
        store(row_maxes + 4 * row, splat(_LOWEST))
        store(row_sums + 4 * row, splat(0))
        begin, stop = visible_keys(head, first + row, rows)
        if begin >= stop:
            fill(outputs + row * value_width, rows * value_width, 0)

    block_begin, block_stop = visible_keys(head, first, queries)
    for column in range(block_begin, block_stop, KEY_TILE):
        count = min(KEY_TILE, block_stop - column)
        keys = as_floats(call, key_copy, from_row(head.key, column), count, dim, queries)
        values = as_floats(call, value_copy, from_row(head.value, column), count, value_dim, queries)
        for row in range(0, queries, QUERY_TILE):
            rows = min(QUERY_TILE, queries - row)
            begin, stop = visible_keys(head, first + row, rows)
            skipped = max(begin - column, 0)
            tile = Tile(first + row, rows, column + skipped, min(count, stop - column) - skipped)
            if tile.keys <= 0:
                continue
            weights = packed(scores, 4 if rows == 1 and not call.terms.drop_below else LINE)
            # `query_rows` still holds the last tile, which alone can have few queries.
            score(call, weights, from_row(keys, skipped), query_rows, transposed + row * width, head, tile)
            _online_softmax(weights, tile.keys, row_maxes + 4 * row, row_sums + 4 * row, decays)
            if call.terms.drop_below:
                draw_kept(call, kept, sequence, number, tile)
                for offset in range(0, tile.keys * LINE, LINE):
                    store(scores + offset, load(scores + offset) * load(kept + offset))
            target, has_earlier = outputs + row * value_width, column > begin
            for lane in range(rows if has_earlier else 0):
                decay = splat(pointer(decays, np.float32)[lane])
                for place in range(target + lane * value_width, target + (lane + 1) * value_width, LINE):
                    store(place, load(place) * decay)
            by_query = Matrix(scores, 4, weights.row_bytes)
            multiply(
                packed(target, value_width), by_query, from_row(values, skipped), rows, tile.keys, has_earlier
            )

    output = matrix(call.addresses.output, call.strides.output, sequence, number, start)
    statistics = matrix(call.addresses.statistics, call.strides.statistics, sequence, number, start)
    for row in range(queries):
        row_sum = pointer(row_sums, np.float32)[row]
        factor = np.float32(call.terms.boost) / row_sum if row_sum != 0 else np.float32(0)
        write_row(from_row(output, row), outputs + row * value_width, value_dim, call.kind, factor)
        if call.addresses.statistics:
            place = from_row(statistics, row).address
            pointer(place, np.float32)[0] = pointer(row_maxes, np.float32)[row]
            pointer(place + statistics.column_bytes, np.float32)[0] = (
                np.log2(row_sum) if row_sum != 0 else np.inf
            )


@helper
def _online_softmax(scores: Any, keys: int, row_maxes: int, row_sums: int, decays: int) -> None:
    """One step (Milakov and Gimelshein 2018, arXiv:1805.02867). The scores S become weights P.

    new_max = max(row_max, max(S))    P = exp(S - new_max)    decay = exp(row_max - new_max)
    row_sum = row_sum * decay + sum(P)
    """
    first, stop, is_lone = scores.address, scores.address + keys * scores.row_bytes, scores.row_bytes != LINE
    new_max = row_max = load(row_maxes)
    for place in range(first, stop, LINE):
        new_max = larger(load(place), new_max)
    new_max, total = splat(largest_lane(new_max)) if is_lone else new_max, splat(0)
    for place in range(first, stop, LINE):
        weights = exp2((load(place) - new_max) * splat(LOG2_E))
        store(place, weights)
        total = total + weights
    total = splat(sum_of_lanes(total)) if is_lone else total
    decay = exp2((row_max - new_max) * splat(LOG2_E))
    store(row_maxes, new_max)
    store(row_sums, load(row_sums) * decay + total)
    store(decays, decay)


@routine
def as_floats(call: Any, copy: int, source: Any, rows: int, dim: int, queries: int) -> Any:
    """Keys or values as float32 rows of whole vectors: where they are, or else copied."""
    # Rows with gaps compete for the same cache lines, which matters if several tiles of queries read them.
    fits = call.kind == FLOAT32 and source.column_bytes == 4 and dim % QUERY_TILE == 0
    if fits and (source.row_bytes == 4 * dim or queries <= QUERY_TILE):
        return source
    read_rows(copy, source, rows, dim, call.kind)
    return packed(copy, padded_bytes(dim))


@routine
def score(call: Any, scores: Any, keys: Any, query_rows: int, transposed: int, head: Any, tile: Any) -> None:
    """`K @ Q.T * scale + mask`, with -inf outside the head's band, and in spare lanes if queries are few."""
    first, dim, scale = scores.address, call.sizes.dim, np.float32(call.terms.scale)
    if tile.queries <= FEW_QUERIES:
        fill(first, tile.keys * scores.row_bytes, -np.inf)
        multiply_by_dots(scores, keys, packed(query_rows, padded_bytes(dim)), tile.keys, tile.queries, scale)
    else:
        multiply(scores, keys, packed(transposed, LINE), tile.keys, dim, False)
        for place in range(first, first + tile.keys * LINE, LINE):
            store(place, load(place) * splat(scale))
    if call.mask_kind != NO_MASK:
        apply_mask(scores, head.mask, tile, call.mask_kind)
    # Key k of the tile is seen by the lanes from `k - highest` to `k - lowest`.
    corner = tile.first_key - tile.first_query
    lowest, highest = head.band.lowest - corner, head.band.highest - corner
    for key in range(max(highest + 1, 0), tile.keys):
        store(first + key * LINE, from_lane(key - highest, load(first + key * LINE), splat(-np.inf)))
    for key in range(min(lowest + tile.queries - 1, tile.keys)):
        store(first + key * LINE, from_lane(key - lowest + 1, splat(-np.inf), load(first + key * LINE)))
