"""The calls that the lesson on attention times."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from kernellab.lab.sweeps.sweep import Functions, Grid, Sweep
from kernellab.ops.attention.problem import SDPA, VARLEN
from kernellab.studies import ladder, pr87241
from kernellab.workloads import Longest, Offsets, Sequences, TensorSpec, Workload

Tokens = tuple[int, int, str]
"""Heads, dim and dtype."""

_DIM = 64
_SMALL: Tokens = (2, 8, "float32")
"""So little arithmetic that on a CPU the work before the kernel shows."""
_USUAL: Tokens = (8, _DIM, "float16")
_COUNTS = (4, 16, 64, 256, 1024, 4096)
_SHORT = 16
_LONGESTS = (256, 512, 1024, 2048, 4096)


def projection_case(sequences: int, longest: int, lengths: str, tokens: Tokens = _SMALL) -> Workload:
    """Query, key and value cut from one packed projection. `lengths` is `equal` or `ragged`."""
    heads, dim, dtype = tokens
    width = heads * dim
    query = TensorSpec(
        (heads, "tokens", dim), dtype, strides=(dim, 3 * width, 1), storage="qkv", nested="strided"
    )
    shortest = longest if lengths == "equal" else 2
    return Workload(
        SDPA,
        [replace(query, offset=part * width) for part in range(3)],
        name=f"{sequences:,} {lengths} sequences of up to {longest:,}",
        sequences={"tokens": Sequences(count=sequences, uniform=(shortest, longest))},
        labels={"sequences": sequences, "longest": longest, "lengths": lengths},
    )


def jagged_case(sequences: int, dtype: str = "float16") -> Workload:
    """Short sequences, in three jagged tensors that know their longest length."""
    spec = TensorSpec((8, "tokens", _DIM), dtype, permute=(1, 0, 2), nested="jagged")
    return Workload(
        SDPA,
        [spec] * 3,
        name=f"{sequences:,} jagged sequences",
        sequences={"tokens": Sequences(count=sequences, uniform=(2, _SHORT))},
        labels={"sequences": sequences},
    )


def _counts(lengths: str, counts: Sequence[int], tokens: Tokens) -> list[Workload]:
    return [projection_case(count, _SHORT, lengths, tokens) for count in counts]


def _uneven(sequences: int, longests: Sequence[int], heads: int, dtype: str) -> list[Workload]:
    """One sequence grows at the others' expense. In the first row, all have its length."""
    tokens, offsets = TensorSpec(("tokens", heads, _DIM), dtype), Offsets("tokens")
    arguments = [*[tokens] * 3, offsets, offsets, *[Longest("tokens")] * 2]
    rows = []
    for longest in longests:
        each, longer = divmod(sequences * longests[0] - longest, sequences - 1)
        batch = Sequences([longest, *[each + 1] * longer, *[each] * (sequences - 1 - longer)])
        labels = {"tokens in the longest sequence": longest}
        rows.append(
            Workload(VARLEN, arguments, name=f"longest {longest}", sequences={"tokens": batch}, labels=labels)
        )
    return rows


def _study() -> Functions:
    return {"before": pr87241.before, "after": pr87241.after, "no checks": pr87241.unchecked}


def _ladder_rows() -> list[Workload]:
    """The first is the one that the lesson follows."""
    calls = {
        "causal": ((4, 16, 4096, 128), True),
        "not causal": ((1, 16, 8192, 128), False),
        "short": ((32, 16, 1024, 128), True),
        "narrow": ((4, 16, 4096, 64), False),
    }
    return [
        Workload(SDPA, [TensorSpec(shape, "float16")] * 3, {"is_causal": is_causal}, name=name)
        for name, (shape, is_causal) in calls.items()
    ]


def _rungs() -> Functions:
    return {name: rung.function for name, rung in (ladder.RUNGS | ladder.DETOURS).items()}


_GRID = Grid(
    projection_case,
    choices={"sequences": _COUNTS[:4], "longest": (4, 16, 64, 256), "lengths": ("equal", "ragged")},
    start={"sequences": 16, "longest": 16, "lengths": "ragged"},
    ordered=("sequences", "longest"),
)

CPU_SWEEPS = (
    Sweep("pr87241-equal-cpu", "cpu", partial(_counts, "equal", _COUNTS[:5], _SMALL), _study, seconds=0.4),
    Sweep("pr87241-ragged-cpu", "cpu", partial(_counts, "ragged", _COUNTS[:5], _SMALL), _study, seconds=0.4),
    Sweep("pr87241-grid", "cpu", _GRID, _study, seconds=0.2),
    Sweep("attention-uneven-cpu", "cpu", partial(_uneven, 16, (64, 128, 256, 512), 2, "float32"), seconds=1),
)
GPU_SWEEPS = (
    Sweep("pr87241-ragged-gpu", "cuda", partial(_counts, "ragged", _COUNTS, _USUAL), _study, seconds=0.2),
    Sweep("attention-jagged", "cuda", lambda: list(map(jagged_case, _COUNTS)), seconds=0.1),
    Sweep("attention-uneven-gpu", "cuda", partial(_uneven, 64, _LONGESTS, 16, "float16"), seconds=0.3),
)
LADDER = Sweep("attention-ladder", "cuda", _ladder_rows, _rungs, seconds=1.5)
