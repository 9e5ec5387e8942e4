# mypy: disable-error-code="no-untyped-def"
"""The exercises of lesson 5: an exact storage check, and the online softmax from two numbers to a kernel."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, product
from typing import Any

import torch

from kernellab.lab.any_triton import tl, triton
from kernellab.lab.checker.exercise import Case, Exercise
from kernellab.lab.checker.inputs import LAYOUTS, blank, laid_out
from kernellab.lab.checker.rules import each_takes, one_launch
from kernellab.lab.lessons.attention.storage_verdicts import Storage
from kernellab.lab.tracer.trace import Trace
from kernellab.ops.attention.reference import sdpa_reference

_DIM = 16


def is_packed(lengths: Sequence[int], offsets: Sequence[int], stride: int) -> bool:
    expected = None
    for length, offset in zip(lengths, offsets, strict=True):
        if length > 0:
            if expected is not None and offset != expected:
                return False
            expected = offset + length * stride
    return True


def _layouts() -> Iterator[Case]:
    layouts = (
        ((2,), (5,), 2),
        ((2, 3), (0, 4), 2),
        ((2, 3), (0, 8), 2),
        ((2, 3), (0, 5), 2),
        ((2, 2), (4, 0), 2),
        ((2, 3, 2), (2, 14, 32), 6),
        ((2, 1, 3), (0, 6, 12), 2),
        ((2, 3, 2), (0, 8, 20), 2),
        ((3, 2, 2), (0, 6, 11), 2),
        ((2, 0, 3), (0, 99, 4), 2),
        ((2, 0, 3), (0, 6, 6), 2),
        ((0, 2, 1), (7, 0, 4), 2),
        ((2, 1, 0), (0, 4, 0), 2),
        ((0, 0), (3, 1), 2),
    )
    for lengths, offsets, stride in layouts:
        yield {"lengths": lengths, "offsets": offsets, "stride": stride}


def _by_addresses(lengths: tuple[int, ...], offsets: tuple[int, ...], stride: int) -> bool:
    places = Storage(lengths, offsets, (stride,) * len(lengths)).places()
    return all(following - place == stride for place, following in pairwise(places))


def attend_once(out: Any, scores: Any, values: Any) -> None:
    peak, total, weighted = -math.inf, 0.0, 0.0
    for key in range(scores.shape[0]):
        score = scores[key * scores.strides[0]]
        if score == -math.inf:
            continue
        raised = max(peak, score)
        decay, weight = math.exp(peak - raised), math.exp(score - raised)
        total = total * decay + weight
        weighted = weighted * decay + weight * values[key * values.strides[0]]
        peak = raised
    out[0] = weighted / total if total else 0.0


def _rows_of_scores() -> Iterator[Case]:
    hidden = -math.inf
    rows = ((), (3,), (0, 0), (1, 3, 2), (1000, 1001, 999), (-1000, -999), (hidden, 0, 1), (hidden, hidden))
    for row, layout in product(rows, ("misaligned", "sliced")):
        scores = laid_out(torch.tensor(row, dtype=torch.float32), layout)
        yield {
            "out": blank((1,)),
            "scores": scores,
            "values": laid_out(2 ** torch.arange(len(row)) * 1.0, layout),
        }


def _weighted_mean(out: torch.Tensor, scores: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return (scores.softmax(0).nan_to_num() * values).sum(0, keepdim=True)


def _reads_once(trace: Trace, case: Case) -> str | None:
    for name in ("scores", "values"):
        read, count = trace.traffic(name, "read").asked // case[name].itemsize, len(case[name])
        if read > count:
            return f"The value is right, but you read {read} {name}, and there are {count}."
    return None


@triton.jit
def causal_kernel(out, query, key, value, offsets, strides, DIM: tl.constexpr, BLOCK: tl.constexpr):
    tile, sequence = tl.program_id(0), tl.program_id(1)
    start, end = tl.load(offsets + sequence), tl.load(offsets + sequence + 1)
    first = start + tile * BLOCK
    if first < end:
        rows, dims = first + tl.arange(0, BLOCK)[:, None], tl.arange(0, DIM)[None, :]
        queries = tl.load(query + rows * strides[0] + dims * strides[1], mask=rows < end, other=0.0)
        peak, total = tl.full([BLOCK], -float("inf"), tl.float32), tl.zeros([BLOCK], tl.float32)
        weighted = tl.zeros([BLOCK, DIM], tl.float32)
        for block in range(start, first + 1, BLOCK):
            tokens = block + tl.arange(0, BLOCK)
            places, inside = tokens[:, None] * strides[0] + dims * strides[1], tokens[:, None] < end
            keys = tl.load(key + places, mask=inside, other=0.0)
            values = tl.load(value + places, mask=inside, other=0.0)
            scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * DIM**-0.5
            scores = tl.where(tokens[None, :] <= rows, scores, -float("inf"))
            raised = tl.maximum(peak, tl.max(scores, 1))
            decay, weights = tl.exp(peak - raised), tl.exp(scores - raised[:, None])
            total = total * decay + tl.sum(weights, 1)
            weighted = weighted * decay[:, None] + tl.dot(weights, values, input_precision="ieee")
            peak = raised
        tl.store(out + rows * DIM + dims, weighted / total[:, None], mask=rows < end)


def causal_attention(out, query, key, value, offsets, longest, block):
    grid = (triton.cdiv(longest, block), len(offsets) - 1)
    causal_kernel[grid](out, query, key, value, offsets, query.stride(), DIM=query.shape[1], BLOCK=block)


def _batch(lengths: Sequence[int], layout: str, device: str = "cpu", sharpness: float = 50) -> Case:
    shape = (sum(lengths), _DIM)
    # Scores reach the hundreds, where a softmax that does not subtract its peak overflows.
    waves = torch.arange(3.0 * math.prod(shape), device=device).view(3, *shape).mul(0.7).sin()
    query, key, value = (laid_out(waves[at] * size, layout) for at, size in enumerate((sharpness, 1, 1)))
    offsets = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=device)
    inputs = {"query": query, "key": key, "value": value, "offsets": offsets}
    return {"out": torch.zeros(shape, device=device), **inputs, "longest": max(lengths), "block": 16}


def _batches() -> Iterator[Case]:
    yield from (_batch((2, 0, 3), layout) for layout in LAYOUTS)
    yield from (_batch(lengths, "contiguous") for lengths in ((0,), (1,), (16,), (35, 3)))
    # With such scores one key takes nearly all the weight. With mild ones, every key that is seen shows.
    yield _batch((2, 3), "contiguous", sharpness=0.3)
    yield _batch((5, 0, 17, 34), "transposed", sharpness=0.3)


def _causal(query: Any, key: Any, value: Any, offsets: torch.Tensor, **_: Any) -> torch.Tensor:
    sides = (tensor.split(offsets.diff().tolist()) for tensor in (query, key, value))
    return torch.cat([sdpa_reference(q, k, v, is_causal=True) for q, k, v in zip(*sides, strict=True)])


def _skips_the_future(trace: Trace, case: Case) -> str | None:
    block, read = case["block"], trace.traffic("key", "read").asked // (_DIM * case["key"].itemsize)
    lengths = case["offsets"].diff().tolist()
    needed = sum(min(first + block, length) for length in lengths for first in range(0, length, block))
    if read > needed:
        return f"The values are right, but you load {read} keys where the tiles can see {needed}."
    return one_launch(trace, case) or each_takes(trace, "out", block * _DIM)


def _many_sentences(device: str) -> tuple[Case, int]:
    case = _batch([8 + 37 * sequence % 56 for sequence in range(1024)], "contiguous", device)
    return case, 4 * case["out"].nbytes


EXERCISES = (
    Exercise(
        name="is-packed",
        kind="python",
        statement="""
            Write the exact check. Sequence `i` has `lengths[i]` tokens, the first at `offsets[i]`, and each
            next one `stride` places on. `is_packed(lengths, offsets, stride)` says whether *all* the tokens,
            taken in order, lie `stride` apart. A sequence may be empty, and its offset then means nothing.
        """,
        hints=[
            "Do not divide. Where would a sequence have had its next token, if it had one more?",
            "Keep that place as you go, and pass over empty sequences, the first one included.",
        ],
        solution=is_packed,
        explanation="""
            No division, so nothing is rounded away and no length can be a zero divisor. kernellab also finds
            the stride when every sequence is a single token, and ignores the stride of a dim of size 1.
        """,
        cases=_layouts,
        reference=_by_addresses,
    ),
    Exercise(
        name="attend-once",
        kind="pointers",
        statement="""
            Write the online softmax for one query. `attend_once(out, scores, values)` stores in `out[0]` the
            sum of `softmax(scores) * values`, and reads each score and each value **at most once**. Both are
            vectors with any stride. Scores may be as large as ±1,000, and −∞ hides a key. If no key is
            visible, the answer is 0.
        """,
        hints=[
            "Keep `peak`, `total` and `weighted`. When the peak rises, multiply both sums by one factor.",
            "While the peak is still −∞, a hidden key gives −∞ − (−∞), which is NaN. Pass over it.",
        ],
        solution=attend_once,
        explanation="A tile cannot pass over one key, so kernellab starts with a finite peak instead.",
        cases=_rows_of_scores,
        reference=_weighted_mean,
        tolerance=(1e-5, 1e-6),
        rule=_reads_once,
    ),
    Exercise(
        name="causal-attention",
        kind="triton",
        statement="""
            Make the lesson's kernel causal, and let it take any strides.
            `causal_attention(out, query, key, value, offsets, longest, block)` fills the contiguous `out`, in
            **one launch**. All four are float32 of shape (tokens, 16), and the three inputs have the same
            strides. Sequence `i` runs from token `offsets[i]` up to `offsets[i + 1]`, and may be empty.
            A token sees itself and the earlier tokens of its sequence, and scores are scaled by `16 ** -0.5`.
            A program takes `block` queries, and **loads no key that is later than all of them**.
        """,
        hints=[
            "Start from `attend_kernel`. Its mask on the scores becomes a comparison of key and query.",
            "The loop can end with the tile of keys that begins where the program's queries do.",
            'Pass `input_precision="ieee"` to `tl.dot`, or a GPU rounds its inputs to TF32.',
        ],
        solution=causal_attention,
        explanation="""
            Half the tiles of a long sequence are never loaded. Its last program now has the most to do, which
            is why kernellab starts that one first.
        """,
        cases=_batches,
        reference=_causal,
        tolerance=(1e-3, 1e-3),
        rule=_skips_the_future,
        timed=_many_sentences,
    ),
)
