"""FlashAttention-2's forward pass on the CPU (Dao 2023, arXiv:2307.08691, algorithm 1).

Scores are kept transposed, a vector for each key with a lane for each of 16 queries. So the softmax never
sums across lanes, and only the queries have to be transposed. With 8 queries or fewer, a vector holds
their scores for 2 to 16 keys, so that no more than half of its lanes are idle.

Each thread is started once, and then claims items from a shared counter; an item's result does not depend on
who computes it. `call` is the record that `plan.CALL` describes.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kernellab.ops.attention.cpu.plan import (
    CALL,
    FLOAT32,
    KEY_TILE,
    NO_MASK,
    QUERY_BLOCK,
    QUERY_TILE,
)
from kernellab.ops.attention.cpu.products import multiply, multiply_by_queries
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
    lanes_for,
    matrix,
    packed,
    padded_bytes,
    part_of,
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
    largest_of_every,
    load,
    splat,
    store,
    sum_of_every,
)
from kernellab.runtime.cpu.memory import pointer

LOG2_E = math.log2(math.e)
SCORE_BYTES = KEY_TILE * LINE
_CALL_BYTES = CALL.itemsize
# A maximum that starts finite never meets a hidden score as -inf minus -inf.
_LOWEST = float(np.finfo(np.float32).min)


class _Sums(NamedTuple):
    """Where a block of queries keeps what it has learnt from the keys so far."""

    row_maxes: int
    row_sums: int
    outputs: int
    """The weighted sums of the values, not yet divided by `row_sums`."""


def forward(call_address: int, _: int, shared: int, thread: int, __: int) -> None:
    """An item is a block of one head's queries, or a part of its keys.

    A sequence's last blocks go first, as they see most keys.
    """
    call = as_call(call_address)
    scratch = shared + call.shared_bytes + thread * call.scratch_bytes
    sums = _Sums(scratch, scratch + 4 * QUERY_BLOCK, scratch + 8 * QUERY_BLOCK)
    scratch = sums.outputs + QUERY_BLOCK * padded_bytes(call.sizes.value_dim)
    item, stop, passed = 0, 0, 0
    for sequence in range(call.sizes.sequences):
        queries = find_span(call.bounds.query, call.steps.query, call.sizes.queries, sequence).length
        queries *= call.stacked
        pieces = (queries + call.block_queries - 1) // call.block_queries * call.parts
        while True:
            if item == stop:
                item = claim(call_address, call.items_per_claim)
                stop = item + call.items_per_claim
            rank, number = divmod(item - passed, call.sizes.heads)
            if rank >= pieces:
                break
            block, part = divmod(pieces - 1 - rank, call.parts)
            head, first = find_head(call, sequence, number), block * call.block_queries
            head = part_of(head, part, call.parts) if call.parts > 1 else head
            attend(call, sums, scratch, head, sequence, number, first)
            whose = sequence * call.sizes.heads + number
            if call.parts == 1 or _merge(call_address, sums, shared, whose, part, queries):
                _write_block(call, sums, head, number, first)
            item += 1
        passed += pieces * call.sizes.heads


@routine
def attend(call: Any, sums: Any, scratch: int, head: Any, sequence: int, number: int, first: int) -> None:
    """`O = softmax(Q @ K.T * scale + mask) @ V` for head `number`'s queries from `first` on, into `sums`."""
    dim, value_dim, (row_maxes, row_sums, outputs) = call.sizes.dim, call.sizes.value_dim, sums
    width, value_width = padded_bytes(dim), padded_bytes(value_dim)
    queries, start = min(call.block_queries, head.queries - first), head.query_start + first

    scores, kept, decays = scratch, scratch + SCORE_BYTES, scratch + 2 * SCORE_BYTES
    query_rows = decays + LINE
    key_copy = query_rows + QUERY_TILE * width
    value_copy = key_copy + KEY_TILE * width
    transposed = value_copy + KEY_TILE * value_width

    query = matrix(call.addresses.query, call.strides.query, head.query_sequence, number, start)
    for row in range(0, queries, QUERY_TILE):
        rows = min(QUERY_TILE, queries - row)
        read_transposed(transposed + row * width, query_rows, from_row(query, row), rows, dim, call.kind)
        store(row_maxes + 4 * row, splat(_LOWEST))
        store(row_sums + 4 * row, splat(0))
        begin, stop = visible_keys(head, first + row, rows)
        if begin >= stop:
            fill(outputs + row * value_width, rows * value_width, 0)

    block_begin, block_stop = visible_keys(head, first, queries)
    for column in range(block_begin, block_stop, KEY_TILE):
        count = min(KEY_TILE, block_stop - column)
        keys = as_floats(call, key_copy, from_row(head.key, column), head.keys - column, count, dim, queries)
        values = as_floats(
            call, value_copy, from_row(head.value, column), head.keys - column, count, value_dim, queries
        )
        for row in range(0, queries, QUERY_TILE):
            rows = min(QUERY_TILE, queries - row)
            begin, stop = visible_keys(head, first + row, rows)
            skipped = max(begin - column, 0)
            tile = Tile(first + row, rows, column + skipped, min(count, stop - column) - skipped)
            if tile.keys <= 0:
                continue
            weights = packed(scores, 4 * lanes_for(rows))
            score(call, weights, from_row(keys, skipped), transposed + row * width, head, tile)
            _online_softmax(weights, tile.keys, row_maxes + 4 * row, row_sums + 4 * row, decays)
            if call.terms.drop_below:
                draw_kept(call, kept, sequence, number, tile)
                for offset in range(0, tile.keys * weights.row_bytes, LINE):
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


@routine
def _merge(call_address: int, sums: Any, shared: int, whose: int, part: int, queries: int) -> bool:
    """Flash-Decoding (Dao et al. 2023): each part of a head's keys leaves its sums in `shared` memory.

    Whoever finishes the head's last part gets True, and in `sums` the total, added in the parts' own order:

        O = sum(O[part] * exp(row_max[part] - row_max)), and so for row_sum
    """
    call = as_call(call_address)
    width = padded_bytes(call.sizes.value_dim)
    slot_bytes = call.shared_bytes // (call.sizes.sequences * call.sizes.heads * call.parts)
    first = shared + whose * call.parts * slot_bytes
    own = first + part * slot_bytes
    store(own, load(sums.row_maxes))
    store(own + LINE, load(sums.row_sums))
    for offset in range(0, queries * width, LINE):
        store(own + 2 * LINE + offset, load(sums.outputs + offset))
    if claim(call_address + _CALL_BYTES + 8 * whose, 1) < call.parts - 1:
        return False

    stop, row_max, row_sum = first + call.parts * slot_bytes, splat(_LOWEST), splat(0)
    for slot in range(first, stop, slot_bytes):
        row_max = larger(load(slot), row_max)
    fill(sums.outputs, queries * width, 0)
    for slot in range(first, stop, slot_bytes):
        store(slot, exp2((load(slot) - row_max) * splat(LOG2_E)))
        row_sum = row_sum + load(slot + LINE) * load(slot)
        for offset in range(0, queries * width, LINE):
            share = load(slot + 2 * LINE + offset) * splat(pointer(slot, np.float32)[offset // width])
            store(sums.outputs + offset, load(sums.outputs + offset) + share)
    store(sums.row_maxes, row_max)
    store(sums.row_sums, row_sum)
    return True


@routine
def _write_block(call: Any, sums: Any, head: Any, number: int, first: int) -> None:
    value_dim, (row_maxes, row_sums, outputs) = call.sizes.value_dim, sums
    queries, start = min(call.block_queries, head.queries - first), head.query_start + first
    value_width = padded_bytes(value_dim)
    output = matrix(call.addresses.output, call.strides.output, head.query_sequence, number, start)
    statistics = matrix(
        call.addresses.statistics, call.strides.statistics, head.query_sequence, number, start
    )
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
    first, stop, lanes = scores.address, scores.address + keys * scores.row_bytes, scores.row_bytes >> 2
    new_max = row_max = load(row_maxes)
    for place in range(first, stop, LINE):
        new_max = larger(load(place), new_max)
    new_max, total = largest_of_every(lanes, new_max) if lanes < QUERY_TILE else new_max, splat(0)
    for place in range(first, stop, LINE):
        weights = exp2((load(place) - new_max) * splat(LOG2_E))
        store(place, weights)
        total = total + weights
    total = sum_of_every(lanes, total) if lanes < QUERY_TILE else total
    decay = exp2((row_max - new_max) * splat(LOG2_E))
    store(row_maxes, new_max)
    store(row_sums, load(row_sums) * decay + total)
    store(decays, decay)


@routine
def as_floats(call: Any, copy: int, source: Any, remaining: int, rows: int, dim: int, queries: int) -> Any:
    """The next `rows` of the `remaining` keys or values as float32: where they are, or else copied."""
    # Rows are read in whole vectors, which may reach into the next row but not past the tensor.
    excess = padded_bytes(dim) - 4 * dim
    is_readable = not excess or (rows < remaining and excess <= source.row_bytes)
    # Rows with gaps compete for the same cache lines, which matters if several tiles of queries read them.
    is_quick = queries <= QUERY_TILE or source.row_bytes == padded_bytes(dim)
    if call.kind == FLOAT32 and source.column_bytes == 4 and is_readable and is_quick:
        return source
    read_rows(copy, source, rows, dim, call.kind)
    return packed(copy, padded_bytes(dim))


@routine
def score(call: Any, scores: Any, keys: Any, transposed: int, head: Any, tile: Any) -> None:
    """`K @ Q.T * scale + mask`, with -inf outside the head's band, and after the last key."""
    stop, lanes = from_row(scores, tile.keys).address, scores.row_bytes >> 2
    multiply_by_queries(scores, keys, transposed, tile.keys, call.sizes.dim)
    for place in range(scores.address, stop, LINE):
        store(place, load(place) * splat(np.float32(call.terms.scale)))
    if tile.keys * lanes % QUERY_TILE:
        store(stop, splat(-np.inf))
    if call.mask_kind != NO_MASK:
        apply_mask(scores, head.mask, tile, call.mask_kind)
    # Key k of the tile is seen by the lanes from `k - highest` to `k - lowest`.
    corner = tile.first_key - tile.first_query
    lowest, highest = head.band.lowest - corner, head.band.highest - corner
    for key in range(max(highest + 1, 0), tile.keys):
        _hide(from_row(scores, key).address, 0, min(key - highest, lanes))
    for key in range(min(lowest + tile.queries - 1, tile.keys)):
        _hide(from_row(scores, key).address, key - lowest + 1, lanes)


@helper
def _hide(place: int, first_lane: int, stop_lane: int) -> None:
    scores = load(place)
    store(place, from_lane(first_lane, from_lane(stop_lane, scores, splat(-np.inf)), scores))
