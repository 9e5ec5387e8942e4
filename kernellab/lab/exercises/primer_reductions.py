# mypy: disable-error-code="no-untyped-def"
"""The later exercises of primer B: from the sum of a row to a softmax and a matrix product."""

import math
from collections.abc import Sequence

import torch

from kernellab.lab.any_triton import tl, triton
from kernellab.lab.checker.exercise import Case
from kernellab.lab.checker.inputs import blank
from kernellab.lab.exercises.steps import Step, shared_out
from kernellab.lab.tracer.trace import Trace

_BY_ROWS = shared_out("x", programs=lambda x, **_: len(x), each=lambda x, **_: x.shape[1])


def _digits(shape: Sequence[int], seed: int = 0) -> torch.Tensor:
    """Whole numbers from 1 to 9 in no order, whose sums and products are exact."""
    return torch.randint(1, 10, tuple(shape), generator=torch.Generator().manual_seed(seed)).float()


@triton.jit
def row_sums_kernel(out, x, columns, BLOCK: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * columns + column, mask=column < columns, other=0.0)
    tl.store(out + row, tl.sum(values))


def row_sums(out, x):
    rows, columns = x.shape
    row_sums_kernel[(rows,)](out, x, columns, BLOCK=triton.next_power_of_2(columns))


def _rows(x: torch.Tensor, **others: int) -> Case:
    return {"out": blank([len(x)]), "x": x, **others}


@triton.jit
def row_maxima_kernel(out, x, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    largest = tl.full((BLOCK,), -float("inf"), tl.float32)
    for start in range(0, columns, BLOCK):
        column = start + tl.arange(0, BLOCK)
        values = tl.load(x + row * columns + column, mask=column < columns, other=-float("inf"))
        largest = tl.maximum(largest, values)
    tl.store(out + row, tl.max(largest))


def row_maxima(out, x, block):
    rows, columns = x.shape
    row_maxima_kernel[(rows,)](out, x, columns, BLOCK=block)


def _with_maxima_everywhere(columns: int) -> Case:
    """Row `i` has its maximum in column `i`, and nothing is as large as 0."""
    return _rows(-10 - _digits((columns, columns)) + 9 * torch.eye(columns), block=4)


def _block_by_block(trace: Trace, case: Case) -> str | None:
    widest = max((len(load.offsets) for load in trace.select("x")), default=0)
    if widest > case["block"]:
        return f"The values are right, but one load takes {widest} elements, and a block is {case['block']}."
    return _BY_ROWS(trace, case)


@triton.jit
def softmax_kernel(out, x, columns, BLOCK: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    offset, inside = row * columns + column, column < columns
    scores = tl.load(x + offset, mask=inside, other=-float("inf"))
    weights = tl.exp(scores - tl.max(scores))
    tl.store(out + offset, weights / tl.sum(weights), mask=inside)


def softmax(out, x):
    rows, columns = x.shape
    softmax_kernel[(rows,)](out, x, columns, BLOCK=triton.next_power_of_2(columns))


def _scores(rows: int, columns: int, around: float = 0) -> Case:
    return {"out": blank([rows, columns]), "x": _digits((rows, columns)) // 2 + around}


def _reads_once(trace: Trace, case: Case) -> str | None:
    x = case["x"]
    if (read := trace.traffic("x", "read").asked // x.itemsize) > x.numel():
        return f"The values are right, but you load {read} elements of x, which has {x.numel()}."
    return _BY_ROWS(trace, case)


def _many_rows(device: str) -> tuple[Case, int]:
    out, x = torch.rand(2, 2**15, 1024, device=device)
    return {"out": out, "x": x}, 2 * x.nbytes


@triton.jit
def add_up_kernel(total, x, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + index, mask=index < count, other=0.0)
    tl.atomic_add(total, tl.sum(values))


def add_up(total, x, block):
    add_up_kernel[(triton.cdiv(len(x), block),)](total, x, len(x), BLOCK=block)


def _addends(count: int, so_far: float = 0, block: int = 4) -> Case:
    return {"total": torch.full([1], float(so_far)), "x": _digits([count]), "block": block}


@triton.jit
def pick_rows_kernel(out, x, picks, columns, BLOCK: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    picked = tl.load(picks + row)
    values = tl.load(x + picked * columns + column, mask=column < columns)
    tl.store(out + row * columns + column, values, mask=column < columns)


def pick_rows(out, x, picks):
    columns = x.shape[1]
    pick_rows_kernel[(len(picks),)](out, x, picks, columns, BLOCK=triton.next_power_of_2(columns))


def _picks(rows: int, columns: int, picks: Sequence[int]) -> Case:
    x = 10 * torch.arange(float(rows))[:, None] + torch.arange(columns)
    return {"out": blank([len(picks), columns]), "x": x, "picks": torch.tensor(picks, dtype=torch.int64)}


@triton.jit
def matmul_kernel(out, a, b, rows, columns, depth, BLOCK: tl.constexpr):
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    sums = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, depth, BLOCK):
        across, down = start + tl.arange(0, BLOCK)[None, :], start + tl.arange(0, BLOCK)[:, None]
        left = tl.load(a + row * depth + across, mask=(row < rows) & (across < depth), other=0.0)
        right = tl.load(b + down * columns + column, mask=(down < depth) & (column < columns), other=0.0)
        sums += tl.dot(left, right, input_precision="ieee")
    tl.store(out + row * columns + column, sums, mask=(row < rows) & (column < columns))


def matmul(out, a, b, block):
    (rows, depth), columns = a.shape, b.shape[1]
    grid = (triton.cdiv(rows, block), triton.cdiv(columns, block))
    matmul_kernel[grid](out, a, b, rows, columns, depth, BLOCK=block)


def _factors(rows: int, depth: int, columns: int, block: int = 16, plus: float = 0) -> Case:
    a, b = _digits((rows, depth)) % 4 + plus, _digits((depth, columns), seed=1) % 4
    return {"out": blank([rows, columns]), "a": a, "b": b, "block": block}


EXERCISES = (
    Step(
        name="row-sums",
        kind="triton",
        statement="""
            `row_sums(out, x)` fills the vector `out` with the sum of each row of the contiguous matrix `x`.
            There is one program for each row, and `BLOCK` is at least as long as a row. Finish the kernel.
        """,
        hints=[
            "`tl.program_id(0)` is the row, and that row begins at `x + row * columns`.",
            "The masked lanes take part in `tl.sum` too. Give them `other=0.0`.",
            "The sum is one number, and `out + row` is one address. That store needs no mask.",
        ],
        solution=row_sums,
        explanation="`other` should be the value that changes nothing: 0 for a sum, and 1 for a product.",
        cases=lambda: [_rows(_digits(shape)) for shape in ((0, 3), (1, 4), (2, 3), (3, 4), (5, 6))],
        reference=lambda out, x: x.sum(1),
        rule=_BY_ROWS,
        example=lambda: _rows(_digits((4, 6))),
    ),
    Step(
        name="long-rows",
        kind="triton",
        statement="""
            `row_maxima(out, x, block)` fills `out` with the largest value in each row of the contiguous
            matrix `x`. There is one program for each row, but a row may be longer than `BLOCK`. Finish the
            kernel, so that it loads one block at a time. Values may be negative.
        """,
        hints=[
            'Keep the largest value that each lane has seen. Begin at `-float("inf")`, with `tl.full`.',
            "In the loop, `tl.maximum` compares two blocks lane by lane. After it, `tl.max` reduces one.",
            "With `other=0.0`, a masked lane would win in a row of negative values.",
        ],
        solution=row_maxima,
        explanation="Lanes work alone in the loop, and exchange values only once, in the reduction after it.",
        cases=lambda: [
            *map(_with_maxima_everywhere, (3, 4, 5, 11)),
            _rows(_digits((2, 7)), block=4),
            _rows(-1e30 * _digits((3, 6)), block=4),
        ],
        reference=lambda out, x, block: x.amax(1),
        rule=_block_by_block,
        example=lambda: _rows(_digits((3, 10), seed=3) - 6 * torch.arange(3)[:, None], block=4),
    ),
    Step(
        name="row-softmax",
        kind="triton",
        statement="""
            `softmax(out, x)` fills `out` with the softmax of each row of `x`. Both matrices are contiguous,
            there is one program for each row, and a row fits in a block. Load each element **once**. Scores
            may be as large as ±1,000.
        """,
        hints=[
            "Load the row. Subtract its `tl.max`, take `tl.exp`, and divide by the `tl.sum` of that.",
            'A masked lane must lose the maximum and add 0 to the sum. `other=-float("inf")` does both.',
        ],
        solution=softmax,
        explanation="One load and one store for each element: as few bytes as a copy moves.",
        cases=lambda: [
            *(_scores(*shape) for shape in ((1, 4), (2, 3), (5, 6))),
            *(_scores(2, 3, around) for around in (995, -1000)),
            {"out": blank([2, 3]), "x": torch.tensor([[-1000.0, 1000, 999], [0, 1, 500]])},
        ],
        reference=lambda out, x: x.softmax(1),
        tolerance=(1e-5, 1e-7),
        rule=_reads_once,
        timed=_many_rows,
        example=lambda: _scores(3, 5),
    ),
    Step(
        name="atomic-total",
        kind="triton",
        statement="""
            `add_up(total, x, block)` adds the sum of the vector `x` to `total`, a tensor of one element that
            may hold something already. Each program takes `BLOCK` elements of `x`. Finish the kernel.
        """,
        hints=[
            "First reduce your block to one number, as in `row-sums`.",
            "`total` is the address of that one element. `tl.atomic_add(total, number)` adds to it safely.",
        ],
        solution=add_up,
        explanation="""
            Try `tl.store(total, tl.load(total) + tl.sum(values))` in its place, and check again. That is the
            lost update of primer A, and the checker names the two programs.
        """,
        cases=lambda: [
            _addends(count, so_far) for count, so_far in ((0, 5), (3, 0), (4, 5), (5, 0), (14, 7))
        ],
        reference=lambda total, x, block: total + x.sum(),
        outputs=("total",),
        in_place=True,
        rule=shared_out(
            "x", programs=lambda x, block, **_: math.ceil(len(x) / block), each=lambda block, **_: block
        ),
        example=lambda: _addends(21, block=8),
    ),
    Step(
        name="pick-rows",
        kind="triton",
        statement="""
            `pick_rows(out, x, picks)` fills row `i` of `out` with row `picks[i]` of `x`, as `x[picks]` does
            in torch. `picks` is a vector of integers, and both matrices are contiguous. There is one program
            for each row of `out`, and a row fits in a block. Finish the kernel.
        """,
        hints=[
            "First load one number: `picked = tl.load(picks + tl.program_id(0))`.",
            "`picked` says where to read, and `tl.program_id(0)` says where to write.",
        ],
        solution=pick_rows,
        explanation="This is how a language model looks up the vector of each word, its *embedding*.",
        cases=lambda: [
            _picks(2, 3, []),
            _picks(2, 4, [1]),
            _picks(3, 3, [2, 0, 1]),
            _picks(4, 6, [3, 3, 0, 1, 3]),
        ],
        reference=lambda out, x, picks: x[picks],
        rule=shared_out("out", programs=lambda out, **_: len(out), each=lambda out, **_: out.shape[1]),
        example=lambda: _picks(5, 6, [3, 0, 1]),
    ),
    Step(
        name="small-matmul",
        kind="triton",
        statement="""
            `matmul(out, a, b, block)` fills `out` with `a @ b`, in full float32 precision. `a` is `rows` ×
            `depth`, `b` is `depth` × `columns`, and all three matrices are contiguous. Each program makes one
            tile of `out`, of `BLOCK` × `BLOCK`. No size need be a multiple of `BLOCK`. Finish the kernel.
        """,
        hints=[
            "`row` and `column` are as in `grid-of-tiles`. Sum into `tl.zeros((BLOCK, BLOCK), tl.float32)`.",
            """
            Loop with `for start in range(0, depth, BLOCK)`. The numbers `start + tl.arange(0, BLOCK)` are
            columns of `a`, so there they take `[None, :]`. They are rows of `b`, which take `[:, None]`.
            """,
            "Mask each load at both of its edges, with `other=0.0`, so that masked lanes add nothing.",
        ],
        solution=matmul,
        explanation="""
            Each value that is loaded takes part in `BLOCK` multiplications. With large tiles, that makes a
            matrix product one of the few operations that wait for arithmetic and not for memory.
        """,
        cases=lambda: [
            *(_factors(*sizes) for sizes in ((2, 3, 4), (3, 0, 2), (3, 18, 2), (19, 5, 3), (18, 35, 21))),
            _factors(2, 3, 2, plus=4097),  # Too many bits for TF32.
        ],
        reference=lambda out, a, b, block: a.double().mm(b.double()).float(),
        rule=shared_out(
            "out",
            programs=lambda out, block, **_: math.prod(math.ceil(size / block) for size in out.shape),
            each=lambda block, **_: block**2,
        ),
        example=lambda: _factors(7, 6, 7, block=4),
    ),
)
