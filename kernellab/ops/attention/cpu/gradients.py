"""FlashAttention-2's backward pass on the CPU (Dao 2023, arXiv:2307.08691, algorithm 2).

The weights P come from the log-sum-exp, tile by tile, laid out as in `kernels.py`. Then:

    delta = sum(dO * O)    dP = dO @ V.T    dS = P * (dP - delta)
    dV = P.T @ dO          dK = dS.T @ Q * scale    dQ = dS @ K * scale

The paper gives each worker a tile of keys, and adds to dQ atomically. We give it a whole head of keys, so
that no two threads add to one gradient, and every run gives the same bits.
"""

from typing import Any

import numpy as np

from kernellab.ops.attention.cpu.kernels import LOG2_E, SCORE_BYTES, as_floats, score
from kernellab.ops.attention.cpu.plan import KEY_TILE, QUERY_BLOCK, QUERY_TILE
from kernellab.ops.attention.cpu.products import multiply, multiply_by_queries
from kernellab.ops.attention.cpu.tiles import (
    LINE,
    Matrix,
    Tile,
    as_call,
    claim,
    draw_kept,
    fill,
    find_head,
    from_row,
    lanes_for,
    matrix,
    packed,
    padded_bytes,
    read_rows,
    read_transposed,
    visible_keys,
    write_row,
)
from kernellab.runtime.cpu.jit import routine
from kernellab.runtime.cpu.lanes import exp2, load, splat, store
from kernellab.runtime.cpu.memory import pointer


def backward(call_address: int, _: int, scratch: int, thread: int, __: int) -> None:
    """An item is one head of keys and values in one sequence."""
    call = as_call(call_address)
    scratch += thread * call.scratch_bytes
    key_heads = call.sizes.heads // call.sizes.group
    items = call.sizes.sequences * key_heads
    while True:
        first = claim(call_address, call.items_per_claim)
        if first >= items:
            break
        for item in range(first, min(first + call.items_per_claim, items)):
            _key_gradients(call, scratch, item // key_heads, item % key_heads)


@routine
def _key_gradients(call: Any, scratch: int, sequence: int, key_head: int) -> None:
    """Sum dK and dV in float32, over all queries of the heads that share these keys, and write them."""
    dim, value_dim, group = call.sizes.dim, call.sizes.value_dim, call.sizes.group
    head = find_head(call, sequence, key_head * group)
    key_sums = packed(scratch, padded_bytes(dim))
    value_sums = packed(from_row(key_sums, head.keys).address, padded_bytes(value_dim))
    rest = from_row(value_sums, head.keys).address
    fill(scratch, rest - scratch, 0)
    for number in range(key_head * group, (key_head + 1) * group):
        for first in range(0, head.queries, QUERY_BLOCK):
            _query_gradients(call, rest, key_sums, value_sums, sequence, number, first)

    addresses, strides, scale, boost = call.addresses, call.strides, call.terms.scale, call.terms.boost
    target = matrix(addresses.key_gradient, strides.key_gradient, sequence, key_head, head.key_start)
    for key in range(head.keys):
        write_row(from_row(target, key), from_row(key_sums, key).address, dim, call.kind, np.float32(scale))
    target = matrix(addresses.value_gradient, strides.value_gradient, sequence, key_head, head.value_start)
    for key in range(head.keys):
        write_row(
            from_row(target, key), from_row(value_sums, key).address, value_dim, call.kind, np.float32(boost)
        )


@routine
def _query_gradients(
    call: Any, scratch: int, key_sums: Any, value_sums: Any, sequence: int, number: int, first: int
) -> None:
    """Write dQ for the block of queries from `first` on, and add their share to the sums for dK and dV."""
    head, dim, value_dim, kind = (
        find_head(call, sequence, number),
        call.sizes.dim,
        call.sizes.value_dim,
        call.kind,
    )
    width, value_width = padded_bytes(dim), padded_bytes(value_dim)
    queries, start = min(QUERY_BLOCK, head.queries - first), head.query_start + first

    weights, score_gradients, kept = scratch, scratch + SCORE_BYTES, scratch + 2 * SCORE_BYTES
    row_maxes = scratch + 3 * SCORE_BYTES
    log_sums, deltas = row_maxes + 4 * QUERY_BLOCK, row_maxes + 8 * QUERY_BLOCK
    key_copy = row_maxes + 12 * QUERY_BLOCK
    value_copy = key_copy + KEY_TILE * width
    query_rows = value_copy + KEY_TILE * value_width
    query_columns, query_sums = query_rows + QUERY_BLOCK * width, query_rows + 2 * QUERY_BLOCK * width
    gradient_rows = query_sums + QUERY_BLOCK * width
    gradient_columns = gradient_rows + QUERY_BLOCK * value_width
    outputs = gradient_columns + QUERY_BLOCK * value_width

    addresses, strides = call.addresses, call.strides
    for row in range(0, queries, QUERY_TILE):
        rows, token = min(QUERY_TILE, queries - row), start + row
        lanes, columns = lanes_for(rows), gradient_columns + row * value_width
        source = matrix(addresses.query, strides.query, sequence, number, token)
        read_transposed(query_columns + row * width, query_rows + row * width, source, rows, dim, kind)
        source = matrix(addresses.output_gradient, strides.output_gradient, sequence, number, token)
        read_transposed(columns, gradient_rows + row * value_width, source, rows, value_dim, kind)
        source = matrix(addresses.output, strides.output, sequence, number, token)
        read_rows(outputs, source, rows, value_dim, kind)
        # Delta is the diagonal of O @ dO.T. Summed just as dP is, it cancels exactly where one weight is 1.
        multiply_by_queries(
            packed(weights, 4 * lanes), packed(outputs, value_width), columns, rows, value_dim
        )
        statistics = matrix(addresses.statistics, strides.statistics, sequence, number, token)
        for lane in range(QUERY_TILE):
            whose = min(lane & (lanes - 1), rows - 1)
            place = from_row(statistics, whose).address
            pointer(deltas, np.float32)[row + lane] = pointer(weights, np.float32)[whose * lanes + whose]
            pointer(row_maxes, np.float32)[row + lane] = pointer(place, np.float32)[0]
            place += statistics.column_bytes
            pointer(log_sums, np.float32)[row + lane] = pointer(place, np.float32)[0]
    fill(query_sums, queries * width, 0)

    boost, drops = splat(np.float32(call.terms.boost)), call.terms.drop_below
    block_begin, block_stop = visible_keys(head, first, queries)
    for column in range(block_begin, block_stop, KEY_TILE):
        count, remaining = min(KEY_TILE, block_stop - column), head.keys - column
        all_keys = as_floats(call, key_copy, from_row(head.key, column), remaining, count, dim, queries)
        all_values = as_floats(
            call, value_copy, from_row(head.value, column), remaining, count, value_dim, queries
        )
        for row in range(0, queries, QUERY_TILE):
            rows = min(QUERY_TILE, queries - row)
            begin, stop = visible_keys(head, first + row, rows)
            skipped = max(begin - column, 0)
            tile = Tile(first + row, rows, column + skipped, min(count, stop - column) - skipped)
            if tile.keys <= 0:
                continue
            keys, values = from_row(all_keys, skipped), from_row(all_values, skipped)
            query = packed(query_rows + row * width, width)
            gradient = packed(gradient_rows + row * value_width, value_width)
            pitch = 4 * lanes_for(rows)
            p, ds = packed(weights, pitch), packed(score_gradients, pitch)
            score(call, p, keys, query_columns + row * width, head, tile)
            multiply_by_queries(ds, values, gradient_columns + row * value_width, tile.keys, value_dim)
            if drops:
                draw_kept(call, kept, sequence, number, tile)
            row_max, log_sum, delta = (
                load(row_maxes + 4 * row),
                load(log_sums + 4 * row),
                load(deltas + 4 * row),
            )
            for offset in range(0, tile.keys * pitch, LINE):
                weight = exp2((load(weights + offset) - row_max) * splat(LOG2_E) - log_sum)
                keep = load(kept + offset) if drops else splat(1)
                store(weights + offset, weight * keep)
                store(
                    score_gradients + offset, weight * (load(score_gradients + offset) * keep * boost - delta)
                )
            multiply(from_row(value_sums, tile.first_key), p, gradient, tile.keys, rows, True)
            multiply(from_row(key_sums, tile.first_key), ds, query, tile.keys, rows, True)
            by_query = Matrix(score_gradients, 4, pitch)
            multiply(packed(query_sums + row * width, width), by_query, keys, rows, tile.keys, True)

    target = matrix(addresses.query_gradient, strides.query_gradient, sequence, number, start)
    for row in range(queries):
        write_row(from_row(target, row), query_sums + row * width, dim, kind, np.float32(call.terms.scale))
