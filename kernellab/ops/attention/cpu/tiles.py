"""The pieces of the CPU kernels: finding sequences, copying tiles to and from float32, and masks.

A tile in scratch memory is float32, with rows padded to whole vectors.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kernellab.ops.attention.cpu.plan import (
    BFLOAT16,
    BOOL,
    CALL,
    FEW_QUERIES,
    FLOAT16,
    FLOAT32,
    KEY_TILE,
    QUERY_TILE,
)
from kernellab.ops.attention.operands import DROPOUT_BITS, MIXERS, NO_LIMIT, Band
from kernellab.runtime.cpu.halves import from_bfloat16, from_float16, to_bfloat16, to_float16
from kernellab.runtime.cpu.jit import helper, routine
from kernellab.runtime.cpu.lanes import WIDTH, load, splat, store
from kernellab.runtime.cpu.memory import pointer, transpose_block

LINE = 4 * WIDTH
"""The bytes of a vector."""


class Matrix(NamedTuple):
    address: int
    row_bytes: int
    column_bytes: int


class Span(NamedTuple):
    """A sequence's tokens in query, key or value."""

    start: int
    length: int


class Head(NamedTuple):
    """What one head of one sequence attends to."""

    queries: int
    first_key: int
    keys: int
    """With `first_key`, the range of keys that is worked on."""
    query_sequence: int
    query_start: int
    """With `query_sequence`, where the queries and their results stand."""
    key_start: int
    value_start: int
    band: Band
    key: Matrix
    value: Matrix
    mask: Matrix


class Tile(NamedTuple):
    """A rectangle of a head's scores."""

    first_query: int
    queries: int
    first_key: int
    keys: int


@intrinsic
def as_call(typing: Any, address: Any) -> Any:
    """The `CALL` at an address, where it is: a record is a pointer."""
    record = numba.from_dtype(CALL)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(record))

    return record(types.int64), generate


@intrinsic
def claim(typing: Any, counter: Any, count: Any) -> Any:
    """Add to a counter that threads share, and give what it held."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.inttoptr(arguments[0], cgutils.intp_t.as_pointer())
        return builder.atomic_rmw("add", address, arguments[1], "acq_rel")

    return types.int64(types.int64, types.int64), generate


@helper
def find_span(bounds: Any, steps: Any, tokens: int, sequence: int) -> Span:
    if bounds.offsets == 0:
        return Span(0, tokens)
    edges = pointer(bounds.offsets, np.int32)
    start = int(np.int64(edges[sequence * steps.offsets]))
    if bounds.lengths == 0:
        return Span(start, edges[(sequence + 1) * steps.offsets] - start)
    return Span(start, int(np.int64(pointer(bounds.lengths, np.int32)[sequence * steps.lengths])))


@helper
def matrix(address: int, strides: Any, sequence: int, head: int, token: int) -> Matrix:
    """An operand's rows from this token on."""
    first = address + sequence * strides.sequence + head * strides.head + token * strides.token
    return Matrix(first, strides.token, strides.column)


@helper
def packed(address: int, row_bytes: int) -> Matrix:
    """Of float32 numbers that lie side by side."""
    return Matrix(address, row_bytes, 4)


@helper
def from_row(source: Matrix, row: int) -> Matrix:
    return Matrix(source.address + row * source.row_bytes, source.row_bytes, source.column_bytes)


@routine
def find_head(call: Any, sequence: int, number: int) -> Head:
    addresses, strides, terms, key_head = call.addresses, call.strides, call.terms, number // call.sizes.group
    query = find_span(call.bounds.query, call.steps.query, call.sizes.queries, sequence)
    key = find_span(call.bounds.key, call.steps.key, call.sizes.keys, sequence)
    value = find_span(call.bounds.value, call.steps.value, call.sizes.value_rows, sequence)
    # Causal attention is aligned top left, and a window bottom right.
    diagonal = key.length - query.length
    highest = min(diagonal + terms.right, 0) if terms.causal else diagonal + terms.right
    band, begin, stop, query_sequence = Band(diagonal - terms.left, highest), 0, key.length, sequence
    if call.stacked > 1:
        # One token's heads are the rows here. They all see its keys, and it takes the sequence's stride.
        begin, stop = max(band.lowest, 0), min(highest + 1, stop)
        band, query_sequence, query = (
            Band(-NO_LIMIT, NO_LIMIT),
            query.start,
            Span(0, query.length * call.stacked),
        )
    return Head(
        query.length,
        begin,
        stop,
        query_sequence,
        query.start,
        key.start,
        value.start,
        band,
        matrix(addresses.key, strides.key, sequence, key_head, key.start),
        matrix(addresses.value, strides.value, sequence, key_head, value.start),
        matrix(addresses.mask, strides.mask, sequence, number, query.start),
    )


@helper
def visible_keys(head: Head, first: int, queries: int) -> tuple[int, int]:
    """The range of the keys that some of these queries see. No other key is touched."""
    return max(first + head.band.lowest, head.first_key), min(first + queries + head.band.highest, head.keys)


@helper
def part_of(head: Head, part: int, parts: int) -> Head:
    """The head with only this part of its visible keys, in whole tiles."""
    begin, stop = visible_keys(head, 0, head.queries)
    length = -(-max(stop - begin, 0) // (parts * KEY_TILE)) * KEY_TILE
    first = begin + part * length
    return Head(head.queries, first, min(first + length, stop), *head[3:])


@helper
def padded_bytes(columns: int) -> int:
    return (columns + WIDTH - 1) // WIDTH * LINE


@helper
def lanes_for(queries: int) -> int:
    """How many lanes a key's scores take: the tile's queries, rounded up to a power of two."""
    lanes = QUERY_TILE if queries > FEW_QUERIES else 1
    while lanes < queries:
        lanes *= 2
    return lanes


@helper
def _element(address: int, kind: int) -> Any:
    if kind == FLOAT32:
        return pointer(address, np.float32)[0]
    bits = pointer(address, np.uint16)[0]
    return from_float16(bits) if kind == FLOAT16 else from_bfloat16(bits)


@routine
def read_rows(tile: int, source: Matrix, rows: int, columns: int, kind: int) -> None:
    width = padded_bytes(columns)
    for row in range(rows):
        origin, place = source.address + row * source.row_bytes, tile + row * width
        floats, halves = pointer(place, np.float32), pointer(origin, np.uint16)
        if columns % WIDTH:
            store(place + width - LINE, splat(0))
        if kind == FLOAT32 and source.column_bytes == 4 and columns >= WIDTH:
            for offset in range(0, width, LINE):
                at = min(offset, 4 * columns - LINE)
                store(place + at, load(origin + at))
        elif kind == FLOAT16 and source.column_bytes == 2:
            for column in range(columns):
                floats[column] = from_float16(halves[column])
        elif kind == BFLOAT16 and source.column_bytes == 2:
            for column in range(columns):
                floats[column] = from_bfloat16(halves[column])
        else:
            for column in range(columns):
                floats[column] = _element(origin + column * source.column_bytes, kind)


@routine
def write_row(target: Matrix, source: int, columns: int, kind: int, factor: Any) -> None:
    address, stride = target.address, target.column_bytes
    floats, halves = pointer(source, np.float32), pointer(address, np.uint16)
    if kind == FLOAT32 and stride == 4 and columns >= WIDTH:
        for offset in range(0, 4 * columns, LINE):
            at = min(offset, 4 * columns - LINE)
            store(address + at, load(source + at) * splat(factor))
    elif kind == FLOAT16 and stride == 2:
        for column in range(columns):
            halves[column] = to_float16(floats[column] * factor)
    elif kind == BFLOAT16 and stride == 2:
        for column in range(columns):
            halves[column] = to_bfloat16(floats[column] * factor)
    else:
        for column in range(columns):
            value, place = floats[column] * factor, address + column * stride
            if kind == FLOAT32:
                pointer(place, np.float32)[0] = value
            else:
                pointer(place, np.uint16)[0] = to_float16(value) if kind == FLOAT16 else to_bfloat16(value)


@helper
def fill(tile: int, size: int, value: Any) -> None:
    for place in range(tile, tile + size, LINE):
        store(place, splat(value))


@routine
def read_transposed(transposed: int, tile: int, source: Matrix, rows: int, columns: int, kind: int) -> None:
    """Read up to 16 rows into `tile`, and also into `transposed`: a vector a column, with a lane a row.

    Few rows would leave most lanes idle, so then a vector has a run of 2 to 16 columns from each.
    """
    width, lanes = padded_bytes(columns), lanes_for(rows)
    read_rows(tile, source, rows, columns, kind)
    fill(tile + rows * width, (lanes - rows) * width, 0)
    if lanes < QUERY_TILE:
        run = LINE // lanes
        for offset in range(0, 4 * columns, run):
            for row in range(lanes):  # The next store overwrites all but a run of this one.
                store(transposed + offset * lanes + row * run, load(tile + row * width + offset))
        return
    for row in range(0, QUERY_TILE, 4):
        for column in range(0, columns, 4):
            transpose_block(
                transposed + column * LINE + 4 * row, LINE, tile + row * width + 4 * column, width, 4
            )


@routine
def apply_mask(scores: Matrix, mask: Matrix, tile: Tile, kind: int) -> None:
    lanes, pitch, step = pointer(scores.address, np.float32), scores.row_bytes >> 2, mask.column_bytes
    for query in range(tile.queries):
        row = from_row(mask, tile.first_query + query).address + tile.first_key * step
        if kind == BOOL:
            for key in range(tile.keys):
                score = lanes[key * pitch + query]
                visible = pointer(row, np.uint8)[key * step]
                lanes[key * pitch + query] = score if visible else np.float32(-np.inf)
        else:
            for key in range(tile.keys):
                lanes[key * pitch + query] += _element(row + key * step, kind)


@helper
def _mix(bits: Any) -> Any:
    bits = np.uint32(bits)
    bits = np.uint32(np.uint32(bits ^ (bits >> 16)) * np.uint32(MIXERS[0]))
    bits = np.uint32(np.uint32(bits ^ (bits >> 13)) * np.uint32(MIXERS[1]))
    return np.uint32(bits ^ (bits >> 16))


@routine
def draw_kept(call: Any, kept: int, sequence: int, head: int, tile: Tile) -> None:
    """1 for each weight of a tile that dropout keeps, and 0 for the others. The GPU draws the same."""
    seed, flags = pointer(call.seed, np.uint32), pointer(kept, np.float32)
    stream = _mix(seed[0] + call.first_head + sequence * call.sizes.heads + head)
    drop_below, lanes = np.uint32(call.terms.drop_below), lanes_for(tile.queries)
    for key in range(tile.keys):
        column = _mix(seed[1] + tile.first_key + key)
        for lane in range(QUERY_TILE):
            bits = _mix(_mix(stream + tile.first_query + lane) ^ column)
            flags[key * lanes + lane] = np.uint32(bits >> (32 - DROPOUT_BITS)) >= drop_below
