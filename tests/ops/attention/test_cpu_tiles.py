"""The CPU's ways with few queries, few items, and keys that need no copy."""

import pytest
import torch

from kernellab.ops.attention.autograd import FORWARD
from kernellab.ops.attention.cpu.plan import FEW_QUERIES, QUERY_BLOCK, QUERY_TILE
from kernellab.ops.attention.problem import SDPA, Options
from tests.ops.attention.cases import check, dense, normal, sdpa
from tests.tensors import assert_same


@pytest.mark.parametrize("queries", range(1, FEW_QUERIES + 2))
def test_few_queries_take_dot_products(queries):
    """Summed in order, the 1 is lost between the large terms. Summed by halves of a vector, it stays."""
    key = torch.zeros(2, 16)
    key[0, [0, 1, 8]] = torch.tensor([2.0**24, 1, -(2.0**24)])
    weights = sdpa(torch.ones(queries, 16), key, torch.eye(2), scale=1.0)
    score = 1.0 if queries <= FEW_QUERIES else 0.0
    torch.testing.assert_close(weights, torch.tensor([score, 0]).softmax(0).expand(queries, 2))


@pytest.mark.parametrize("queries", [1, 2, 3, QUERY_TILE + 1, QUERY_TILE + 3])
@pytest.mark.parametrize(("keys", "dim"), [(1, 16), (16, 7), (97, 40), (211, 80), (112, 128)])
def test_few_queries(queries, keys, dim):
    tensors = dense("cpu", queries, keys, dim, heads=2)
    mask = normal(queries, keys)
    check(sdpa, *tensors, scale=-0.3)
    check(sdpa, *tensors, is_causal=True)
    check(sdpa, *tensors, mask)
    check(sdpa, *tensors, mask > 0)


def test_a_lone_query_with_huge_scores_has_the_same_weights_in_both_passes():
    query, key, value = dense("cpu", 1, 200, 64)
    value.requires_grad_()
    sdpa(query * 1e6, key, value).sum().backward()
    torch.testing.assert_close(value.grad.sum(-2), torch.ones(1, 1, 64))


@pytest.mark.parametrize("queries", [1, QUERY_TILE, 3 * QUERY_TILE])
def test_keys_give_the_same_bits_copied_or_not(queries):
    query, key, value = dense("cpu", queries, 130, 32)
    expected = sdpa(query, key, value)
    with_gaps = [torch.cat([tensor, tensor * torch.nan], -1)[..., :32] for tensor in (key, value)]
    transposed = [tensor.mT.contiguous().mT for tensor in (key, value)]
    assert_same(sdpa(query, *with_gaps), expected)
    assert_same(sdpa(query, *transposed), expected)


def test_few_heads_are_cut_finer_for_the_threads():
    tensors = dense("cpu", 209, 209, heads=16)
    one_head = [tensor[:, :1] for tensor in tensors]
    options = Options(SDPA, 0.0, True, None, False)
    blocks = [FORWARD.prepare(tuple(each), options).plan.work.block_queries for each in (tensors, one_head)]
    assert blocks == [QUERY_BLOCK, 2 * QUERY_TILE]
    assert_same(sdpa(*one_head, is_causal=True), sdpa(*tensors, is_causal=True)[:, :1])
