"""Matrix products of float32 tiles, by a register-blocked micro-kernel (Goto and van de Geijn 2008).

Only a left factor may have gaps between its columns.
"""

import itertools
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kernellab.ops.attention.cpu.tiles import LINE, Matrix, from_row, packed
from kernellab.runtime.cpu.jit import helper, routine
from kernellab.runtime.cpu.lanes import WIDTH, from_lane, load, splat, sums_of_lanes
from kernellab.runtime.cpu.memory import pointer
from kernellab.runtime.cpu.vectors import FLOAT, INT64, Vector, moved

_MOST_VECTORS = 4


def _most_sums(context: Any) -> int:
    """The vectors that registers can hold beside a product's factors."""
    return 24 if "+avx512f" in context.codegen().magic_tuple()[2] else 6


@intrinsic
def _register_budget(typing: Any) -> Any:
    return types.int64(), lambda context, *_: INT64(_most_sums(context))


def _emit_block(builder: Any, rows: int, vectors: int, matrices: Any, depth: Any, adding: Any) -> None:
    """The sums of a block of the target stay in registers while `depth` products are added to each."""
    target, left, right = (
        Matrix(*cgutils.unpack_tuple(builder, matrix)) for matrix in cgutils.unpack_tuple(builder, matrices)
    )

    def place(matrix: Matrix, row: Any, vector: int) -> Any:
        return builder.add(moved(builder, matrix.address, row, matrix.row_bytes), INT64(vector * LINE))

    zeros = Vector.of(builder, FLOAT, [0] * WIDTH).value
    sums = {
        at: cgutils.alloca_once_value(builder, zeros) for at in itertools.product(range(rows), range(vectors))
    }
    with builder.if_then(adding):
        for (row, vector), total in sums.items():
            builder.store(
                Vector.loaded(builder, place(target, INT64(row), vector), FLOAT, WIDTH).value, total
            )
    with cgutils.for_range(builder, depth) as loop:
        column = left._replace(address=moved(builder, left.address, loop.index, left.column_bytes))
        across = [Vector.loaded(builder, place(right, loop.index, at), FLOAT, WIDTH) for at in range(vectors)]
        for (row, vector), total in sums.items():
            factor = Vector.loaded(builder, place(column, INT64(row), 0), FLOAT, 1).shuffled([0] * WIDTH)
            builder.store((factor * across[vector] + Vector(builder, builder.load(total))).value, total)
    for (row, vector), total in sums.items():
        Vector(builder, builder.load(total)).store(place(target, INT64(row), vector))


@intrinsic
def _multiply_block(typing: Any, rows: Any, vectors: Any, matrices: Any, depth: Any, adding: Any) -> Any:
    """Does as many `rows` as fit the registers, and gives how many. `matrices` are `multiply`'s."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows, vectors, *others = arguments
        budget, done = _most_sums(context), cgutils.alloca_once(builder, INT64)
        end = builder.append_basic_block()
        for width, height in itertools.product(range(1, _MOST_VECTORS + 1), (min(budget, 8), 4, 2, 1)):
            if width * height <= budget:
                is_wide_enough = builder.icmp_signed("==", vectors, INT64(width))
                with builder.if_then(
                    builder.and_(is_wide_enough, builder.icmp_signed(">=", rows, INT64(height)))
                ):
                    _emit_block(builder, height, width, *others)
                    builder.store(INT64(height), done)
                    builder.branch(end)
        builder.unreachable()
        builder.position_at_end(end)
        return builder.load(done)

    return types.int64(types.int64, types.int64, matrices, types.int64, types.boolean), generate


@routine
def multiply(target: Matrix, left: Matrix, right: Matrix, rows: int, depth: int, adding: bool) -> None:
    """`left @ right`, into or onto `target`, whose rows follow one another."""
    # A sum waits for its last product, so few rows keep the multipliers busy only if they are wide.
    most_vectors = min(_register_budget() // max(min(rows, 4), 1), _MOST_VECTORS)
    for offset in range(0, target.row_bytes, most_vectors * LINE):
        vectors, row = min((target.row_bytes - offset) // LINE, most_vectors), 0
        while row < rows:
            into = packed(from_row(target, row).address + offset, target.row_bytes)
            matrices = (into, from_row(left, row), packed(right.address + offset, right.row_bytes))
            row += _multiply_block(rows - row, vectors, matrices, depth, adding)


@helper
def _rest(address: int, lanes: Any) -> Any:
    """A row's last `lanes` numbers. What follows them may be anything."""
    return from_lane(lanes, splat(0), load(address))


@routine
def multiply_by_dots(
    target: Matrix, left: Matrix, right: Matrix, rows: int, columns: int, depth: int, factor: Any
) -> None:
    """`left @ right.T * factor`, for too few `columns` to fill lanes. `right` is padded with zeros."""
    whole, lanes = depth // WIDTH * LINE, np.float32(depth % WIDTH)
    # Four rows at once share their loads and their sums across lanes. The last may be done more than once.
    for row in range(0, rows, 4):
        four = row, min(row + 1, rows - 1), min(row + 2, rows - 1), min(row + 3, rows - 1)
        a, b = from_row(left, four[0]).address, from_row(left, four[1]).address
        c, d = from_row(left, four[2]).address, from_row(left, four[3]).address
        for column in range(columns):
            other = from_row(right, column).address
            of_a = of_b = of_c = of_d = splat(0)
            for offset in range(0, whole, LINE):
                shared = load(other + offset)
                of_a, of_b = of_a + load(a + offset) * shared, of_b + load(b + offset) * shared
                of_c, of_d = of_c + load(c + offset) * shared, of_d + load(d + offset) * shared
            if lanes:
                shared = load(other + whole)
                of_a, of_b = of_a + _rest(a + whole, lanes) * shared, of_b + _rest(b + whole, lanes) * shared
                of_c, of_d = of_c + _rest(c + whole, lanes) * shared, of_d + _rest(d + whole, lanes) * shared
            sums = sums_of_lanes(of_a, of_b, of_c, of_d)
            for at in range(4):
                pointer(from_row(target, four[at]).address, np.float32)[column] = sums[at] * factor
