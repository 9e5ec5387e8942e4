"""Few queries over many keys on a GPU's kernels: `decode` and `merge`."""

import math

import pytest
import torch

import kernellab as kl
from kernellab.ops.attention.gpu.decoding import plan
from tests.ops.attention.cases import check, dense, normal, packed, sdpa, varlen
from tests.tensors import on_triton

HALF, BFLOAT = torch.float16, torch.bfloat16
GROUPED = {"enable_gqa": True}


@pytest.fixture
def short_parts(monkeypatch):
    monkeypatch.setattr(plan, "_LONGEST_UNCUT", 64)
    monkeypatch.setattr(plan, "_SHORTEST_PART", 1)


def said(function, *arguments, **keywords):
    return "; ".join(step.detail for step in kl.explain(function, *arguments, **keywords).launches)


# The inputs, the keywords, and what `explain` must say.
RAGGED = {
    "uncut": ({"lengths": [2, 1], "key_lengths": [50, 0], "dtype": HALF, "spare": 3}, {}, "decoding"),
    "uneven": (
        {"lengths": [1, 0, 3], "key_lengths": [270, 9, 2], "heads": 2, "shared": 1, "spare": 17},
        GROUPED,
        "2 heads share",
    ),
    "window": (
        {"lengths": [5, 3], "key_lengths": [300, 2], "dim": 72, "value_dim": 40, "dtype": BFLOAT},
        {"window_size": (130, 1)},
        "merged in a fixed order",
    ),
    "two tiles": (
        {"lengths": [23], "key_lengths": [190], "heads": 3, "shared": 1, "dtype": HALF},
        {**GROUPED, "window_size": (-1, 0)},
        "tiles of 64 queries",
    ),
    "unaligned": ({"lengths": [1], "key_lengths": [70], "dim": 7, "dtype": HALF}, {"scale": -0.5}, "2 parts"),
}


@on_triton
@pytest.mark.parametrize("name", RAGGED)
def test_ragged_batches_in_both_passes(backend, device, name, short_parts):
    sizes, keywords, detail = RAGGED[name]
    arguments = packed(device, **sizes)
    assert detail in said(varlen, *arguments, **keywords)
    check(varlen, *arguments, **keywords)


@on_triton
@pytest.mark.parametrize("dtype", [torch.bool, torch.float32], ids=str)
def test_a_mask_for_each_head_that_hides_whole_parts_and_a_whole_row(backend, device, dtype, short_parts):
    mask = normal(2, 2, 261, device=device)
    mask[0, 0, :140], mask[1, 1] = -math.inf, -math.inf
    arguments = (
        *dense(device, 2, 261, dtype=HALF, heads=2, shared=1),
        mask > -1 if dtype == torch.bool else mask,
    )
    assert "merged" in said(sdpa, *arguments, **GROUPED)
    assert not check(sdpa, *arguments, **GROUPED)[0, 1, 1].any()


@on_triton
def test_more_parts_than_are_merged_at_once_and_the_same_bits_with_no_plan(backend, device, short_parts):
    query, key, value = dense(device, 1, 34 * 16, 160)
    key[0, 0, -1] = query[0, 0, 0] / 2  # The greatest score comes last.
    assert "34 parts" in said(sdpa, query, key, value)
    unplanned = sdpa(query, key, value)
    assert torch.equal(unplanned, sdpa(query.requires_grad_(), key, value))
    torch.testing.assert_close(unplanned, (query @ key.mT / 160**0.5).softmax(-1) @ value)


@on_triton
def test_tiles_left_of_the_window_are_never_read(backend, device):
    query, key, value, *bounds = packed(device, [1], [600], dtype=HALF)
    key[:512], value[:512] = math.nan, math.nan
    assert "decoding" in said(varlen, query, key, value, *bounds, window_size=(50, 0))
    assert varlen(query, key, value, *bounds, window_size=(50, 0)).isfinite().all()


@pytest.mark.triton
@pytest.mark.parametrize("keywords", [{"is_causal": True}, {"dropout_p": 0.5}], ids=str)
def test_what_is_left_to_attend(keywords):
    with kl.backend("triton"):
        assert "decoding" not in said(sdpa, *dense("cpu", 1, 2000), **keywords)


@pytest.mark.gpu
@pytest.mark.parametrize("queries", [1, 21])
@pytest.mark.parametrize("dim", [40, 80, 128, 160, 256])
@pytest.mark.parametrize("dtype", [BFLOAT, torch.float32], ids=str)
def test_every_tile_over_a_long_cache(dtype, dim, queries):
    tensors = dense("cuda", queries, 20_011, dim, dtype, heads=8, shared=2)
    assert "merged" in said(sdpa, *tensors, **GROUPED)
    with torch.no_grad():
        again = [sdpa(*tensors, **GROUPED) for _ in range(3)]
    output = check(sdpa, *tensors, **GROUPED)
    assert all(torch.equal(output, other) for other in again)


@pytest.mark.gpu
def test_a_call_that_starts_early_waits_for_its_query():
    """Each call's query is the last one's result, and the card is kept waiting until all are queued."""
    first, key, value = dense("cuda", 1, 20_011, 128, BFLOAT, heads=8, shared=2)

    def chain(between):
        query = first
        for _ in range(20):
            query = sdpa(query, key, value, scale=30.0, **GROUPED)
            between()
        return query

    expected = chain(torch.cuda.synchronize)
    torch.cuda._sleep(20_000_000)
    assert torch.equal(chain(lambda: None), expected)


@pytest.mark.gpu
def test_a_graph_follows_a_cache_that_grows_in_place():
    query, key, value, queries, keys, *longest = packed("cuda", [1, 1], [9000, 7000], heads=4, dtype=HALF)

    def call():
        return varlen(query, key, value, queries, keys, *longest)

    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = call()
    for edges in ([0, 1, 2], [0, 300, 5000], [0, 9000, 16000]):
        keys.copy_(torch.tensor(edges))
        graph.replay()
        assert torch.equal(output, check(varlen, query, key, value, queries, keys, *longest))
