"""The CPU's ways with few queries, few items, and keys that need no copy."""

import ctypes
import itertools
import mmap
import os
import re

import pytest
import torch

import kernellab as kl
from kernellab.ops.attention.autograd import FORWARD
from kernellab.ops.attention.cpu.plan import FEW_QUERIES, QUERY_BLOCK, QUERY_TILE
from kernellab.ops.attention.problem import SDPA, Options
from tests.ops.attention.cases import check, dense, normal, packed, sdpa, varlen
from tests.stress.children import in_child
from tests.tensors import assert_same


@pytest.mark.parametrize("queries", range(1, FEW_QUERIES + 2))
def test_few_queries_take_dot_products(queries):
    """Summed in order, the 1 is lost between the large terms. Summed by halves of a vector, it stays."""
    key = torch.zeros(2, 16)
    key[0, [0, 1, 8]] = torch.tensor([2.0**24, 1, -(2.0**24)])
    weights = sdpa(torch.ones(queries, 16), key, torch.eye(2), scale=1.0)
    score = 1.0 if queries <= FEW_QUERIES else 0.0
    torch.testing.assert_close(weights, torch.tensor([score, 0]).softmax(0).expand(queries, 2))


@pytest.mark.parametrize("queries", [1, 2, 3, 5, FEW_QUERIES, QUERY_TILE + 1, QUERY_TILE + 7])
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


@pytest.mark.parametrize("dim", [7, 32, 40])
@pytest.mark.parametrize("queries", [1, 2, QUERY_TILE, 3 * QUERY_TILE])
def test_keys_give_the_same_bits_copied_or_not(queries, dim):
    query, key, value = dense("cpu", queries, 130, dim)
    expected = sdpa(query, key, value)
    with_gaps = [torch.cat([tensor, tensor * torch.nan], -1)[..., :dim] for tensor in (key, value)]
    transposed = [tensor.mT.contiguous().mT for tensor in (key, value)]
    assert_same(sdpa(query, *with_gaps), expected)
    assert_same(sdpa(query, *transposed), expected)


def keys_before_a_forbidden_page(keys, dim):
    memory = mmap.mmap(-1, -(-4 * keys * dim // mmap.PAGESIZE) * mmap.PAGESIZE + mmap.PAGESIZE)
    end = len(memory) - mmap.PAGESIZE
    tensor = torch.frombuffer(memory, dtype=torch.float32, count=keys * dim, offset=end - 4 * keys * dim)
    forbidden = ctypes.c_void_p(tensor.data_ptr() + 4 * keys * dim)
    assert ctypes.CDLL(None).mprotect(forbidden, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return tensor.view(1, 1, keys, dim).copy_(normal(keys, dim))


def attend_up_to_forbidden_pages():
    for queries, keys, dim in itertools.product((1, 5), (96, 97, 98, 193, 1600), (1, 3, 8, 40)):
        key = keys_before_a_forbidden_page(keys, dim)
        check(sdpa, normal(1, 1, queries, dim), key, key)
    return True


@pytest.mark.skipif(os.name == "nt", reason="needs mprotect")
def test_no_vector_reaches_past_the_last_key():
    assert in_child(attend_up_to_forbidden_pages)


def cut_into(*arguments, function=sdpa, **keywords):
    parts = re.search(r"cut into (\d+) parts", str(kl.explain(function, *arguments, **keywords)))
    return int(parts[1]) if parts else 1


@pytest.mark.parametrize("queries", [1, 3, QUERY_TILE])
@pytest.mark.parametrize(("keys", "dim", "dtype"), [(1537, 40, torch.float32), (4000, 64, torch.bfloat16)])
def test_a_long_cache_is_cut_into_parts(queries, keys, dim, dtype):
    tensors = dense("cpu", queries, keys, dim, dtype, heads=2, value_dim=24)
    assert cut_into(*tensors) > 1
    check(sdpa, *tensors)
    check(sdpa, *tensors, is_causal=True)
    # Whole parts are hidden, and from the last query all are.
    mask = (torch.arange(keys) > keys - 200) & (torch.arange(queries)[:, None] < max(queries - 1, 1))
    check(sdpa, *tensors, mask)


@pytest.mark.parametrize("window", [(-1, -1), (1000, 0), (5, 5)])
def test_parts_of_ragged_caches(window):
    arguments = packed("cpu", [1, 0, 2, 1], [2500, 40, 300, 0])
    assert cut_into(*arguments, function=varlen) > 1
    check(varlen, *arguments, window_size=window)


def test_parts_give_the_same_bits_on_any_number_of_threads():
    tensors, threads, results = dense("cpu", 2, 9000, 64), torch.get_num_threads(), []
    try:
        for count in (1, 2, 5, 5):
            torch.set_num_threads(count)
            results.append(sdpa(*tensors))
    finally:
        torch.set_num_threads(threads)
    for result in results[1:]:
        assert_same(result, results[0])


def test_parts_drop_the_weights_that_the_backward_pass_drops():
    query, key, value = dense("cpu", 1, 1600)
    output = sdpa(query, key, value.requires_grad_(), dropout_p=0.5)
    (weights,) = torch.autograd.grad(output[..., 0].sum(), value)
    torch.testing.assert_close(output, weights[..., :1].mT @ value)


@pytest.mark.parametrize(("heads", "shared", "keys"), [(4, 2, 50), (9, 3, 200), (8, 1, 1700), (40, 2, 100)])
def test_the_lone_queries_of_a_group_share_their_keys(heads, shared, keys):
    query = normal(2, 1, heads, 40).transpose(1, 2)
    tensors = query, normal(2, shared, keys, 40), normal(2, shared, keys, 24)
    check(sdpa, *tensors, enable_gqa=True)
    check(sdpa, *tensors, is_causal=True, enable_gqa=True)
    for mask in (normal(heads, 1, keys), normal(2, 1, 1, keys) > 0):
        check(sdpa, *tensors, mask, enable_gqa=True)


@pytest.mark.parametrize(("heads", "shared"), [(4, 2), (3, 1), (40, 2)])
@pytest.mark.parametrize("keys", [[1700, 40, 300, 0], [5, 0, 97, 1]])
def test_so_do_those_of_a_ragged_batch(heads, shared, keys):
    query, key, value, *lengths = packed("cpu", [1, 0, 1, 1], keys)
    query = normal(3, heads + 1, 40)[:, 1:]
    arguments = query, normal(len(key), shared, 40), normal(len(value), shared, 24), *lengths
    assert (cut_into(*arguments, function=varlen, enable_gqa=True) > 1) == (heads < 40 and keys[0] > 5)
    for keywords in ({}, {"is_causal": True}, {"window_size": (-1, 0)}, {"window_size": (100, 3)}):
        check(varlen, *arguments, enable_gqa=True, **keywords)


def test_few_heads_are_cut_finer_for_the_threads():
    tensors = dense("cpu", 209, 209, heads=16)
    one_head = [tensor[:, :1] for tensor in tensors]
    options = Options(SDPA, 0.0, True, None, False)
    blocks = [FORWARD.prepare(tuple(each), options).plan.work.block_queries for each in (tensors, one_head)]
    assert blocks == [QUERY_BLOCK, 2 * QUERY_TILE]
    assert_same(sdpa(*one_head, is_causal=True), sdpa(*tensors, is_causal=True)[:, :1])
