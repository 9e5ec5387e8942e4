"""Matrix products of float32 tiles, by a register-blocked micro-kernel (Goto and van de Geijn 2008).

Only a left factor may have gaps between its columns.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kernellab.ops.attention.cpu.tiles import LINE, Matrix, from_row, packed
from kernellab.runtime.cpu.jit import routine
from kernellab.runtime.cpu.lanes import WIDTH, load, splat, sum_of_lanes
from kernellab.runtime.cpu.memory import pointer
from kernellab.runtime.cpu.vectors import FLOAT, INT64, Vector, emitting, moved


@intrinsic(prefer_literal=True)
def _multiply_rows(typing: Any, rows: Any, vectors: Any, matrices: Any, depth: Any, adding: Any) -> Any:
    """A constant number of rows and of vectors of columns. `matrices` are the target, left and right."""
    if not (isinstance(rows, types.IntegerLiteral) and isinstance(vectors, types.IntegerLiteral)):
        return None
    lanes = vectors.literal_value * WIDTH

    def emit(builder: Any, _: Any, __: Any, matrices: Any, depth: Any, adding: Any) -> None:
        target, left, right = (
            Matrix(*cgutils.unpack_tuple(builder, matrix))
            for matrix in cgutils.unpack_tuple(builder, matrices)
        )
        places = [
            moved(builder, target.address, INT64(row), target.row_bytes) for row in range(rows.literal_value)
        ]
        zeros = Vector.of(builder, FLOAT, [0] * lanes).value
        sums = [cgutils.alloca_once_value(builder, zeros) for _ in places]
        with builder.if_then(adding):
            for place, total in zip(places, sums, strict=True):
                builder.store(Vector.loaded(builder, place, FLOAT, lanes).value, total)
        with cgutils.for_range(builder, depth) as loop:
            column = moved(builder, left.address, loop.index, left.column_bytes)
            across = Vector.loaded(
                builder, moved(builder, right.address, loop.index, right.row_bytes), FLOAT, lanes
            )
            for row, total in enumerate(sums):
                factor = Vector.loaded(builder, moved(builder, column, INT64(row), left.row_bytes), FLOAT, 1)
                product = factor.shuffled([0] * lanes) * across
                builder.store((product + Vector(builder, builder.load(total))).value, total)
        for place, total in zip(places, sums, strict=True):
            Vector(builder, builder.load(total)).store(place)

    return emitting(types.void(rows, vectors, matrices, types.int64, types.boolean), emit)


@routine
def multiply(target: Matrix, left: Matrix, right: Matrix, rows: int, depth: int, adding: bool) -> None:
    """`left @ right`, into or onto `target`, whose rows follow one another."""
    offset = 0
    while offset < target.row_bytes:
        # Six rows fill AVX2's registers. Fewer than four leave its multipliers waiting, unless they are wide.
        is_wide, row = rows < 4 and target.row_bytes - offset >= 4 * LINE, 0
        while row < rows:
            into = packed(from_row(target, row).address + offset, target.row_bytes)
            matrices = (into, from_row(left, row), packed(right.address + offset, right.row_bytes))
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
def multiply_by_dots(
    target: Matrix, left: Matrix, right: Matrix, rows: int, columns: int, factor: Any
) -> None:
    """`left @ right.T * factor`, for too few `columns` to fill lanes. `right` has no gaps between rows."""
    for column in range(columns):
        other = from_row(right, column).address
        # Two rows at once share their loads. The last of an odd number is done twice.
        for row in range(0, rows, 2):
            below = min(row + 1, rows - 1)
            upper = lower = splat(0)
            for offset in range(0, right.row_bytes, LINE):
                upper = upper + load(from_row(left, row).address + offset) * load(other + offset)
                lower = lower + load(from_row(left, below).address + offset) * load(other + offset)
            pointer(from_row(target, row).address, np.float32)[column] = sum_of_lanes(upper) * factor
            pointer(from_row(target, below).address, np.float32)[column] = sum_of_lanes(lower) * factor
