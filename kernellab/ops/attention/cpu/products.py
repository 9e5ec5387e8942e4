"""Matrix products of float32 tiles, by a register-blocked micro-kernel (Goto and van de Geijn 2008).

Only a left factor may have gaps between its columns.
"""

import itertools
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kernellab.ops.attention.cpu.tiles import LINE, Matrix, from_row, packed
from kernellab.runtime.cpu.jit import routine
from kernellab.runtime.cpu.lanes import WIDTH
from kernellab.runtime.cpu.vectors import FLOAT, INT64, Vector, moved, where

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


def _sums_of_runs(vectors: list[Vector], run: int) -> list[Vector]:
    """The sum of every `run` neighbouring lanes, in order. Each step adds a run's upper half to its lower."""
    while run > 1:
        lanes, run = vectors[0].lanes * min(len(vectors), 2), run // 2
        lower = [lane for lane in range(lanes) if not lane & run]
        vectors = [
            left.shuffled(lower, right) + left.shuffled([lane + run for lane in lower], right)
            for left, right in zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        ]
    return vectors


def _emit_dots(
    builder: Any, rows: int, run: int, target: Any, left: Any, last: Any, right: Any, depth: Any
) -> None:
    """Each step repeats a `run` of a row of `left` for every query, and meets one vector of `right`."""
    starts = [
        moved(
            builder,
            left.address,
            builder.select(builder.icmp_signed("<", last, row), last, row),
            left.row_bytes,
        )
        for row in map(INT64, range(rows))
    ]
    sums = [cgutils.alloca_once_value(builder, Vector.of(builder, FLOAT, [0] * WIDTH).value) for _ in starts]
    columns = [lane % run for lane in range(WIDTH)]

    def add_products(step: Any, exists: Vector | None = None) -> None:
        queries = Vector.loaded(builder, moved(builder, right, step, INT64(LINE)), FLOAT, WIDTH)
        for start, total in zip(starts, sums, strict=True):
            factor = Vector.loaded(builder, moved(builder, start, step, INT64(4 * run)), FLOAT, run).shuffled(
                columns
            )
            factor = where(exists, factor, 0) if exists else factor
            builder.store((factor * queries + Vector(builder, builder.load(total))).value, total)

    steps, rest = builder.udiv(depth, INT64(run)), builder.urem(depth, INT64(run))
    with cgutils.for_range(builder, steps) as loop:
        add_products(loop.index)
    with builder.if_then(cgutils.is_not_null(builder, rest)):  # What follows a row may be anything.
        add_products(steps, Vector.of(builder, INT64, columns) < Vector.repeated(builder, rest, WIDTH))
    for at, dots in enumerate(_sums_of_runs([Vector(builder, builder.load(total)) for total in sums], run)):
        dots.store(builder.add(target.address, INT64(at * LINE)))


@intrinsic
def _dot_block(typing: Any, target: Any, left: Any, last: Any, right: Any, depth: Any) -> Any:
    """Does 8 rows, or 4 if registers are few, and gives how many. Those after the `last` repeat it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, left = (Matrix(*cgutils.unpack_tuple(builder, matrix)) for matrix in arguments[:2])
        rows = 8 if _most_sums(context) >= 8 else 4
        for lanes in (1, 2, 4, 8):
            with builder.if_then(builder.icmp_signed("==", target.row_bytes, INT64(4 * lanes))):
                _emit_dots(builder, rows, WIDTH // lanes, target, left, *arguments[2:])
        return INT64(rows)

    return types.int64(target, left, types.int64, types.int64, types.int64), generate


@routine
def multiply_by_queries(target: Matrix, left: Matrix, transposed: int, rows: int, depth: int) -> None:
    """`left @ queries.T`, for a tile of queries that `read_transposed` laid out. `target` holds scores."""
    if target.row_bytes == LINE:
        multiply(target, left, packed(transposed, LINE), rows, depth, False)
        return
    row = 0
    while row < rows:
        row += _dot_block(from_row(target, row), from_row(left, row), rows - 1 - row, transposed, depth)
