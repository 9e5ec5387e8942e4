# mypy: disable-error-code="no-untyped-def"
"""The exercises of lesson 2: from an element's offset to one launch for many inputs."""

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


def offset_of(number: int, sizes: Sequence[int], strides: Sequence[int]) -> int:
    offset = 0
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        number, position = divmod(number, size)
        offset += position * stride
    return offset


def _numbers() -> Iterator[Case]:
    layouts = (((), ()), ((4,), (3,)), ((2, 3), (1, 2)), ((3, 2), (0, 1)), ((4, 2, 3), (1, 12, 4)))
    for sizes, strides in layouts:
        yield from ({"number": at, "sizes": sizes, "strides": strides} for at in range(math.prod(sizes)))


def copy_block(program: int, out: Any, x: Any) -> None:
    count = math.prod(x.shape)
    for number in range(8 * program, min(8 * program + 8, count)):
        out[offset_of(number, out.shape, out.strides)] = x[offset_of(number, x.shape, x.strides)]


def _tensors() -> Iterator[Case]:
    for shape, layout in product(((0,), (1,), (8,), (9,), (2, 0), (2, 3), (5, 3), (2, 3, 5)), LAYOUTS):
        yield from (
            {"out": blank(shape, to), "x": numbered(shape, layout)} for to in ("contiguous", "sliced")
        )


@triton.jit
def copy_kernel(out, x, count, stride, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    tl.store(out + index, tl.load(x + index * stride, mask=inside), mask=inside)


def copy_vector(out, x, block):
    copy_kernel[(triton.cdiv(len(x), block),)](out, x, len(x), x.stride(0), BLOCK=block)


def _vectors() -> Iterator[Case]:
    for count, layout in product((0, 1, 5, 16, 17, 40), ("contiguous", "misaligned", "sliced")):
        yield {"out": blank([count], "misaligned"), "x": numbered([count], layout), "block": 16}
    yield {"out": blank([2100]), "x": numbered([2100]) % 251, "block": 1024}


def _one_block_each(trace: Trace, case: Case) -> str | None:
    """An autotuner may choose another size than `block`."""
    lanes = (len(store.offsets) + len(store.masked) for store in trace.select("out"))
    return each_takes(trace, "out", max(case.get("block", 0), *lanes, 0))


def _long_vector(device: str) -> tuple[Case, int]:
    x = torch.rand(2**25, device=device)
    return {"out": torch.empty_like(x), "x": x, "block": 1024}, 2 * x.nbytes


@triton.jit
def cat_kernel(out, table, columns, BLOCK: tl.constexpr):
    record = table + 5 * tl.program_id(1)
    source = tl.load(record).to(out.dtype)
    first, count = tl.load(record + 1), tl.load(record + 2)
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    offset = index // columns * tl.load(record + 3) + index % columns * tl.load(record + 4)
    inside = index < count
    tl.store(out + first + index, tl.load(source + offset, mask=inside), mask=inside)


def cat_rows(out, inputs, block):
    records, first = [], 0
    for x in inputs:
        records.append([x.data_ptr(), first, x.numel(), *x.stride()])
        first += x.numel()
    table = torch.tensor(records, device=out.device)
    largest = max(x.numel() for x in inputs)
    cat_kernel[(triton.cdiv(largest, block), len(inputs))](out, table, out.shape[1], BLOCK=block)


def _stacks() -> Iterator[Case]:
    stacks = (((0,), 2), ((2, 1), 0), ((1,), 1), ((1, 2), 3), ((2, 0, 1), 2), ((7, 2, 4), 5))
    for (heights, columns), turn in product(stacks, range(len(LAYOUTS))):
        inputs = [
            numbered((rows, columns), LAYOUTS[(turn + at) % len(LAYOUTS)], 1 + 100 * at)
            for at, rows in enumerate(heights)
        ]
        yield {"out": blank((sum(heights), columns), LAYOUTS[turn % 2]), "inputs": inputs, "block": 16}


def _large_stack(device: str) -> tuple[Case, int]:
    inputs = [torch.rand(1024, 2048, device=device)[:, :1024] for _ in range(32)]
    out = torch.empty(32 * 1024, 1024, device=device)
    return {"out": out, "inputs": inputs, "block": 1024}, 2 * out.nbytes


EXERCISES = (
    Exercise(
        name="offset-of",
        kind="python",
        statement="""
            The heart of both kernels is the step from an element's number to its place in memory. Write
            `offset_of(number, sizes, strides)` for any number of dims. Elements are numbered as `flatten`
            orders them, with the last dim running fastest, and offsets count from the first element.
        """,
        hints=["Start at the last dim. `divmod(number, size)` gives what is left over, and the position."],
        solution=offset_of,
        explanation="""
            Each dim costs a division, and a GPU has no instruction that divides integers: it takes a sequence
            of others. That is one reason to merge dims before launching.
        """,
        cases=_numbers,
        reference=lambda number, sizes, strides: int(
            torch.arange(64).as_strided(sizes, strides).flatten()[number]
        ),
    ),
    Exercise(
        name="copy-block",
        kind="pointers",
        statement="""
            Be one program of `copy_one`. `copy_block(program, out, x)` copies a block of 8 elements, by their
            numbers, from `x` to `out`. Both have the same shape, with any number of dims, and strides of
            their own. The checker starts one program for every 8 of the `math.prod(x.shape)` elements, in any
            order. Each element must be written by one of them.
        """,
        hints=[
            "Program 2 takes the numbers 16 to 23. Your `offset_of` finds each one, once for each tensor.",
            "The last block may reach past the end. In Triton a mask sees to that; here, shorten the loop.",
        ],
        solution=copy_block,
        explanation="A Triton program does the same, but for all the numbers of its block at once.",
        cases=_tensors,
        reference=lambda out, x: x,
        programs=lambda out, x: math.ceil(x.numel() / 8),
        rule=lambda trace, case: each_takes(trace, "out", 8),
    ),
    Exercise(
        name="copy-vector",
        kind="triton",
        statement="""
            `copy_vector(out, x, block)` copies the vector `x`, which may have any stride, to the contiguous
            `out`. The launch is written; finish the kernel, in which each program takes `BLOCK` elements.
        """,
        hints=[
            "`tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)` gives this program's element numbers.",
            "Element `index` of `x` lies at `x + index * stride`. The load and the store both need the mask.",
        ],
        solution=copy_vector,
        explanation="""
            Take the mask off the load, and check again. Every value would still be right, and a comparison
            with torch would pass. On a GPU, such a kernel crashes only if no memory lies behind `x`.
        """,
        cases=_vectors,
        reference=lambda out, x, block: x,
        rule=_one_block_each,
        timed=_long_vector,
    ),
    Exercise(
        name="cat-rows",
        kind="triton",
        statement="""
            Write the pull request's kernel, and its launch. `cat_rows(out, inputs, block)` joins a list of
            float32 matrices along dim 0 into the contiguous `out`, in **one launch**. Each input has its own
            height, which may be 0, and its own strides. A program takes `block` elements.
        """,
        hints=[
            """
            Give each input a record of five numbers: `x.data_ptr()`, the offset at which it starts in `out`,
            `x.numel()`, and its two strides. It starts after all the elements of the inputs before it.
            `torch.tensor(records, device=out.device)` is your table.
            """,
            """
            Launch a grid of `(triton.cdiv(largest, block), len(inputs))`, where `largest` is the most
            elements that any input has. A program's record then begins at `table + 5 * tl.program_id(1)`.
            """,
            "`tl.load(record).to(out.dtype)` turns an address into a pointer of the same type as `out`.",
            """
            Number the input's elements as in `copy-vector`, and mask by its own count. Element `index` is in
            row `index // columns` and column `index % columns`, and goes `index` places after its start.
            """,
        ],
        solution=cat_rows,
        explanation="""
            Along dim 0, each input fills one stretch of the result, so only the source needs a division.
            This kernel has two weaknesses that kernellab's has not. Sending the table makes the host wait for
            the GPU. And the compiler cannot know that an address from a table is aligned, so it loads one
            element at a time.
        """,
        cases=_stacks,
        reference=lambda out, inputs, block: torch.cat(inputs),
        rule=block_by_block,
        timed=_large_stack,
    ),
)
