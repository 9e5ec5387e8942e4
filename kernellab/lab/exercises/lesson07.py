# mypy: disable-error-code="no-untyped-def"
"""The exercises of lesson 7: which tiles need a mask, the pace of a ring of buffers, and merging parts."""

import math
from collections.abc import Iterator, Sequence
from itertools import count, product

import torch

from kernellab.lab.any_triton import tl, triton
from kernellab.lab.checker.exercise import Case, Exercise
from kernellab.lab.checker.rules import each_takes, one_launch
from kernellab.lab.tracer.trace import Trace

_DIM = 8


def tile_kind(queries: range, keys: range, window: int) -> str:
    nearest, farthest = queries[0] - keys[-1], queries[-1] - keys[0]
    if farthest < 0 or nearest >= window:
        return "hidden"
    if nearest >= 0 and farthest < window:
        return "whole"
    return "masked"


def _tiles() -> Iterator[Case]:
    for (rows, columns), window, first in product(((1, 1), (3, 3), (4, 3)), (99, 1, 2, 7), range(14)):
        yield {"queries": range(first, first + rows), "keys": range(4, 4 + columns), "window": window}


def _by_every_pair(queries: range, keys: range, window: int) -> str:
    seen = [0 <= query - key < window for query, key in product(queries, keys)]
    return "whole" if all(seen) else "masked" if any(seen) else "hidden"


def ring_time(waits: Sequence[int], work: int, stages: int) -> int:
    done = [0] * stages
    for wait in waits:
        landed = done[-stages] + wait
        done.append(max(landed, done[-1]) + work)
    return done[-1]


def _rings() -> Iterator[Case]:
    waits = ((), (5,), (5, 5), (5, 5, 5, 5, 5), (1, 1, 1, 1), (1, 9, 1, 1, 8, 2), (7, 1, 1, 1, 7, 7))
    for some, stages, work in product(waits, (1, 2, 3), (2, 3)):
        yield {"waits": some, "work": work, "stages": stages}


def _by_the_clock(waits: Sequence[int], work: int, stages: int) -> int:
    """Tick by tick. `left` holds how long each tile that has a stage is still on its way."""
    coming, left, worked = list(waits), list[int](), 0
    for now in count():
        while coming and len(left) < stages:
            left.append(coming.pop(0))
        if not left:
            return now
        worked += left[0] <= 0
        left = [ticks - 1 for ticks in left]
        if worked == work:
            left, worked = left[1:], 0
    raise AssertionError


@triton.jit
def merge_kernel(out, peaks, totals, sums, parts, DIM: tl.constexpr, BLOCK: tl.constexpr):
    row, dims = tl.program_id(0), tl.arange(0, DIM)
    exists, part = tl.arange(0, BLOCK) < parts, row * parts + tl.arange(0, BLOCK)
    peak = tl.load(peaks + part, mask=exists, other=-float("inf"))
    total = tl.load(totals + part, mask=exists, other=0.0)
    places, inside = part[:, None] * DIM + dims[None, :], exists[:, None]
    weighted = tl.load(sums + places, mask=inside, other=0.0)
    decay = tl.exp(peak - tl.max(peak))
    tl.store(out + row * DIM + dims, tl.sum(weighted * decay[:, None], 0) / tl.sum(total * decay))


def merge_parts(out, peaks, totals, sums):
    rows, parts, dim = sums.shape
    merge_kernel[(rows,)](out, peaks, totals, sums, parts, DIM=dim, BLOCK=triton.next_power_of_2(parts))


def _states(rows: int, parts: int, level: float, device: str = "cpu", dim: int = _DIM) -> Case:
    waves = torch.arange(float(rows * parts * dim), device=device).view(rows, parts, dim).mul(0.7).sin()
    peaks, totals = level + 2 * waves[..., 0], 2 + waves[..., 1]
    return {"out": waves.new_zeros(rows, dim), "peaks": peaks, "totals": totals, "sums": waves}


def _parts() -> Iterator[Case]:
    yield from (_states(*case) for case in ((1, 1, 0), (1, 2, 0), (2, 3, 0), (3, 5, 500), (2, 3, -500)))
    unseen = _states(2, 3, 0)
    unseen["peaks"][0, 0], unseen["totals"][0, 0], unseen["sums"][0, 0] = -math.inf, 0, 0
    yield unseen


def _merged(out: torch.Tensor, peaks: torch.Tensor, totals: torch.Tensor, sums: torch.Tensor) -> torch.Tensor:
    shares = peaks.double().softmax(1)
    return ((shares[..., None] * sums).sum(1) / (shares * totals).sum(1, keepdim=True)).float()


def _a_row_each(trace: Trace, case: Case) -> str | None:
    return one_launch(trace, case) or each_takes(trace, "out", case["out"].size(1))


def _many_rows(device: str) -> tuple[Case, int]:
    case = _states(8192, 32, 0, device, 128)
    return case, sum(tensor.nbytes for tensor in case.values())


EXERCISES = (
    Exercise(
        name="tile-kind",
        kind="python",
        statement="""
            Many models let a token see only a *window* of the latest tokens: query `q` sees key `k` if
            `0 <= q - k < window`. `tile_kind(queries, keys, window)` takes a tile as two ranges that are not
            empty. It returns `"hidden"` if no query sees any key, `"whole"` if every query sees every key,
            and otherwise `"masked"`. A kernel asks this for each tile, so do it with no loop.
        """,
        hints=[
            "Only `q - k` matters. In which two corners of the tile is it least, and greatest?",
            "Those two are the ends of a range of distances. Compare it with the range from 0 to `window`.",
        ],
        solution=tile_kind,
        explanation="""
            A window has two edges, so a row of tiles has masked ones at both ends. kernellab solves these
            comparisons for the keys, once for each program, and its loop never comes to a hidden tile.
        """,
        cases=_tiles,
        reference=_by_every_pair,
    ),
    Exercise(
        name="ring-time",
        kind="python",
        statement="""
            A loader feeds one warp group through a ring of `stages` stages. It asks for the tiles in order,
            each as soon as a stage is empty, and tile `i` lands `waits[i]` ticks after that. Several may be
            on their way at once. The group takes the tiles in order, works on each for `work` ticks, and only
            then gives its stage back. `ring_time(waits, work, stages)` returns the tick at which the last
            tile is done, or 0 if there is none.
        """,
        hints=[
            "Keep a list of when each tile was done. Which tile had this one's stage before?",
            "Work on a tile begins at the later of two times: when it lands, and when the last one is done.",
        ],
        solution=ring_time,
        explanation="""
            Once the work on `stages - 1` tiles lasts as long as a wait, only the first wait shows. More
            stages then gain nothing, and still cost shared memory.
        """,
        cases=_rings,
        reference=_by_the_clock,
    ),
    Exercise(
        name="merge-parts",
        kind="triton",
        statement="""
            Write the second launch for few queries over many keys. Each query is a row, and its keys were cut
            into parts. Each part has left the state of its online softmax: `peaks` and `totals` are
            (rows, parts), and the weighted `sums` are (rows, parts, dim). `merge_parts(out, peaks, totals,
            sums)` fills `out`, of (rows, dim), with the attention over all parts, **one program for each
            row**. All are contiguous float32, and `dim` is a power of two. Peaks may be as large as ±500. A
            part that saw no key has a peak of −∞ and sums of 0, but every row has seen some key.
        """,
        hints=[
            "Load all of a row's parts at once. What must a masked lane's peak be, so that it never wins?",
            "Bring every part to the highest peak, with `tl.exp`. Then add up, and divide only at the end.",
        ],
        solution=merge_parts,
        explanation="""
            One program adds a row's parts, in an order that no timing can change. Had the first launch added
            them to one place atomically, the last bits would differ from run to run.
        """,
        cases=_parts,
        reference=_merged,
        tolerance=(1e-4, 1e-5),
        rule=_a_row_each,
        timed=_many_rows,
    ),
)
