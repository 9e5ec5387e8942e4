"""Matrix products of float32 tiles, summed in registers.

A matrix is an address and the bytes between rows. The left factor also has the bytes between columns.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kernellab.ops.attention.cpu.tiles import LINE, routine
from kernellab.runtime.cpu.lanes import WIDTH, load, splat, sum_of_lanes
from kernellab.runtime.cpu.memory import pointer
from kernellab.runtime.cpu.vectors import FLOAT, INT64, Vector, emitting, moved

_PAIR, _TRIPLE = (types.UniTuple(types.int64, count) for count in (2, 3))


@intrinsic(prefer_literal=True)
def _multiply_rows(typing: Any, rows: Any, vectors: Any, matrices: Any, depth: Any, adding: Any) -> Any:
    """A constant number of rows and of vectors of columns. `matrices` are the target, left and right."""
    if not (isinstance(rows, types.IntegerLiteral) and isinstance(vectors, types.IntegerLiteral)):
        return None
    lanes = vectors.literal_value * WIDTH

    def emit(builder: Any, _: Any, __: Any, matrices: Any, depth: Any, adding: Any) -> None:
        target, left, right = (
            cgutils.unpack_tuple(builder, matrix) for matrix in cgutils.unpack_tuple(builder, matrices)
        )
        places = [moved(builder, target[0], INT64(row), target[1]) for row in range(rows.literal_value)]
        zeros = Vector.of(builder, FLOAT, [0] * lanes).value
        sums = [cgutils.alloca_once_value(builder, zeros) for _ in places]
        with builder.if_then(adding):
            for place, total in zip(places, sums, strict=True):
                builder.store(Vector.loaded(builder, place, FLOAT, lanes).value, total)
        with cgutils.for_range(builder, depth) as loop:
            column = moved(builder, left[0], loop.index, left[2])
            across = Vector.loaded(builder, moved(builder, right[0], loop.index, right[1]), FLOAT, lanes)
            for row, total in enumerate(sums):
                factor = Vector.loaded(builder, moved(builder, column, INT64(row), left[1]), FLOAT, 1)
                product = factor.shuffled([0] * lanes) * across
                builder.store((product + Vector(builder, builder.load(total))).value, total)
        for place, total in zip(places, sums, strict=True):
            Vector(builder, builder.load(total)).store(place)

    matrices = types.Tuple((_PAIR, _TRIPLE, _PAIR))
    return emitting(types.void(rows, vectors, matrices, types.int64, types.boolean), emit)


@routine
def multiply(target: Any, left: Any, right: Any, rows: int, depth: int, adding: bool) -> None:
    """`left @ right`, into or onto `target`, whose rows follow one another."""
    offset = 0
    while offset < target[1]:
        # Six rows fill AVX2's registers. Fewer than four leave its multipliers waiting, unless they are wide.
        is_wide, row = rows < 4 and target[1] - offset >= 4 * LINE, 0
        while row < rows:
            into = (target[0] + row * target[1] + offset, target[1])
            matrices = (into, (left[0] + row * left[1], left[1], left[2]), (right[0] + offset, right[1]))
            if is_wide:
                _multiply_rows(1, 4, matrices, depth, adding)
                row += 1
            elif rows - row >= 6 and rows - row != 8:
                _multiply_rows(6, 1, matrices, depth, adding)
                row += 6
            elif rows - row >= 4:
                _multiply_rows(4, 1, matrices, depth, adding)
                row += 4
            elif rows - row >= 2:
                _multiply_rows(2, 1, matrices, depth, adding)
                row += 2
            else:
                _multiply_rows(1, 1, matrices, depth, adding)
                row += 1
        offset += 4 * LINE if is_wide else LINE


@routine
def multiply_by_dots(target: Any, left: Any, right: Any, rows: int, columns: int, factor: Any) -> None:
    """`left @ right.T * factor`, for too few `columns` to fill lanes. `right` has no gaps between rows."""
    for column in range(columns):
        other = right[0] + column * right[1]
        # Two rows at once share their loads. The last of an odd number is done twice.
        for row in range(0, rows, 2):
            below = min(row + 1, rows - 1)
            upper = lower = splat(0)
            for offset in range(0, right[1], LINE):
                upper = upper + load(left[0] + row * left[1] + offset) * load(other + offset)
                lower = lower + load(left[0] + below * left[1] + offset) * load(other + offset)
            pointer(target[0] + row * target[1], np.float32)[column] = sum_of_lanes(upper) * factor
            pointer(target[0] + below * target[1], np.float32)[column] = sum_of_lanes(lower) * factor
