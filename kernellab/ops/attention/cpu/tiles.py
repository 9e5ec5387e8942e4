"""The pieces of the CPU kernels: finding sequences, copying tiles to and from float32, and masks.

An operand is seen as a matrix: the address of a sequence's first token in one head, and the bytes between
tokens and between columns. A tile in scratch memory is float32, with rows padded to whole vectors.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kernellab.ops.attention.cpu.plan import (
    BFLOAT16,
    BOOL,
    BOUNDS,
    DROP_BELOW,
    FIRST_STREAM,
    FLOAT16,
    FLOAT32,
    HEADS,
    MASK_KIND,
    PANEL,
    SEED,
    STEPS,
    STRIDES,
    TOKENS,
)
from kernellab.ops.attention.walk import DROPOUT_BITS, MIXERS
from kernellab.runtime.cpu.halves import from_bfloat16, from_float16, to_bfloat16, to_float16
from kernellab.runtime.cpu.jit import helper, routine
from kernellab.runtime.cpu.lanes import load, splat, store
from kernellab.runtime.cpu.memory import pointer, transpose_block

LINE = 4 * PANEL
"""The bytes of a vector."""


@intrinsic
def claim(typing: Any, counter: Any, count: Any) -> Any:
    """Add to a counter that threads share, and give what it held."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.inttoptr(arguments[0], cgutils.intp_t.as_pointer())
        return builder.atomic_rmw("add", address, arguments[1], "monotonic")

    return types.int64(types.int64, types.int64), generate


@helper
def span(table: Any, call: Any, side: int, sequence: int) -> Any:
    """The first token and the length of a sequence of query, key or value."""
    offsets, lengths, step = call[BOUNDS + 2 * side], call[BOUNDS + 2 * side + 1], table[STEPS + 2 * side]
    if offsets == 0:
        return 0, table[TOKENS + side]
    edges = pointer(offsets, np.int32)
    start = np.int64(edges[sequence * step])
    if lengths == 0:
        return start, edges[(sequence + 1) * step] - start
    return start, np.int64(pointer(lengths, np.int32)[sequence * table[STEPS + 2 * side + 1]])


@helper
def matrix(table: Any, call: Any, operand: int, sequence: int, head: int, token: int) -> Any:
    at = STRIDES + 4 * operand
    address = call[operand] + sequence * table[at] + head * table[at + 1] + token * table[at + 2]
    return address, table[at + 2], table[at + 3]


@helper
def padded_bytes(columns: int) -> int:
    return (columns + PANEL - 1) // PANEL * LINE


@helper
def _element(address: int, kind: int) -> Any:
    if kind == FLOAT32:
        return pointer(address, np.float32)[0]
    bits = pointer(address, np.uint16)[0]
    return from_float16(bits) if kind == FLOAT16 else from_bfloat16(bits)


@routine
def read_rows(tile: int, source: Any, rows: int, columns: int, kind: int) -> None:
    width = padded_bytes(columns)
    for row in range(rows):
        origin, place = source[0] + row * source[1], tile + row * width
        floats, halves = pointer(place, np.float32), pointer(origin, np.uint16)
        if columns % PANEL:
            store(place + width - LINE, splat(0))
        if kind == FLOAT32 and source[2] == 4 and columns >= PANEL:
            for offset in range(0, width, LINE):
                at = min(offset, 4 * columns - LINE)
                store(place + at, load(origin + at))
        elif kind == FLOAT16 and source[2] == 2:
            for column in range(columns):
                floats[column] = from_float16(halves[column])
        elif kind == BFLOAT16 and source[2] == 2:
            for column in range(columns):
                floats[column] = from_bfloat16(halves[column])
        else:
            for column in range(columns):
                floats[column] = _element(origin + column * source[2], kind)


@routine
def write_row(address: int, stride: int, source: int, columns: int, kind: int, factor: Any) -> None:
    floats, halves = pointer(source, np.float32), pointer(address, np.uint16)
    if kind == FLOAT32 and stride == 4 and columns >= PANEL:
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
def read_panel(panel: int, tile: int, source: Any, rows: int, columns: int, kind: int) -> None:
    """Read up to 16 rows into `tile`, and into `panel` transposed: a vector a column, with a lane a row."""
    width = padded_bytes(columns)
    read_rows(tile, source, rows, columns, kind)
    fill(tile + rows * width, (PANEL - rows) * width, 0)
    for row in range(0, PANEL, 4):
        for column in range(0, columns, 4):
            transpose_block(panel + column * LINE + 4 * row, LINE, tile + row * width + 4 * column, width, 4)


@routine
def apply_mask(table: Any, scores: Any, mask: Any, queries: int, keys: int) -> None:
    """`scores` is an address and the bytes between keys, and `mask` starts at the tile's corner."""
    lanes, pitch, kind = pointer(scores[0], np.float32), scores[1] >> 2, table[MASK_KIND]
    for query in range(queries):
        row = mask[0] + query * mask[1]
        if kind == BOOL:
            for key in range(keys):
                score = lanes[key * pitch + query]
                visible = pointer(row, np.uint8)[key * mask[2]]
                lanes[key * pitch + query] = score if visible else np.float32(-np.inf)
        else:
            for key in range(keys):
                lanes[key * pitch + query] += _element(row + key * mask[2], kind)


@helper
def _mix(bits: Any) -> Any:
    bits = np.uint32(bits)
    bits = np.uint32(np.uint32(bits ^ (bits >> 16)) * np.uint32(MIXERS[0]))
    bits = np.uint32(np.uint32(bits ^ (bits >> 13)) * np.uint32(MIXERS[1]))
    return np.uint32(bits ^ (bits >> 16))


@routine
def draw_kept(table: Any, call: Any, kept: int, sequence: int, head: int, corner: Any, keys: int) -> None:
    """1 for each weight of a tile that dropout keeps, and 0 for the others. The GPU draws the same."""
    seed, flags = pointer(call[SEED], np.uint32), pointer(kept, np.float32)
    stream = _mix(seed[0] + call[FIRST_STREAM] + sequence * table[HEADS] + head)
    drop_below = np.uint32(table[DROP_BELOW])
    for key in range(keys):
        column = _mix(seed[1] + corner[1] + key)
        for lane in range(PANEL):
            bits = _mix(_mix(stream + corner[0] + lane) ^ column)
            flags[key * PANEL + lane] = np.uint32(bits >> (32 - DROPOUT_BITS)) >= drop_below
