"""An operation that torch has several ways of computing."""

from dataclasses import replace

import pytest

from kernellab.ops import OPERATIONS
from kernellab.ops.attention.torch_ways import WAYS
from kernellab.workloads import Longest, Offsets, Sequences, TensorSpec, Workload
from tests.bench.operations import quick_run


def ragged(backward=False, **keywords):
    tokens = [
        TensorSpec((name, 2, 8), "float64", requires_grad=backward) for name in ("queries", "keys", "keys")
    ]
    bounds = Offsets("queries"), Offsets("keys"), Longest("queries"), Longest("keys")
    sequences = {"queries": Sequences([3, 2, 4]), "keys": Sequences([2, 5, 4])}
    return Workload("varlen_attention", [*tokens, *bounds], keywords, sequences=sequences, backward=backward)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("backward", [False, True])
def test_torch_is_credited_with_its_fastest_way(backward):
    (row,) = quick_run(ragged(backward, scale=0.5)).rows
    ways = {name: way for name, way in row.contenders.items() if name.startswith("torch: ")}
    assert row.passed
    assert [way.status for way in ways.values()] == ["ok", "skipped", "ok", "ok"]
    torch = row.contenders["torch"]
    assert torch.timing.us == min(way.timing.us for way in ways.values() if way.timing)
    assert ways[torch.reason].timing == torch.timing


def test_a_wrong_way_does_not_count(monkeypatch):
    ways = {"acausal": lambda *arguments, **keywords: WAYS["loop"](*arguments)}
    monkeypatch.setitem(
        OPERATIONS, "varlen_attention", replace(OPERATIONS["varlen_attention"], torch_ways=ways)
    )
    (row,) = quick_run(ragged(is_causal=True)).rows
    assert (row.contenders["torch: acausal"].status, row.contenders["torch"].status) == ("wrong", "failed")
    assert row.speedup() is None


def test_no_way_runs_unless_torch_takes_part():
    assert list(quick_run(ragged(), contenders=["kernellab"]).rows[0].contenders) == ["kernellab"]
