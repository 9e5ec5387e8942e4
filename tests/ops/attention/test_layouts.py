"""Drawn shapes, strides and lengths against float64, gradients included."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kernellab as kl
from tests.ops.attention.cases import DTYPES, check, dense, normal, offsets_of, sdpa, varlen
from tests.strategies import placements

EXAMPLES = {"cpu": 60, "interpreter": 6, "cuda": 25}


def draw_tensor(data, shape, dtype, device):
    place = data.draw(placements(shape))
    return place.over(normal(place.storage, dtype=dtype, device=device))


def draw_sizes(data, small):
    """The dtype, both head dims, the heads of query, the heads of key and value, and the options."""
    dims = st.sampled_from([8, 16, 3, 40] if small else [8, 16, 64, 1, 3, 40, 72, 129, 256, 260])
    shared, group = data.draw(st.integers(1, 1 if small else 3)), data.draw(st.integers(1, 2))
    keywords = {
        "is_causal": data.draw(st.booleans()),
        "scale": data.draw(st.sampled_from([None, None, 0.2, -0.1])),
        "enable_gqa": group > 1,
    }
    dtype = data.draw(st.sampled_from(DTYPES if small else [*DTYPES, torch.float64]))
    return dtype, data.draw(dims), data.draw(dims), shared * group, shared, keywords


def draw_length(data, small):
    return data.draw(st.sampled_from([5, 0, 1, 17, 33] if small else [5, 0, 1, 16, 17, 33, 64, 97, 130, 270]))


def test_dense(backend, device):
    small = backend == "interpreter"

    @settings(max_examples=EXAMPLES[backend])
    @given(st.data())
    def run(data):
        dtype, dim, value_dim, heads, shared, keywords = draw_sizes(data, small)
        queries, keys = draw_length(data, small), draw_length(data, small)
        batch = data.draw(st.lists(st.integers(1, 2), max_size=1 if small else 3))

        def broadcast(sizes):
            return [data.draw(st.sampled_from([size, size, 1])) for size in sizes]

        query = draw_tensor(data, (*batch, heads, queries, dim), dtype, device)
        key = draw_tensor(data, (*broadcast([*batch, shared]), keys, dim), dtype, device)
        value = draw_tensor(data, (*broadcast([*batch, shared]), keys, value_dim), dtype, device)
        mask = None
        if kind := data.draw(st.sampled_from([None, None, torch.bool, dtype, torch.float32])):
            shape = broadcast([*batch, heads, queries, keys])[data.draw(st.integers(0, len(batch) + 2)) :]
            place = data.draw(placements(shape))
            flat = normal(place.storage, device=device)
            mask = place.over(flat > -0.5 if kind == torch.bool else flat.to(kind))
        check(sdpa, query, key, value, mask, **keywords)

    run()


def test_packed(backend, device):
    small = backend == "interpreter"

    @settings(max_examples=EXAMPLES[backend])
    @given(st.data())
    def run(data):
        dtype, dim, value_dim, heads, shared, keywords = draw_sizes(data, small)
        count, spare = data.draw(st.integers(1, 2 if small else 6)), data.draw(st.sampled_from([0, 0, 3]))
        lengths = [[draw_length(data, small) for _ in range(count)] for _ in range(2)]
        kind, step = data.draw(st.sampled_from([torch.int32, torch.int64])), data.draw(st.integers(1, 2))
        offsets = [offsets_of(each, device, spare, kind).repeat_interleave(step)[::step] for each in lengths]
        queries, keys = (sum(each) + 2 * spare for each in lengths)
        shapes = (queries, heads, dim), (keys, shared, dim), (keys, shared, value_dim)
        tensors = [draw_tensor(data, shape, dtype, device) for shape in shapes]
        slack = data.draw(st.sampled_from([0, 0, 1000]))
        check(varlen, *tensors, *offsets, *(max(each) + slack for each in lengths), **keywords)

    run()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (2, 0, 1, 3), (0, 3, 2, 1)], ids=str)
def test_the_output_is_laid_out_like_the_query(order, dtype):
    query = torch.empty_permuted((2, 3, 5, 8), order, dtype=dtype).copy_(normal(2, 3, 5, 8))
    assert check(sdpa, query, query.contiguous(), query.contiguous()).stride() == query.stride()


def test_batch_dims_that_do_not_merge_are_looped_over_and_drop_apart(device):
    query, key = normal(2, 2, 1, 3, 8, device=device), normal(2, 1, 1, 24, 8, device=device)
    assert len(kl.explain(sdpa, query, key, key).launches) == 2
    check(sdpa, query, key, key)
    masks = []
    for keys in (key, key.expand(2, 2, 1, 24, 8).contiguous()):
        torch.manual_seed(0)
        masks.append(sdpa(query, keys, torch.eye(24, device=device), dropout_p=0.5) != 0)
    assert torch.equal(*masks)
    assert len(masks[0].view(4, -1).unique(dim=0)) == 4


def test_negative_views(device):
    query, key, value = dense(device, 3, 5)
    negated = torch._neg_view(value)
    assert kl.explain(sdpa, query, key, negated).copied == ("value",)
    torch.testing.assert_close(check(sdpa, query, key, negated), -sdpa(query, key, value))


def test_few_elements_at_offsets_past_two_to_the_31(device):
    far = torch.empty(2**31 + 16, dtype=torch.float16, device=device)
    tokens = far.as_strided((3, 1, 8), (2**30, 8, 1)).copy_(normal(3, 1, 8))
    offsets = offsets_of([1, 2], device)
    check(varlen, tokens, tokens, tokens, offsets, offsets, 2, 2)
    heads = far.as_strided((3, 2, 8), (2**30, 8, 1)).copy_(normal(3, 2, 8))
    check(sdpa, heads, heads, heads)
