# mypy: disable-error-code="no-untyped-def"
"""The exercises of lesson 4: rules that combine, carries that overwrite nothing, and waits that end."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import torch

from kernellab.lab.any_triton import tl, triton
from kernellab.lab.checker.exercise import Case, Exercise
from kernellab.lab.checker.inputs import LAYOUTS, blank, numbered
from kernellab.lab.checker.rules import block_by_block, each_takes, one_launch
from kernellab.lab.tracer.trace import Trace

Stretch = tuple[int, bool]


def join(left: Stretch, right: Stretch) -> Stretch:
    (left_sum, left_starts), (right_sum, right_starts) = left, right
    return right_sum if right_starts else left_sum + right_sum, left_starts or right_starts


def _summary(*elements: Stretch) -> Stretch:
    starts = [at for at, (_, flag) in enumerate(elements) if flag]
    return sum(value for value, _ in elements[max(starts, default=0) :]), bool(starts)


def _pairs() -> Iterator[Case]:
    for (first, second), (left, right) in product(
        ((3, 4), (5, -5), (7, 0)), product((False, True), repeat=2)
    ):
        yield {"left": (first, left), "right": (second, right)}


def nodes_before(tile: int, fan: int) -> list[tuple[int, int]]:
    if tile == 0:
        return []
    above = [(level + 1, node) for level, node in nodes_before(tile // fan, fan)]
    return above + [(0, elder) for elder in range(tile - tile % fan, tile)]


def _largest_nodes_first(tile: int, fan: int) -> list[tuple[int, int]]:
    nodes, covered = [], 0
    while covered < tile:
        level = max(level for level in range(tile.bit_length()) if covered + fan**level <= tile)
        nodes.append((level, covered // fan**level))
        covered += fan**level
    return nodes


@triton.jit
def columns_kernel(out, x, rows, columns, row_stride, column_stride, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    carry = tl.zeros((1, BLOCK), tl.float32)
    for first in range(0, rows, ROWS):
        row = first + tl.arange(0, ROWS)[:, None]
        inside = (row < rows) & (column < columns)
        values = tl.load(x + row * row_stride + column * column_stride, mask=inside, other=0.0)
        tl.store(out + row * columns + column, carry + tl.cumsum(values, 0), mask=inside)
        carry += tl.sum(values, 0, keep_dims=True)


def cumsum_columns(out, x, tile_rows, block):
    grid = (triton.cdiv(x.shape[1], block),)
    columns_kernel[grid](out, x, *x.shape, *x.stride(), ROWS=tile_rows, BLOCK=block)


def _matrices() -> Iterator[Case]:
    for shape, layout in product(((0, 2), (2, 0), (1, 1), (5, 2), (9, 6)), LAYOUTS):
        yield {"out": blank(shape, "misaligned"), "x": numbered(shape, layout), "tile_rows": 4, "block": 4}


def _one_pass(trace: Trace, case: Case) -> str | None:
    x = case["x"]
    read = trace.traffic("x", "read").asked // x.itemsize
    if read > x.numel():
        return f"The values are right, but you read {read} elements of x, which has {x.numel()}."
    return one_launch(trace, case)


def _tile_by_tile(trace: Trace, case: Case) -> str | None:
    widest = max((len(load.offsets) for load in trace.select("x")), default=0)
    if widest > (tile := case["tile_rows"] * case["block"]):
        return f"The values are right, but one load takes {widest} elements, and a tile has {tile}."
    return _one_pass(trace, case) or each_takes(trace, "out", len(case["x"]) * case["block"])


def _one_pass_in_blocks(trace: Trace, case: Case) -> str | None:
    return _one_pass(trace, case) or block_by_block(trace, case) or each_takes(trace, "x", case["block"])


def _large(shape: tuple[int, ...], device: str, **sizes: int) -> tuple[dict[str, Any], int]:
    """Zeros and ones, whose sums are exact in any order."""
    x = torch.randint(2, shape, dtype=torch.float32, device=device)
    return {"out": torch.empty_like(x), "x": x, **sizes}, 2 * x.nbytes


@triton.jit
def chain_kernel(out, x, board, count, stride, BLOCK: tl.constexpr):
    tile = tl.atomic_add(board, 1)
    index = tile * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + index * stride, mask=index < count, other=0.0)
    total = tl.sum(values)
    carry = 0.0
    if tile > 0:
        word = tl.load(board + tile, volatile=True)
        while word == 0:
            word = tl.load(board + tile, volatile=True)
        carry = word.to(tl.int32).to(tl.float32, bitcast=True)
    bits = (carry + total).to(tl.uint32, bitcast=True).to(tl.int64)
    tl.atomic_xchg(board + tile + 1, bits + (1 << 32))
    tl.store(out + index, carry + tl.cumsum(values), mask=index < count)


def chained_cumsum(out, x, block):
    tiles = triton.cdiv(len(x), block)
    board = torch.zeros(tiles + 1, dtype=torch.int64, device=x.device)
    chain_kernel[(tiles,)](out, x, board, len(x), x.stride(0), BLOCK=block)


def _vectors() -> Iterator[Case]:
    """Some prefixes are negative, and some are 0, which must be told from none."""
    for count, layout in product((0, 1, 8, 9, 29), ("misaligned", "sliced")):
        yield {"out": blank([count], "misaligned"), "x": numbered([count], layout, first=-5), "block": 8}
    yield {"out": blank([17]), "x": torch.zeros(17), "block": 8}


EXERCISES = (
    Exercise(
        name="join-rows",
        kind="python",
        statement="""
            Many short rows can be scanned as one long vector, if the rule knows where rows start. Describe a
            run of elements by a pair `(sum, starts)`: the sum since the last start of a row in it (or of all,
            if it has none), and whether it has such a start. `join(left, right)` gives the pair for two
            neighbouring runs together.
        """,
        hints=[
            "If a row starts within `right`, does anything in `left` count towards the sum?",
            "The joined run has a start if either part has one. Forget that, and the grouping matters.",
        ],
        solution=join,
        explanation="""
            The rule is associative, so any scan can use it unchanged. Swapping its two sides changes the
            result, so a scan must keep left and right apart. `resets=` needs just such a rule.
        """,
        cases=_pairs,
        reference=lambda left, right: _summary(left, right),
    ),
    Exercise(
        name="tree-nodes",
        kind="python",
        statement="""
            In a fixed tree, node `(0, i)` is the total of tile `i`, and node `(level + 1, i)` adds up `fan`
            nodes, from `(level, i * fan)` on. `nodes_before(tile, fan)` lists, from left to right, the fewest
            nodes that cover each earlier tile once. With `fan=3`, tile 7 gets `[(1, 0), (1, 1), (0, 6)]`.
        """,
        hints=[
            "Write the tile's number in base `fan`. What does each digit count?",
            "Take the `tile % fan` earlier nodes of its own group. Then do the same for group `tile // fan`.",
        ],
        solution=nodes_before,
        explanation="""
            The list depends on the tile's number alone, so the rounding does too. Its length is the sum of
            the digits, and each node in it covers only earlier tiles, so no wait can go round in a circle.
        """,
        cases=lambda: [
            {"tile": tile, "fan": fan} for tile, fan in product((0, 1, 3, 7, 8, 9, 26, 1000), (3, 2, 256))
        ],
        reference=_largest_nodes_first,
    ),
    Exercise(
        name="cumsum-columns",
        kind="triton",
        statement="""
            `cumsum_columns(out, x, tile_rows, block)` fills the contiguous `out` with `cumsum(x, 0)`, for a
            float32 matrix `x` of any strides. The launch is written; finish the kernel. A program takes
            `BLOCK` columns, and walks down them `ROWS` rows at a time. Read each element once, and never
            write to `x`.
        """,
        hints=[
            "Keep the columns' sums so far in a variable, `tl.zeros((1, BLOCK), tl.float32)` at first.",
            "`tl.cumsum(values, 0)` scans a tile, and `tl.sum(values, 0, keep_dims=True)` gives its totals.",
            "The last tile may overrun both edges, so mask the load and the store by row and by column.",
        ],
        solution=cumsum_columns,
        explanation="""
            The carry lives in registers, so nothing is overwritten and nobody waits. But the columns alone
            decide how many programs there are: on a tall, thin matrix, most of the GPU stands idle.
        """,
        cases=_matrices,
        reference=lambda out, x, tile_rows, block: x.cumsum(0),
        rule=_tile_by_tile,
        timed=lambda device: _large((4096, 16_384), device, tile_rows=32, block=32),
    ),
    Exercise(
        name="chained-cumsum",
        kind="triton",
        statement="""
            Write a whole scan. `chained_cumsum(out, x, block)` fills the contiguous `out` with the running
            sums of the float32 vector `x`, which has any stride. Use **one launch**, with a program for each
            `block` elements, and read each element **once**. The checker also starts the programs backwards,
            with room for only two at a time. You may make scratch memory with `torch.zeros`.
        """,
        hints=[
            "The simplest scheme is a chain: wait for the prefix of the tile before, and publish your own.",
            "Take the tile's number from `tl.atomic_add` on a counter, and not from `tl.program_id`.",
            "Wait in a `while` loop with `tl.load(..., volatile=True)`, or the compiler may read only once.",
            "A prefix can be 0, so it needs a mark that it is there. See `publish` for how to store both.",
        ],
        solution=chained_cumsum,
        explanation="""
            A chain always adds in the same order, so it gives the same bits on every run. But each link is a
            trip to memory and back, and the links come one after another: on a GPU it is far from the floor.
            Look-back shortens the chain by giving up that order. A fixed tree shortens it and keeps one.
        """,
        cases=_vectors,
        reference=lambda out, x, block: x.cumsum(0),
        rule=_one_pass_in_blocks,
        timed=lambda device: _large((2**24,), device, block=4096),
    ),
)
