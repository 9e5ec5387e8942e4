# mypy: disable-error-code="no-untyped-def"
"""The first exercises of primer B: a block, a mask, a grid, a tile and strides."""

from collections.abc import Iterator
from itertools import product

import torch

from kernellab.lab.any_triton import tl, triton
from kernellab.lab.checker.exercise import Case
from kernellab.lab.checker.inputs import LAYOUTS, blank, numbered
from kernellab.lab.exercises.steps import Step, shared_out

_DENSE = ("contiguous", "misaligned")
_ONE_PROGRAM = shared_out("out", programs=lambda **_: 1, each=lambda out, **_: out.numel())
_BY_BLOCKS = shared_out(
    "out", programs=lambda out, block, **_: triton.cdiv(len(out), block), each=lambda block, **_: block
)
_BY_TILES = shared_out(
    "out",
    programs=lambda out, block, **_: triton.cdiv(len(out), block) * triton.cdiv(out.shape[1], block),
    each=lambda block, **_: block**2,
)


def _vector(count: int, layout: str = "contiguous", **others: object) -> Case:
    return {"out": blank([count], layout), "x": numbered([count], layout, first=-3), **others}


@triton.jit
def add_constant_kernel(out, x, amount, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    tl.store(out + index, tl.load(x + index) + amount)


def add_constant(out, x, amount):
    add_constant_kernel[(1,)](out, x, amount, BLOCK=len(x))


@triton.jit
def square_kernel(out, x, count, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    inside = index < count
    values = tl.load(x + index, mask=inside)
    tl.store(out + index, values * values, mask=inside)


def square(out, x, block):
    square_kernel[(1,)](out, x, len(x), BLOCK=block)


@triton.jit
def subtract_kernel(out, a, b, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    difference = tl.load(a + index, mask=inside) - tl.load(b + index, mask=inside)
    tl.store(out + index, difference, mask=inside)


def subtract(out, a, b, block):
    programs = triton.cdiv(len(out), block)
    subtract_kernel[(programs,)](out, a, b, len(out), BLOCK=block)


def _pair(count: int, block: int, layout: str = "contiguous") -> Case:
    a, b = 2 * numbered([count], first=5), numbered([count], layout)
    return {"out": blank([count], layout), "a": a, "b": b, "block": block}


def _large_pair(device: str) -> tuple[Case, int]:
    out, a, b = torch.rand(3, 2**25, device=device)
    return {"out": out, "a": a, "b": b, "block": 1024}, 3 * out.nbytes


@triton.jit
def at_least_kernel(out, x, lowest, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + index, mask=index < count)
    tl.store(out + index, tl.where(values < lowest, lowest, values), mask=index < count)


def at_least(out, x, lowest, block):
    grid = (triton.cdiv(len(x), block),)
    at_least_kernel[grid](out, x, lowest, len(x), BLOCK=block)


@triton.jit
def distances_kernel(out, a, b, rows, columns, BLOCK: tl.constexpr):
    row, column = tl.arange(0, BLOCK)[:, None], tl.arange(0, BLOCK)[None, :]
    gaps = tl.load(a + row, mask=row < rows) - tl.load(b + column, mask=column < columns)
    tl.store(out + row * columns + column, tl.abs(gaps), mask=(row < rows) & (column < columns))


def distances(out, a, b, block):
    distances_kernel[(1,)](out, a, b, len(a), len(b), BLOCK=block)


def _points(rows: int, columns: int, block: int) -> Case:
    a, b = 3 * numbered([rows]), numbered([columns]) ** 2
    return {"out": blank([rows, columns]), "a": a, "b": b, "block": block}


@triton.jit
def add_bias_kernel(out, x, bias, rows, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    inside = (row < rows) & (column < columns)
    values = tl.load(x + row * columns + column, mask=inside)
    added = tl.load(bias + column, mask=column < columns)
    tl.store(out + row * columns + column, values + added, mask=inside)


def add_bias(out, x, bias, block):
    rows, columns = x.shape
    grid = (triton.cdiv(rows, block), triton.cdiv(columns, block))
    add_bias_kernel[grid](out, x, bias, rows, columns, BLOCK=block)


def _biased(rows: int, columns: int, block: int = 4) -> Case:
    shape = (rows, columns)
    return {"out": blank(shape), "x": numbered(shape), "bias": 100 * numbered([columns]), "block": block}


@triton.jit
def pack_kernel(out, x, rows, columns, row_stride, column_stride, BLOCK: tl.constexpr):
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    inside = (row < rows) & (column < columns)
    values = tl.load(x + row * row_stride + column * column_stride, mask=inside)
    tl.store(out + row * columns + column, values, mask=inside)


def pack(out, x, block):
    rows, columns = x.shape
    grid = (triton.cdiv(rows, block), triton.cdiv(columns, block))
    pack_kernel[grid](out, x, rows, columns, x.stride(0), x.stride(1), BLOCK=block)


def _views() -> Iterator[Case]:
    views = [numbered(shape, layout) for shape, layout in product(((2, 3), (9, 6)), LAYOUTS)]
    views += [numbered((3, 10))[:, ::2], numbered((1, 6)).expand(5, 6), numbered((0, 3))]
    yield from ({"out": blank(x.shape), "x": x, "block": 4} for x in views)


def _large_transposed(device: str) -> tuple[Case, int]:
    out, x = torch.rand(2, 4096, 4096, device=device)
    return {"out": out, "x": x.T, "block": 64}, 2 * out.nbytes


EXERCISES = (
    Step(
        name="add-constant",
        kind="triton",
        statement="""
            `add_constant(out, x, amount)` fills `out` with `x + amount`. Both vectors have exactly `BLOCK`
            elements, and one program does all the work. The launch is written; finish the kernel.
        """,
        hints=[
            "`index = tl.arange(0, BLOCK)` numbers the lanes, and `x + index` gives each lane its address.",
            "`tl.load(x + index)` gives the values. Add `amount` to those, and not to the addresses.",
            "`tl.store(out + index, values)` writes the result. A kernel returns nothing.",
        ],
        solution=add_constant,
        explanation="Load, compute, store. Every kernel in this course has these three parts.",
        cases=lambda: [_vector(4, amount=7.0), _vector(16, "misaligned", amount=-2.5)],
        reference=lambda out, x, amount: x + amount,
        rule=_ONE_PROGRAM,
        example=lambda: _vector(8, amount=20.0),
    ),
    Step(
        name="mask-the-end",
        kind="triton",
        statement="""
            `square(out, x, block)` fills `out` with `x * x`. The vectors have `count` elements, which may be
            fewer than `BLOCK`. Finish the kernel, so that it neither reads nor writes past their end.
        """,
        hints=[
            "`index < count` is true in the lanes that have an element.",
            "The load and the store both need `mask=`. Triton has no `**` for blocks, so multiply.",
        ],
        solution=square,
        explanation="""
            Take the mask off the load alone, and check again. Every value in `out` would still be right, so a
            comparison with torch would pass. The checker also watches where your kernel reads.
        """,
        cases=lambda: [_vector(count, layout, block=8) for count, layout in product((0, 5, 7, 8), _DENSE)],
        reference=lambda out, x, block: x * x,
        rule=_ONE_PROGRAM,
        example=lambda: _vector(11, block=16),
    ),
    Step(
        name="many-programs",
        kind="triton",
        statement="""
            `subtract(out, a, b, block)` fills `out` with `a - b`, for vectors of any length. The launch
            starts one program for every `BLOCK` elements. Finish the kernel, in which each takes its own.
        """,
        hints=[
            "Program 2 begins at element `2 * BLOCK`. Add that start to `tl.arange(0, BLOCK)`.",
            "Compare the element's number with `count`, and not the lane's number within the block.",
        ],
        solution=subtract,
        explanation="Only the last program has masked lanes, but all programs run the same code.",
        cases=lambda: [_pair(count, 4, layout) for count, layout in product((0, 3, 4, 5, 14), _DENSE)],
        reference=lambda out, a, b, block: a - b,
        rule=_BY_BLOCKS,
        timed=_large_pair,
        example=lambda: _pair(21, 8),
    ),
    Step(
        name="own-launch",
        kind="triton",
        statement="""
            This time the kernel is written, and you write its launch. `at_least(out, x, lowest, block)` fills
            `out` with the vector `x`, in which every value below `lowest` is raised to `lowest`. Make one
            launch, with blocks of `block` elements and just enough programs.
        """,
        hints=[
            "The grid is a tuple, so a grid of one axis needs a comma: `(programs,)`.",
            "10 elements in blocks of 4 need 3 programs. `10 // 4` is 2, and `triton.cdiv(10, 4)` is 3.",
            "Pass the arguments in the kernel's order. A kernel cannot ask for `len(x)`, so pass that too.",
        ],
        solution=at_least,
        explanation="With `//` for `cdiv`, the last elements would stay unwritten, and nothing would raise.",
        cases=lambda: [
            _vector(count, lowest=lowest, block=block)
            for count, lowest, block in ((0, 0.0, 4), (3, -2.0, 4), (8, 0.0, 4), (9, 2.0, 4), (19, 0.5, 8))
        ],
        reference=lambda out, x, lowest, block: x.clamp(min=lowest),
        rule=_BY_BLOCKS,
        example=lambda: _vector(10, lowest=0.0, block=4),
    ),
    Step(
        name="one-tile",
        kind="triton",
        statement="""
            `distances(out, a, b, block)` fills the contiguous matrix `out`, so that `out[i, j]` is
            `abs(a[i] - b[j])`. The vector `a` has `rows` elements, and `b` has `columns`. Neither has more
            than `BLOCK`, so one program with one tile does it all. Finish the kernel, with `tl.abs`.
        """,
        hints=[
            "Load `a` at `row`, a column of numbers, and `b` at `column`. Their difference is a whole tile.",
            "Each load has a mask of its own shape. The store's is `(row < rows) & (column < columns)`.",
            "A row of `out` is `columns` elements long, and not `BLOCK`.",
        ],
        solution=distances,
        explanation="Each value is loaded once and used many times. The matrix product will build on that.",
        cases=lambda: [_points(*shape, 8) for shape in ((2, 3), (3, 2), (5, 8), (8, 3), (8, 8))],
        reference=lambda out, a, b, block: (a[:, None] - b).abs(),
        rule=_ONE_PROGRAM,
        example=lambda: _points(5, 6, 8),
    ),
    Step(
        name="grid-of-tiles",
        kind="triton",
        statement="""
            `add_bias(out, x, bias, block)` adds the vector `bias` to every row of the matrix `x`, as
            `x + bias` does in torch. Both matrices are contiguous, and of any size. Each program takes a tile
            of `BLOCK` × `BLOCK`. The grid's axis 0 counts tiles downwards, and axis 1 counts them across.
        """,
        hints=[
            "Begin as in the last exercise, but add `tl.program_id(0) * BLOCK` to the rows.",
            "Do the same for the columns, with axis 1. `bias` needs only the columns, and only their mask.",
        ],
        solution=add_bias,
        explanation="Programs one above the other read the same part of `bias`. Only writes must not meet.",
        cases=lambda: [
            _biased(*shape) for shape in ((0, 3), (2, 3), (4, 4), (3, 6), (6, 3), (9, 7), (5, 10))
        ],
        reference=lambda out, x, bias, block: x + bias,
        rule=_BY_TILES,
        example=lambda: {**_biased(6, 7), "bias": 10 * numbered([7])},
    ),
    Step(
        name="any-strides",
        kind="triton",
        statement="""
            `pack(out, x, block)` copies the matrix `x`, which may have any strides, to the contiguous `out`.
            That is what `x.contiguous()` does. Each program takes a tile, as in the last exercise.
        """,
        hints=[
            "Rows, columns and the mask are as before. Only the addresses in `x` change.",
            "Element `[row, column]` of `x` lies at `x + row * row_stride + column * column_stride`.",
            "The strides are those of `x`. A row of `out` is still `columns` elements long.",
        ],
        solution=pack,
        explanation="One kernel serves slices, transposed matrices and expanded ones, whose stride is 0.",
        cases=_views,
        reference=lambda out, x, block: x,
        rule=_BY_TILES,
        timed=_large_transposed,
        example=lambda: {"out": blank([6, 7]), "x": numbered([7, 6], first=0).T, "block": 4},
    ),
)
