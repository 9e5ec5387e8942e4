# mypy: disable-error-code="no-untyped-def"
"""The exercises of lesson 3: index widths, and triangles that move no more than they must."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import torch

from kernellab.lab.any_triton import tl, triton
from kernellab.lab.checker.exercise import Case, Exercise
from kernellab.lab.checker.inputs import LAYOUTS, blank, numbered
from kernellab.lab.checker.rules import block_by_block, each_takes
from kernellab.lab.tracer.trace import Trace
from kernellab.ops import OPERATIONS


def fits_32_bits(sizes: Sequence[int], strides: Sequence[int]) -> bool:
    count = math.prod(sizes)
    last_offset = sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    return count == 0 or max(count - 1, last_offset) < 2**31


_FITTING = {
    ((2, 3), (3, 1)): True,
    ((3, 2), (2**30, 1)): False,
    ((2, 2), (2**31 - 2, 1)): True,
    ((2, 2), (2**31 - 1, 1)): False,
    ((1, 4), (2**40, 1)): True,
    ((0, 3), (1, 2**31)): True,
    ((100, 50_000), (50_000, 1)): True,
    ((50_000, 100), (50_000, 1)): False,
    ((2**31,), (1,)): True,
    ((50_000, 50_000), (0, 1)): False,
}


def triu_row(row: int, out: Any, x: Any, diagonal: int) -> None:
    columns = x.shape[1]
    zeros = min(max(row + diagonal, 0), columns)
    target, source = row * out.strides[0], row * x.strides[0]
    out[target : target + zeros] = 0
    out[target + zeros : target + columns] = x[source + zeros : source + columns]


def _with_infinities(shape: Sequence[int], layout: str) -> torch.Tensor:
    """In each matrix's lower left corner, where multiplying by 0 gives NaN."""
    x = numbered(shape, layout)
    x[..., -1:, :1] = -torch.inf
    return x


def _row_cases() -> Iterator[Case]:
    shapes = ((0, 2), (2, 0), (1, 1), (2, 2), (2, 5), (5, 3))
    for shape, layout, diagonal in product(shapes, ("contiguous", "misaligned", "sliced"), (0, 1, -2, 7)):
        yield {"out": blank(shape, "sliced"), "x": _with_infinities(shape, layout), "diagonal": diagonal}


def _reads_only_the_kept(trace: Trace, case: Case) -> str | None:
    x = case["x"]
    read = trace.traffic("x", "read").asked // x.itemsize
    kept = int(torch.ones(x.shape).triu(case["diagonal"]).sum())
    return f"The values are right, but you read {read} elements and keep {kept}." if read > kept else None


def _two_runs_a_row(trace: Trace, case: Case) -> str | None:
    writers = [access.program for access in trace.select("out", "write")]
    if any(writers.count(program) > 2 for program in writers):
        return "The values are right, but a row takes more than two assignments."
    return _reads_only_the_kept(trace, case) or each_takes(trace, "out", case["x"].shape[1])


@triton.jit
def tril_kernel(x, diagonal, count, columns, row_stride, column_stride, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row, column = index // columns, index % columns
    dropped = (index < count) & (column - row > diagonal)
    tl.store(x + row * row_stride + column * column_stride, 0.0, mask=dropped)


def tril_in_place(x, diagonal, block):
    grid = (triton.cdiv(x.numel(), block),)
    tril_kernel[grid](x, diagonal, x.numel(), x.shape[1], *x.stride(), BLOCK=block)


def _in_place_cases() -> Iterator[Case]:
    shapes = (((0, 2), 0), ((1, 1), -1), ((2, 2), 0), ((2, 5), 1), ((3, 3), 4), ((3, 2), -5), ((7, 5), -2))
    for (shape, diagonal), layout in product(shapes, LAYOUTS):
        yield {"x": numbered(shape, layout), "diagonal": diagonal, "block": 16}


def _writes_only_zeros(trace: Trace, case: Case) -> str | None:
    x = case["x"]
    moved = trace.traffic("x").asked // x.itemsize
    zeros = int((x.tril(case["diagonal"]) == 0).sum())
    if moved > zeros:
        return f"The values are right, but you move {moved} elements to zero {zeros}."
    return each_takes(trace, "x", case["block"])


def _large_matrix(device: str) -> tuple[Case, int]:
    x = torch.rand(8192, 8192, device=device)
    return {"x": x, "diagonal": 0, "block": 1024}, OPERATIONS["tril_"].least_bytes(x)


@triton.jit
def triu_kernel(out, x, diagonal, count, rows, columns, strides, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    column, line = index % columns, index // columns
    row, matrix = line % rows, line // rows
    offset = matrix * strides[0] + row * strides[1] + column * strides[2]
    inside = index < count
    values = tl.load(x + offset, mask=inside & (column - row >= diagonal), other=0.0)
    tl.store(out + index, values, mask=inside)


def batched_triu(out, x, diagonal, block):
    _, rows, columns = x.shape
    grid = (triton.cdiv(x.numel(), block),)
    triu_kernel[grid](out, x, diagonal, x.numel(), rows, columns, x.stride(), BLOCK=block)


def _batches() -> Iterator[Case]:
    shapes = (((0, 2, 2), 0), ((2, 2, 0), 0), ((1, 1, 1), 0), ((2, 2, 2), 0), ((2, 2, 5), 1), ((3, 5, 3), -1))
    for (shape, diagonal), layout in product(shapes, LAYOUTS):
        x = _with_infinities(shape, layout)
        yield {"out": blank(shape, "misaligned"), "x": x, "diagonal": diagonal, "block": 16}


def _no_cliff(trace: Trace, case: Case) -> str | None:
    if any(len(program.place) > 1 for program in trace.programs):
        return "The values are right, but the grid has a second axis, and that ends at 65,535."
    return block_by_block(trace, case) or _reads_only_the_kept(trace, case)


def _large_batch(device: str) -> tuple[Case, int]:
    x = torch.rand(2048, 128, 128, device=device)
    return {"out": torch.empty_like(x), "x": x, "diagonal": 0, "block": 1024}, OPERATIONS["triu"].least_bytes(
        x
    )


EXERCISES = (
    Exercise(
        name="fits-32-bits",
        kind="python",
        statement="""
            Write the reviewer's guard. `fits_32_bits(sizes, strides)` says whether every element's number and
            every element's offset, both counted from 0, is below 2³¹. Strides are not negative. An empty
            tensor has no element, and so it fits.
        """,
        hints=[
            "The last element has the largest offset. Its position along each dim is `size - 1`.",
            "With a stride of 0, a tensor can have far more elements than memory.",
        ],
        solution=fits_32_bits,
        explanation="`index_bits` also leaves room for a block, as masked lanes have numbers too.",
        cases=lambda: [{"sizes": sizes, "strides": strides} for sizes, strides in _FITTING],
        reference=lambda sizes, strides: _FITTING[sizes, strides],
    ),
    Exercise(
        name="triu-row",
        kind="pointers",
        statement="""
            Write the CPU's kernel. `triu_row(row, out, x, diagonal)` fills one row of `out` with that row of
            `triu(x, diagonal)`, in at most two assignments, and reads only what it keeps. In both matrices
            the last stride is 1, but rows may have gaps between them. The checker calls it once for each row.
        """,
        hints=[
            "The first column that is kept is `row + diagonal`. You can assign 0 to a whole run.",
            "That column may lie left of the matrix, or right of it. Bring it within 0 and `columns`.",
        ],
        solution=triu_row,
        explanation="Each row is one run to fill and one to copy, with no comparison for each element.",
        cases=_row_cases,
        reference=lambda out, x, diagonal: x.triu(diagonal),
        programs=lambda out, x, diagonal: len(x),
        rule=_two_runs_a_row,
    ),
    Exercise(
        name="tril-in-place",
        kind="triton",
        statement="""
            `tril_in_place(x, diagonal, block)` zeroes every element of the matrix `x` for which
            `column - row > diagonal`. The matrix may have any strides. The launch is written; finish the
            kernel, which must load nothing, and store only where a zero belongs.
        """,
        hints=[
            "Number the elements, and get `row` and `column` by one division and one remainder.",
            "The whole operation is in the store's mask. Join its two conditions with `&`, each in brackets.",
        ],
        solution=tril_in_place,
        explanation="For a square matrix this moves a quarter of the bytes of loading and storing them all.",
        cases=_in_place_cases,
        reference=lambda x, diagonal, block: x.tril(diagonal),
        outputs=("x",),
        in_place=True,
        rule=_writes_only_zeros,
        timed=_large_matrix,
    ),
    Exercise(
        name="batched-triu",
        kind="triton",
        statement="""
            Write the whole operation. `batched_triu(out, x, diagonal, block)` fills the contiguous `out` with
            `triu(x, diagonal)`, where `x` has the shape (batch, rows, columns), any strides, and perhaps
            infinities. Use **one launch** on a grid of **one axis**, and load only what is kept. A program
            takes `block` elements, and 32-bit indices will do.
        """,
        hints=[
            "Number all elements of all matrices in one sequence. Two divisions give matrix, row and column.",
            "The load and the store need different masks: a zero is not read, but it is written.",
            "A masked lane of a load holds anything at all, unless you pass `other=0.0`.",
        ],
        solution=batched_triu,
        explanation="""
            `other` does the selecting, so no infinity ever meets a zero. Try
            `lab.draw_accesses(batched_triu, torch.empty(2, 16, 16), torch.rand(2, 16, 16), 0, 64)`.
        """,
        cases=_batches,
        reference=lambda out, x, diagonal, block: x.triu(diagonal),
        rule=_no_cliff,
        timed=_large_batch,
    ),
)
