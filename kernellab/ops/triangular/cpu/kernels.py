"""The tuned CPU kernels of `triu` and `tril`: target = source where distance >= 0, else 0.

`for_each_block` cuts a range of work into blocks of the first two dims, and hands each to a *body* with the
addresses and the distance of its first element. The body finds the rest in the table that `plan` describes.
"""

from collections.abc import Callable

import numpy as np
from llvmlite.binding import get_host_cpu_name

from kernellab.ops.copy.cpu.kernels import copy_run
from kernellab.ops.triangular.cpu.plan import (
    BODY,
    CLEARED,
    DIMS,
    DISTANCE,
    FIELDS,
    IN_PLACE,
    ITEMS,
    KEPT,
    LENGTH,
    RANK,
    SIZE,
    SKIP,
    SLOPE,
    SOURCE,
    TARGET,
    TRANSPOSER,
)
from kernellab.runtime.cpu.jit import helper
from kernellab.runtime.cpu.memory import call, clear, memset, move, pointer

Body = Callable[[int, int, int, int, int, int], None]

_TILE_ROWS = 64
_TILE_COLUMNS = 64
# `memset` is slow to start, but may write cache lines without first reading them. On AMD's Zen it is slower
# than vector stores to whatever is cached.
_LONG_RUN_BYTES = 16 << 20 if get_host_cpu_name().startswith("znver") else 32 << 10


def for_each_block(table: int, addresses: int, target: int, start: int, stop: int) -> None:
    """A triangle's work is heavier at one end, so each thread takes half of its share from either end."""
    items = pointer(table, np.int64)[ITEMS]
    source = pointer(addresses, np.int64)[0]
    if stop - start == items:
        _blocks_in_range(table, source, target, 0, items)
    else:
        _blocks_in_range(table, source, target, (start + 1) >> 1, (stop + 1) >> 1)
        _blocks_in_range(table, source, target, items - (stop >> 1), items - (start >> 1))


@helper
def _blocks_in_range(table: int, source: int, target: int, start: int, stop: int) -> None:
    words = pointer(table, np.int64)
    width, height = words[DIMS + SIZE], words[DIMS + FIELDS + SIZE]
    depth = words[DIMS + 2 * FIELDS + SIZE] if words[RANK] > 2 else 1
    while start < stop:
        origin, destination, distance = source, target + words[SKIP], words[DISTANCE]
        rest, column, row, plane, dim = start, 0, 0, 0, DIMS
        while rest:
            rest, position = rest // words[dim + SIZE], rest % words[dim + SIZE]
            origin += position * words[dim + SOURCE]
            destination += position * words[dim + TARGET]
            distance += position * words[dim + SLOPE]
            column = position if dim == DIMS else column
            row = position if dim == DIMS + FIELDS else row
            plane = position if dim == DIMS + 2 * FIELDS else plane
            dim += FIELDS
        columns = min(width - column, stop - start)
        rows = min(height - row, (stop - start) // width) if columns == width else 1
        # Whole blocks follow one another along the third dim, which takes no division.
        while True:
            call(words[BODY], (table, origin, destination, distance, columns, rows))
            start, plane = start + columns * rows, plane + 1
            if plane == depth or columns * rows < width * height or start + columns * rows > stop:
                break
            source_step, target_step, slope = _steps(table, 2)
            origin, destination, distance = origin + source_step, destination + target_step, distance + slope


@helper
def _steps(table: int, dim: int) -> tuple[int, int, int]:
    fields = pointer(table + 8 * (DIMS + dim * FIELDS), np.int64)
    return fields[SOURCE], fields[TARGET], fields[SLOPE]


@helper
def _after_dims(table: int) -> int:
    return table + 8 * (DIMS + FIELDS * pointer(table, np.int64)[RANK])


@helper
def _kept(distance: int, slope: int, width: int) -> tuple[int, int]:
    """Where a row's kept elements start and stop. They touch one of its ends."""
    if slope > 0:
        return min(max(-distance, 0), width), width
    if slope < 0:
        return 0, min(max(distance + 1, 0), width)
    return 0, width if distance >= 0 else 0


@helper
def zero_run(target: int, size: int) -> None:
    if size >= _LONG_RUN_BYTES:
        memset(target, size)
    elif size >= 32:
        # Aligned stores between two that are not.
        clear(target, 32)
        for at in range((target + 32) & -32, target + size - 32, 32):
            clear(at, 32)
        clear(target + size - 32, 32)
    elif size >= 16:
        clear(target, 16)
        clear(target + size - 16, 16)
    elif size >= 4:
        middle = (size >> 3) << 2
        clear(target, 4)
        clear(target + middle, 4)
        clear(target + size - 4 - middle, 4)
        clear(target + size - 4, 4)
    elif size:
        clear(target, 1)
        clear(target + (size >> 1), 1)
        clear(target + size - 1, 1)


@helper
def _uniform_rows(distance: int, slope: int, row_slope: int, width: int, rows: int) -> int:
    """How many of the next rows are all kept, or all zeros, as this one is. One if it is neither."""
    lowest, highest = distance + min(slope, 0) * (width - 1), distance + max(slope, 0) * (width - 1)
    if lowest >= 0:
        return rows if row_slope >= 0 else min(rows, lowest + 1)
    if highest < 0:
        return rows if row_slope <= 0 else min(rows, -highest)
    return 1


@helper
def _mask_rows(
    table: int, source: int, target: int, distance: int, width: int, rows: int, copying: bool
) -> None:
    _, itemsize, slope = _steps(table, 0)
    source_pitch, target_pitch, row_slope = _steps(table, 1)
    size = width * itemsize
    # Rows that the diagonal misses are uniform, and one run if nothing lies between them.
    joined = (
        rows + abs(distance) > width + 2 and target_pitch == size and (source_pitch == size or not copying)
    )
    while rows:
        count = _uniform_rows(distance, slope, row_slope, width, rows) if joined else 1
        first, stop = _kept(distance, slope, width)
        first, stop = first * itemsize * count, stop * itemsize * count
        if copying and stop > first:
            copy_run(target + first, source + first, stop - first)
        zero_run(target + (0 if first else stop), size * count - (stop - first))
        source, target = source + count * source_pitch, target + count * target_pitch
        distance, rows = distance + count * row_slope, rows - count


def mask_runs(table: int, source: int, target: int, distance: int, width: int, rows: int) -> None:
    """The body for rows that are contiguous on both sides."""
    _mask_rows(table, source, target, distance, width, rows, not pointer(table, np.int64)[IN_PLACE])


def mask_tiles(table: int, source: int, target: int, distance: int, width: int, rows: int) -> None:
    """The body for a source that is contiguous down its columns."""
    words = pointer(table, np.int64)
    source_step, itemsize, slope = _steps(table, 0)
    _, target_pitch, row_slope = _steps(table, 1)
    for top in range(0, rows, _TILE_ROWS):
        down = min(_TILE_ROWS, rows - top)
        # The columns that the fullest of these rows keeps, widened to whole vectors.
        first, stop = _kept(distance + max(top * row_slope, (top + down - 1) * row_slope), slope, width)
        first, stop = (first & -16, min((stop + 15) & -16, width)) if stop > first else (0, 0)
        origin = source + top * itemsize + first * source_step
        destination = target + top * target_pitch + first * itemsize
        call(
            words[TRANSPOSER],
            (origin, destination, stop - first, down, source_step, itemsize, itemsize, target_pitch),
        )
        _mask_rows(table, source, target + top * target_pitch, distance + top * row_slope, width, down, False)


def mask_pattern(table: int, source: int, target: int, distance: int, width: int, rows: int) -> None:
    """The body for small matrices that lie back to back. Here an item is a whole matrix."""
    size = width * _steps(table, 0)[1]
    source_pitch, target_pitch, _ = _steps(table, 1)
    pattern, length = pointer(_after_dims(table), np.uint8), pointer(table, np.int64)[LENGTH]
    for row in range(rows):
        for start in range(0, size, length):
            origin = pointer(source + row * source_pitch + start, np.uint8)
            destination = pointer(target + row * target_pitch + start, np.uint8)
            for at in range(min(length, size - start)):
                destination[at] = origin[at] & pattern[at]


def make_mask_listed(itemsize: int) -> Body:
    """The body for tiny matrices on any strides. Here too an item is a whole matrix."""

    def mask_listed(table: int, source: int, target: int, distance: int, width: int, rows: int) -> None:
        words = pointer(table, np.int64)
        cleared, kept, length = words[CLEARED], words[KEPT], words[LENGTH]
        source_step, target_step, _ = _steps(table, 0)
        source_pitch, target_pitch, _ = _steps(table, 1)
        offsets = pointer(_after_dims(table), np.int64)
        for row in range(rows):
            for column in range(width):
                origin = source + row * source_pitch + column * source_step
                destination = target + row * target_pitch + column * target_step
                if cleared:
                    zero_run(destination, cleared)
                for at in range(kept):
                    move(destination + offsets[2 * at + 1], origin + offsets[2 * at], itemsize)
                for at in range(kept, length):
                    clear(destination + offsets[2 * at + 1], itemsize)

    return mask_listed


def make_mask_elements(itemsize: int) -> Body:
    """The body for any strides."""

    def mask_elements(table: int, source: int, target: int, distance: int, width: int, rows: int) -> None:
        source_step, target_step, slope = _steps(table, 0)
        source_pitch, target_pitch, row_slope = _steps(table, 1)
        copying = not pointer(table, np.int64)[IN_PLACE]
        # A source that runs down the columns is read in tiles, whose cache lines serve several rows.
        tile_width = _TILE_COLUMNS if 0 < source_pitch < source_step else width
        for top in range(0, rows, _TILE_ROWS):
            for left in range(0, width, tile_width):
                across = min(tile_width, width - left)
                for row in range(top, min(top + _TILE_ROWS, rows)):
                    origin = source + row * source_pitch + left * source_step
                    line = target + row * target_pitch + left * target_step
                    first, stop = _kept(distance + row * row_slope + left * slope, slope, across)
                    for column in range(first, stop if copying else first):
                        move(line + column * target_step, origin + column * source_step, itemsize)
                    first, stop = (0, first) if first else (stop, across)
                    if target_step == itemsize:
                        zero_run(line + first * itemsize, (stop - first) * itemsize)
                        continue
                    for column in range(first, stop):
                        clear(line + column * target_step, itemsize)

    return mask_elements
