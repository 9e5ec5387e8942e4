"""Attention in TFLOP/s, beside torch's back ends and FlexAttention."""

from dataclasses import replace

import pytest
import torch

from kernellab import bench
from kernellab.maintenance.tables import Stored
from kernellab.ops.attention import reference
from kernellab.workloads import Longest, Offsets, Sequences, TensorSpec, Workload, load
from tests.bench.operations import JOIN, quick_run
from tests.bench.results import results, row, timed


def dense(dtype="float32", backward=False, group="dense", **keywords):
    tensors = [TensorSpec((2, heads, 150, 16), dtype, requires_grad=backward) for heads in (4, 2, 2)]
    keywords |= {"enable_gqa": True}
    return Workload("scaled_dot_product_attention", tensors, keywords, group=group, backward=backward)


def ragged(dtype="float32", **keywords):
    tokens = [TensorSpec((name, 2, 16), dtype) for name in ("queries", "keys", "keys")]
    bounds = Offsets("queries"), Offsets("keys"), Longest("queries"), Longest("keys")
    sequences = {"queries": Sequences([130, 2, 9]), "keys": Sequences([140, 5, 4])}
    return Workload("varlen_attention", [*tokens, *bounds], keywords, group="dense", sequences=sequences)


def test_back_ends_race_by_themselves_only_in_their_groups_and_torch_stays_the_default(tmp_path):
    found = quick_run([dense(backward=True, is_causal=True), dense(group="other")])
    own, other = found.rows
    assert {name: one.status for name, one in own.contenders.items()} == {
        **dict.fromkeys(("kernellab", "torch", "flash"), "ok"),
        **dict.fromkeys(("cudnn", "efficient"), "skipped"),
    }
    assert list(other.contenders) == ["kernellab", "torch"] and not own.contenders["torch"].reason
    assert (own.flops, other.flops) == (14 * 8 * 16 * (150 * 151 // 2), 4 * 8 * 16 * 150**2)
    assert found.to_frame().tflops[0] == pytest.approx(
        own.flops / own.contenders["kernellab"].timing.us / 1e6
    )
    assert "TFLOP/s" in repr(found) and "dense, both passes" in repr(found)
    found.save(tmp_path / "dense.json")
    assert bench.Results.load(tmp_path / "dense.json") == found


def test_the_peers_sit_other_operations_out_and_leave_their_names_to_extras():
    (one,) = quick_run(JOIN, contenders=["cudnn", "flex"], extra={"flash": torch.cat}).rows
    assert [each.status for each in one.contenders.values()] == ["skipped", "skipped", "ok"]
    assert one.tflops("flash") is None


@pytest.mark.parametrize("window", [(-1, -1), (3, 0), (-1, 2), (0, -1), (2**70, 40)], ids=str)
@pytest.mark.parametrize("is_causal", [False, True])
def test_only_the_keys_that_a_query_sees_count(is_causal, window):
    for queries, keys in ((9, 9), (2, 11), (11, 2), (3, 0)):
        query, key = torch.zeros(queries, 1), torch.zeros(keys, 1)
        seen = (
            reference.attention_weights(query, key, reference.window_mask(query, key, window), is_causal) > 0
        )
        begin, stop = reference.visible_keys(queries, keys, is_causal, window)
        assert torch.equal(
            seen, (begin[:, None] <= torch.arange(keys)) & (torch.arange(keys) < stop[:, None])
        )
        assert torch.equal(stop - begin, seen.sum(1))


@pytest.mark.parametrize(
    "place", [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
)
@pytest.mark.filterwarnings("ignore")
def test_flex_attention_gets_the_same_problem(place):
    calls = [dense("bfloat16", is_causal=True), ragged("bfloat16", window_size=(20, 3), scale=0.5)]
    for one in quick_run(calls, place, contenders=["flex"]).rows:
        assert one.contenders["flex"].status == "ok", one.contenders


def test_the_reference_gives_the_same_a_head_at_a_time(monkeypatch):
    leaves = [torch.randn(2, heads, 5, 4, dtype=torch.float64, requires_grad=True) for heads in (4, 2, 2)]
    found = []
    for most in (10**6, 0):
        monkeypatch.setattr(reference, "_MOST_SCORES_AT_ONCE", most)
        output = reference.sdpa_reference(*leaves, torch.eye(5), is_causal=True, enable_gqa=True)
        found.append((output, *torch.autograd.grad(output.square().sum(), leaves)))
    torch.testing.assert_close(*found)


def test_tables_give_rates_and_bars_and_a_wrong_row_misses_them():
    def one(name, ours, backward=False):
        workload = replace(dense(backward=backward), name=name)
        return replace(row(name, ours), workload=workload, flops=50 * 10**9)

    rows = one("a", 50), one("b|c", 125), one("d", 100, True), one("e", timed(1, status="wrong"), True)
    tables = Stored({"dense-h100": results(*rows)}, {}).tables()
    assert tables["dense-h100"]().splitlines()[2:] == [
        "| a | 1,000 | 500 | 2.00× |",
        r"| b\|c | 400 | 500 | 0.80× |",
        "| d | 500 | 500 | 1.00× |",
        "| e | wrong | 500 | – |",
    ]
    assert tables["dense-bars"]().splitlines()[2:] == [
        r"| H100 | dense, forward | 2 of 2 | 1.26× | 1.00× (met) | 0.80× | 0.85× (missed) | b\|c |",
        "| H100 | dense, both passes | 1 of 2 | 1.00× | 0.90× (missed) | 1.00× | – | d |",
    ]


def test_the_dense_group_covers_the_head_dims_of_real_models():
    dims = {one.args[0].shape[-1] for one in load() if one.group == "dense"}
    assert dims == {40, 64, 72, 80, 96, 128, 160, 256}
