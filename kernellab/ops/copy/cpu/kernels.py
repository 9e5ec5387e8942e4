"""The tuned CPU kernels of the strided copy.

`for_each_block` cuts a range of work into two-dimensional blocks and hands each to a *body*, which copies

    target[row * target_pitch + column * target_step] = source[row * source_pitch + column * source_step]

for `rows` by `width` elements. All addresses and strides are in bytes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernellab.ops.copy.cpu.plan import BODY, COUNT, DIMS, FIRST, HEADER, INPUT, OFFSET, SHARE, SOURCE_SKIP
from kernellab.runtime.cpu.jit import helper
from kernellab.runtime.cpu.memory import call, fence, move, pointer, stack_bytes, stream_line, transpose_block

_LINE = 64
_ALIGNED_RUN_BYTES = 256
_TILE_BYTES = 256
_TILE_ROWS = 64
_BUFFER_BYTES = _TILE_BYTES * _TILE_ROWS


class _Dim(NamedTuple):
    size: int
    source_stride: int
    target_stride: int


@helper
def _dim(record: Any, rank: int, dim: int) -> _Dim:
    return _Dim(record[DIMS + dim], record[DIMS + rank + dim], record[DIMS + 2 * rank + dim])


def for_each_block(table: int, addresses: int, target: int, start: int, stop: int) -> None:
    words = pointer(table, np.int64)
    count, rank, band_items = words[0], words[1], words[2]
    record_words = DIMS + 3 * rank
    band = start // band_items

    index, beyond = 0, count
    while beyond - index > 1:
        middle = (index + beyond) >> 1
        if words[HEADER + middle * record_words + FIRST] <= start - band * band_items:
            index = middle
        else:
            beyond = middle

    while start < stop:
        record = pointer(table + 8 * (HEADER + index * record_words), np.int64)
        done = start - band * band_items - record[FIRST]
        taken = min(record[SHARE] - done, stop - start)
        element = band * record[SHARE] + done
        end = min(element + taken, record[COUNT])
        source = pointer(addresses, np.int64)[record[INPUT]] + record[SOURCE_SKIP]
        across, down = _dim(record, rank, 0), _dim(record, rank, 1)
        deep = _dim(record, rank, 2) if rank > 2 else _Dim(1, 0, 0)
        steps = (across.source_stride, across.target_stride, down.source_stride, down.target_stride)

        while element < end:
            origin, destination = source, target + record[OFFSET]
            rest, column, row, plane, at = element, 0, 0, 0, 0
            while rest:
                dim = _dim(record, rank, at)
                rest, position = rest // dim.size, rest % dim.size
                origin += position * dim.source_stride
                destination += position * dim.target_stride
                column = position if at == 0 else column
                row = position if at == 1 else row
                plane = position if at == 2 else plane
                at += 1
            columns, rows = min(across.size - column, end - element), 1
            if columns == across.size and down.size > 1:
                rows = min(down.size - row, (end - element) // columns)
            # Whole blocks follow one another along the third dim, which takes no division.
            is_whole = columns * rows == across.size * down.size
            while True:
                call(record[BODY], (origin, destination, columns, rows, *steps))
                element, plane = element + columns * rows, plane + 1
                if plane == deep.size or not is_whole or element + columns * rows > end:
                    break
                origin, destination = origin + deep.source_stride, destination + deep.target_stride

        start += taken
        index += 1
        if index == count:
            index, band = 0, band + 1


@helper
def copy_run(target: int, source: int, size: int) -> None:
    """A short run is two copies that overlap in the middle, which needs no loop over its odd bytes."""
    if size > 32:
        at = 0
        if size > _ALIGNED_RUN_BYTES:
            # A store that straddles two cache lines costs double.
            move(target, source, 32)
            at = -target & 31
        while at < size - 64:
            move(target + at, source + at, 64)
            at += 64
        if at < size - 32:
            move(target + at, source + at, 32)
        move(target + size - 32, source + size - 32, 32)
    elif size >= 16:
        move(target, source, 16)
        move(target + size - 16, source + size - 16, 16)
    elif size >= 8:
        move(target, source, 8)
        move(target + size - 8, source + size - 8, 8)
    elif size >= 4:
        move(target, source, 4)
        move(target + size - 4, source + size - 4, 4)
    else:
        move(target, source, 1)
        move(target + (size >> 1), source + (size >> 1), 1)
        move(target + size - 1, source + size - 1, 1)


@helper
def copy_strided(
    target: int, target_stride: int, source: int, source_stride: int, count: int, size: int
) -> None:
    """`count` runs of `size` bytes. The usual sizes of one element get loops with no branch inside."""
    if size == 4:
        for run in range(count):
            move(target + run * target_stride, source + run * source_stride, 4)
    elif size == 2:
        for run in range(count):
            move(target + run * target_stride, source + run * source_stride, 2)
    elif size == 1:
        for run in range(count):
            move(target + run * target_stride, source + run * source_stride, 1)
    elif size:
        for run in range(count):
            copy_run(target + run * target_stride, source + run * source_stride, size)


@helper
def _stream_run(target: int, source: int, size: int) -> None:
    """`copy_run` for a result larger than the cache. Lines that are overwritten whole need not be read."""
    at = min(-target & (_LINE - 1), size)
    if at:
        copy_run(target, source, at)
    while at + _LINE <= size:
        stream_line(target + at, source + at)
        at += _LINE
    if at < size:
        copy_run(target + at, source + at, size - at)


def make_copy_runs(streaming: bool) -> Callable[..., None]:
    """The body for rows that are contiguous on both sides."""

    def copy_runs(
        source: int,
        target: int,
        width: int,
        rows: int,
        source_step: int,
        target_step: int,
        source_pitch: int,
        target_pitch: int,
    ) -> None:
        for row in range(rows):
            if streaming:
                _stream_run(target + row * target_pitch, source + row * source_pitch, width * source_step)
            else:
                copy_run(target + row * target_pitch, source + row * source_pitch, width * source_step)
        if streaming:
            fence()

    return copy_runs


def make_transpose_tiles(itemsize: int, streaming: bool) -> Callable[..., None]:
    """The body for a source that is contiguous down its columns: a cache-blocked transposition.

    Squares of 16-byte rows are transposed in registers, and gathered in a buffer of whole cache lines, as in
    Carter and Gatlin, "Towards an optimal bit-reversal permutation program" (1998).
    """
    side = 16 // itemsize
    tile_width = _TILE_BYTES // itemsize

    def transpose_tiles(
        source: int,
        target: int,
        width: int,
        rows: int,
        source_step: int,
        target_step: int,
        source_pitch: int,
        target_pitch: int,
    ) -> None:
        if width < side or rows < side:
            for row in range(rows):
                for column in range(width):
                    place = target + row * target_pitch + column * itemsize
                    move(place, source + column * source_step + row * itemsize, itemsize)
            return
        # Rows a power of two apart compete for the same few cache lines. Through a buffer, each side is
        # touched in whole lines, once.
        buffer, is_buffered = stack_bytes(_BUFFER_BYTES), streaming or target_pitch > _TILE_BYTES
        # A last tile or square that would be too small overlaps the one before it.
        for tile_top in range(0, rows, _TILE_ROWS):
            top = min(tile_top, rows - side)
            down = min(_TILE_ROWS, rows - top)
            for tile_left in range(0, width, tile_width):
                left = min(tile_left, width - side)
                across = min(tile_width, width - left)
                origin = source + left * source_step + top * itemsize
                corner = target + top * target_pitch + left * itemsize
                for square_left in range(0, across, side):
                    column = min(square_left, across - side)
                    for square_top in range(0, down, side):
                        row = min(square_top, down - side)
                        at = origin + column * source_step + row * itemsize
                        if is_buffered:
                            place = buffer + row * _TILE_BYTES + column * itemsize
                            transpose_block(place, _TILE_BYTES, at, source_step, itemsize)
                        else:
                            place = corner + row * target_pitch + column * itemsize
                            transpose_block(place, target_pitch, at, source_step, itemsize)
                for row in range(down if is_buffered else 0):
                    if streaming:
                        _stream_run(
                            corner + row * target_pitch, buffer + row * _TILE_BYTES, across * itemsize
                        )
                    else:
                        copy_run(corner + row * target_pitch, buffer + row * _TILE_BYTES, across * itemsize)
        if streaming:
            fence()

    return transpose_tiles


def make_zip(itemsize: int, count: int) -> Callable[..., None]:
    """The kernel for `count` vectors that become the columns of a matrix. LLVM turns it into shuffles."""
    word = np.dtype(f"u{itemsize}").type

    def zip_columns(table: int, addresses: int, target: int, start: int, stop: int) -> None:
        inputs, sources = pointer(table, np.int64), pointer(addresses, np.int64)
        first = pointer(sources[inputs[0]], word)
        second = pointer(sources[inputs[1]], word)
        third = pointer(sources[inputs[min(2, count - 1)]], word)
        fourth = pointer(sources[inputs[count - 1]], word)
        result = pointer(target, word)
        for row in range(start, stop):
            result[count * row] = first[row]
            result[count * row + 1] = second[row]
            if count > 2:
                result[count * row + 2] = third[row]
            if count > 3:
                result[count * row + 3] = fourth[row]

    return zip_columns
