"""The exercises of lesson 1: runs and tiles. None needs Triton."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import torch

from kernellab.lab.checker.exercise import Case, Exercise
from kernellab.lab.checker.inputs import LAYOUTS, blank, numbered
from kernellab.lab.tracer.trace import Trace

_JOINS: Sequence[tuple[Sequence[tuple[int, ...]], int]] = (
    ([(0,)], 0),
    ([(1,), (2,)], 0),
    ([(2, 1), (2, 2)], 1),
    ([(1, 3), (2, 3)], 0),
    ([(2, 2), (2, 0), (2, 1)], 1),
    ([(0, 2), (0, 3)], 1),
    ([(2, 1, 3), (2, 3, 3), (2, 2, 3)], 1),
    ([(3, 2, 5), (3, 2, 2)], 2),
    ([(2, 3, 1, 2), (2, 3, 4, 2)], 2),
)


def count_copies(shapes: Sequence[Sequence[int]], dim: int) -> int:
    outer = math.prod(shapes[0][:dim])
    return outer * sum(math.prod(shape) > 0 for shape in shapes)


def _copies_by_counting(shapes: Sequence[Sequence[int]], dim: int) -> int:
    """Mark each element with its input and its outer index, and count the marks."""
    return len(
        {(at, place[:dim]) for at, shape in enumerate(shapes) for place in product(*map(range, shape))}
    )


def longest_run(tensor: torch.Tensor, dim: int) -> int:
    run = 1
    for size, stride in reversed(list(zip(tensor.shape, tensor.stride(), strict=True))[dim:]):
        if size > 1 and stride != run:
            break
        run *= size
    return run


def _run_by_trying(tensor: torch.Tensor, dim: int) -> int:
    blocks = (tensor[(0,) * fixed] for fixed in range(dim, tensor.ndim + 1))
    return next(block.numel() for block in blocks if block.is_contiguous())


def _views() -> Iterator[Case]:
    x = torch.zeros(3, 4, 5)
    odd = x.as_strided((3, 1, 5), (5, 2, 1))
    for view in (x[0, 0], x[0, 0, ::2], x, x[:, :2], x[:, :, :3], x.mT, x[:, :1].expand(3, 4, 5), odd):
        yield from ({"tensor": view, "dim": dim} for dim in range(view.ndim))


def cat_runs(out: Any, inputs: Sequence[Any], dim: int) -> None:
    at = 0
    for turn in range(math.prod(out.shape[:dim])):
        for source in inputs:
            run = math.prod(source.shape[dim:])
            out[at : at + run] = source[turn * run : (turn + 1) * run]
            at += run


def _joins() -> Iterator[Case]:
    for (shapes, dim), layout in product(_JOINS, ("contiguous", "misaligned")):
        inputs = [numbered(shape, layout, 1 + 100 * at) for at, shape in enumerate(shapes)]
        yield {"out": blank(torch.cat(inputs, dim).shape, layout), "inputs": inputs, "dim": dim}


def _by_runs(trace: Trace, case: Case) -> str | None:
    writes = len(list(trace.select("out", "write")))
    runs = count_copies([tensor.shape for tensor in case["inputs"]], case["dim"])
    return f"The values are right, but took {writes} copies where {runs} will do." if writes > runs else None


def copy_tile(tile: int, out: Any, x: Any) -> None:
    rows, columns = x.shape
    down, across = divmod(tile, math.ceil(columns / 4))
    for row in range(4 * down, min(4 * down + 4, rows)):
        for column in range(4 * across, min(4 * across + 4, columns)):
            value = x[row * x.strides[0] + column * x.strides[1]]
            out[row * out.strides[0] + column * out.strides[1]] = value


def _matrices() -> Iterator[Case]:
    for shape, layout in product(((0, 3), (1, 1), (2, 3), (4, 4), (3, 5), (5, 3), (6, 9)), LAYOUTS):
        for target in ("contiguous", "sliced"):
            yield {"out": blank(shape, target), "x": numbered(shape, layout)}


def _by_tiles(trace: Trace, case: Case) -> str | None:
    tiles: dict[int, set[tuple[int, int]]] = {}
    out = case["out"]
    for access in trace.select("out", "write"):
        for place in (access.offsets // out.itemsize - out.storage_offset()).tolist():
            row, column = divmod(place, out.stride(0))
            tiles.setdefault(access.program, set()).add((row // 4, column // 4))
    spread = [program for program, own in tiles.items() if len(own) > 1]
    return f"The values are right, but call {spread[0]} writes to several tiles." if spread else None


EXERCISES = (
    Exercise(
        name="count-copies",
        kind="python",
        statement="""
            Write `count_copies(shapes, dim)`: the number of runs that build the join of contiguous tensors of
            these shapes along `dim`, which is not negative. In each turn every input gives one run, unless it
            is empty. For (8, 5, 2, 16), (8, 5, 7, 16) and (8, 5, 1, 16) along dim 2, it is 120.
        """,
        hints=["There are `outer` turns: the product of the sizes left of `dim`. `math.prod([])` is 1."],
        solution=count_copies,
        explanation="The sizes from `dim` on decide how long the runs are, and not how many there are.",
        cases=lambda: [{"shapes": shapes, "dim": dim} for shapes, dim in _JOINS],
        reference=_copies_by_counting,
    ),
    Exercise(
        name="longest-run",
        kind="python",
        statement="""
            `choose_after` wants every input contiguous, which is more than copying by runs needs. Write
            `longest_run(tensor, dim)`: the most elements that one `memcpy` could move from this input to a
            contiguous result, for any strides. A run is made of whole dims, and the tensor is not empty.

            For `x = torch.zeros(6, 4, 10)` and dim 1, it is 40 for `x`, 20 for `x[:, :2]`, 5 for
            `x[:, :, :5]`, and 1 for `x.transpose(1, 2)`.
        """,
        hints=[
            "Go outwards from the last dim. A dim extends the run if its stride is the run's length so far.",
            "A dim of size 1 never moves, so its stride does not matter.",
            "Stop after `dim`, because there the next input has its turn in the result.",
        ],
        solution=longest_run,
        explanation="kernellab merges dims by this rule, which is why it keeps its speed on sliced inputs.",
        cases=_views,
        reference=_run_by_trying,
    ),
    Exercise(
        name="cat-runs",
        kind="pointers",
        statement="""
            Write the pull request's kernel. `cat_runs(out, inputs, dim)` joins a list of contiguous tensors
            along `dim` into the contiguous `out`, with one assignment for each run. Inputs may be empty, and
            may differ in their size along `dim`.
        """,
        hints=[
            "Loop over the `outer` turns, and inside that over the inputs. Keep your place in `out`.",
            "An input's run has `math.prod(source.shape[dim:])` elements. Turn `t` takes run `t`.",
        ],
        solution=cat_runs,
        explanation="The result is written once from front to back, so its place needs no multiplication.",
        cases=_joins,
        reference=lambda out, inputs, dim: torch.cat(inputs, dim),
        rule=_by_runs,
    ),
    Exercise(
        name="copy-tile",
        kind="pointers",
        statement="""
            Write the cure for transposed inputs. `copy_tile(tile, out, x)` copies one tile of 4 × 4 from the
            matrix `x` to `out`, which has the same shape. Both may have any strides. The checker calls it
            once for each of the `math.ceil(rows / 4) * math.ceil(columns / 4)` tiles, which are numbered from
            0. It does so in any order, as several cores would. Every element must be written by one call.
        """,
        hints=[
            "`divmod(tile, tiles_in_a_row)` tells you how far down and how far across the tile is.",
            "Tiles at the right and bottom edges are smaller. Cut both loops short with `min`.",
            "Element `[i, j]` of `x` is `x[i * x.strides[0] + j * x.strides[1]]`, and likewise for `out`.",
        ],
        solution=copy_tile,
        explanation="""
            A tile touches four lines of each matrix, whichever way they lie, so all of them stay in the cache
            until it is done. Real tiles are at least a cache line wide.
        """,
        cases=_matrices,
        reference=lambda out, x: x,
        programs=lambda out, x: math.ceil(len(x) / 4) * math.ceil(x.shape[1] / 4),
        rule=_by_tiles,
    ),
)
