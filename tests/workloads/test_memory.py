"""The estimate against the peak that torch's allocator reports while a row is built, checked and timed."""

from itertools import accumulate

import pytest
import torch

from kernellab.workloads import Longest, Offsets, Sequences, TensorSpec, Workload, estimate_bytes
from tests.bench.operations import quick_run

SHAPE = (64, 1024)
SCANS = ("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp")


def call(op, *specs, backward=False, **keywords):
    first = specs[0][0] if op == "cat" else specs[0]
    name = f"{op}-{first.dtype}-{keywords}{'-backward' * backward}"
    return Workload(op, specs, keywords, backward=backward, name=name)


def attention(dtype, backward, keys):
    query, key = (TensorSpec((2, 4, length, 32), dtype, requires_grad=backward) for length in (128, keys))
    return call("scaled_dot_product_attention", query, key, key, backward=backward, is_causal=True)


TOKENS = [*[TensorSpec(("t", 4, 32), "float16")] * 3, *[Offsets("t")] * 2, *[Longest("t")] * 2]
USUAL = [
    *(call("cumsum", TensorSpec(SHAPE, dtype), dim=1) for dtype in ("bool", "bfloat16", "complex64")),
    call("cummax", TensorSpec(SHAPE, "uint8"), dim=0, reverse=True),
    call("cumprod", TensorSpec(SHAPE, "float16", requires_grad=True), dim=1, backward=True),
    call("cat", [TensorSpec(SHAPE, "uint8"), TensorSpec((1, 1024), "float64")]),
    call("triu", TensorSpec(SHAPE, "bool", permute=(1, 0))),
    attention("float32", False, 256),
]
FURTHER = [
    *(
        call(op, TensorSpec(SHAPE, dtype, requires_grad=backward), dim=1, reverse=reverse, backward=backward)
        for op in SCANS
        for dtype in ("bfloat16", "float64")
        for reverse in (False, True)
        for backward in (False, True)
    ),
    call("cumsum", TensorSpec(SHAPE, "uint8"), dim=1, dtype=torch.float64),
    call("tril", TensorSpec((65536, 1), "bool")),
    call("cat", [TensorSpec(SHAPE, requires_grad=True, count=2)], backward=True),
    *(attention("bfloat16", backward, keys) for backward in (False, True) for keys in (1, 512)),
    Workload("varlen_attention", TOKENS, sequences={"t": Sequences([64] * 32)}),
    Workload("varlen_attention", TOKENS, sequences={"t": Sequences([256, *[2] * 64])}, name="long-tail"),
]


@pytest.mark.parametrize(
    "workload",
    [*USUAL, *(pytest.param(each, marks=pytest.mark.slow) for each in FURTHER)],
    ids=lambda workload: workload.name,
)
def test_the_estimate_is_not_below_the_peak(workload, monkeypatch):
    # In proportion, these small tensors are then compared as large ones are.
    for module in ("workloads.memory", "bench.comparison"):
        monkeypatch.setattr(f"kernellab.{module}.COMPARED_AT_ONCE", 2**12)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as run:
        (row,) = quick_run(workload, seconds=1e-6).rows
    assert row.contenders["kernellab"].timing
    events = [event for event in run.profiler.kineto_results.events() if event.name() == "[memory]"]
    peak = max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))
    assert peak / 1.2 <= estimate_bytes(workload) <= 8 * peak
