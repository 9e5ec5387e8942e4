"""Jagged and strided nested tensors, and the test of whether their storage has a packed view."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kernellab as kl
from kernellab.ops.attention.storage import packed_view
from tests.ops.attention.cases import QUIET_ON_NESTED, check, jagged, normal, offsets_of, sdpa

pytestmark = QUIET_ON_NESTED

LENGTHS = [3, 1, 5]


@st.composite
def components(draw):
    """Mostly a packed view, with a few of its numbers changed."""
    lengths = draw(st.lists(st.integers(0, 3), min_size=1, max_size=4))
    heads, dim = draw(st.integers(0, 12)) % 3 or 1, draw(st.sampled_from([1, 2, 2, 0]))
    stride = [draw(st.integers(0, 6)) for _ in range(3)]
    strides = np.array([stride] * len(lengths))
    offsets = draw(st.integers(0, 9)) + np.cumsum([0, *lengths[:-1]]) * stride[0]
    for _ in range(draw(st.integers(0, 3))):
        numbers = draw(st.sampled_from([strides.reshape(-1), offsets]))
        numbers[draw(st.integers(0, len(numbers) - 1))] = draw(st.integers(0, 12))
    return np.array([(length, heads, dim) for length in lengths]), strides, offsets


def addresses(shape, strides, offset):
    return [offset + np.dot(index, strides) for index in itertools.product(*map(range, shape))]


@settings(max_examples=600)
@given(components())
def test_the_storage_test_agrees_with_brute_force(layout):
    truth = [address for component in zip(*layout, strict=True) for address in addresses(*component)]
    shape = (layout[0][:, 0].sum(), *layout[0][0, 1:])
    view = packed_view(*layout)
    if view is not None:
        assert (view.shape, addresses(*view)) == (shape, truth)
        assert min(view.strides) >= 0
        return
    # The only view that could fit takes its strides from the first step along each dim.
    grid = np.reshape(truth, shape)
    steps = [np.diff(grid, axis=dim).flat[0] if size > 1 else 0 for dim, size in enumerate(shape)]
    assert min(steps) < 0 or addresses(shape, steps, truth[0]) != truth


def as_jagged(tokens):
    return torch.nested.nested_tensor_from_jagged(
        tokens, offsets_of(LENGTHS, tokens.device, dtype=torch.int64)
    )


def as_strided_nested(tokens):
    return torch.nested.as_nested_tensor(list(tokens.split(LENGTHS)))


@pytest.mark.parametrize("nest", [as_jagged, as_strided_nested])
def test_one_packed_projection_is_used_in_place(device, nest):
    def cut(projection, *_):
        if nest is as_jagged:
            return [
                nest(part.unflatten(-1, (-1, 8))).transpose(1, 2) for part in projection.split([16, 8, 8], -1)
            ]
        parts = nest(projection).split_with_sizes([16, 8, 8], -1)
        return [part.view(len(LENGTHS), -1, part.size(-1) // 8, 8).transpose(1, 2) for part in parts]

    projection = normal(sum(LENGTHS), 32, device=device)
    keywords = {"is_causal": True, "enable_gqa": True}
    explanation = kl.explain(sdpa, *cut(projection), **keywords)
    assert (explanation.path, explanation.copied) == ("fused", ())
    assert "nothing is copied" in str(explanation)
    output = check(sdpa, projection, projection, projection, nest=cut, **keywords)
    assert output.layout == nest(projection).layout
    assert output.transpose(1, 2).is_contiguous()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_storage_without_a_packed_view_is_copied(device, dtype):
    def nest(query, key, value):
        heads_first = [part.transpose(0, 1).contiguous() for part in key.split(LENGTHS)]
        query, value = (as_strided_nested(tokens).transpose(1, 2) for tokens in (query, value))
        return query, torch.nested.as_nested_tensor(heads_first), value

    tokens = [normal(sum(LENGTHS), 2, 8, dtype=dtype, device=device) for _ in range(3)]
    assert "key" in kl.explain(sdpa, *nest(*tokens)).copied
    check(sdpa, *tokens, nest=nest)


@pytest.mark.parametrize("nest", [as_jagged, as_strided_nested])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=str)
def test_without_a_dim_for_heads(device, nest, dtype):
    tokens = [normal(sum(LENGTHS), 8, dtype=dtype, device=device) for _ in range(3)]
    assert check(sdpa, *tokens, nest=lambda *leaves: map(nest, leaves)).dim() == 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_each_jagged_tensor_may_have_its_own_gaps_and_order(device, dtype):
    bounds = [([4, 0, 9], [3, 2]), ([1, 5, 9], [4, 1]), ([0, 4, 5], None)]

    def nest(*leaves):
        return [
            jagged(tokens, *(each and torch.tensor(each, device=device) for each in pair))
            for tokens, pair in zip(leaves, bounds, strict=True)
        ]

    check(sdpa, *(normal(count, 1, 8, dtype=dtype, device=device) for count in (9, 9, 5)), nest=nest)


def test_a_jagged_result_fits_its_query_with_or_without_gradients(device):
    offsets = offsets_of(LENGTHS, device, dtype=torch.int64)
    tokens = normal(sum(LENGTHS), 1, 8, device=device)
    outputs = []
    for tracked in (False, True):
        query = jagged(tokens.requires_grad_(tracked), offsets, max_seqlen=5)
        outputs.append(sdpa(query, query, query))
        assert (outputs[-1] + query).shape == query.shape
        assert (outputs[-1].requires_grad, outputs[-1]._maybe_max_seqlen) == (tracked, 5)
    assert torch.equal(*(output.values() for output in outputs))


@pytest.mark.parametrize("query_heads", [1, 2])
def test_strided_batches_of_one_size_keep_their_own_lengths(device, query_heads):
    tokens = [normal(9, heads, dim, device=device) for heads, dim in ((query_heads, 8), (2, 8), (2, 4))]
    for queries, keys in [(LENGTHS, LENGTHS), ([5, 1, 3], LENGTHS), (LENGTHS, [1, 1, 7]), (LENGTHS, LENGTHS)]:
        parts = [each.split(lengths) for each, lengths in zip(tokens, (queries, keys, keys), strict=True)]
        output = sdpa(*(torch.nested.as_nested_tensor(list(each)).transpose(1, 2) for each in parts))
        for ours, *sequence in zip(output.unbind(), *parts, strict=True):
            heads_first = [each.transpose(0, 1).double() for each in sequence]
            exact = torch.nn.functional.scaled_dot_product_attention(*heads_first)
            torch.testing.assert_close(ours.double(), exact, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("tracked", [False, True])
def test_a_contiguous_strided_query_gives_a_contiguous_result(device, tracked):
    parts = [normal(2, length, 8, device=device).requires_grad_(tracked) for length in (3, 5)]
    query = torch.nested.as_nested_tensor(parts)
    padded = sdpa(query, query, query).to_padded_tensor(0)
    expected = torch.nn.functional.scaled_dot_product_attention(*[parts[1]] * 3)
    torch.testing.assert_close(padded[1], expected)
    if tracked:
        torch.testing.assert_close(
            *(torch.autograd.grad(each.sum(), parts[1]) for each in (padded[1], expected))
        )


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("key_lengths", [LENGTHS, [7, 2, 1]], ids=str)
@pytest.mark.parametrize("storage", ["contiguous", "tokens first", "projected"])
def test_the_usual_storages_are_read_in_place_without_gradients(device, storage, key_lengths, dtype):
    def nest(lengths):
        parts = [normal(length, 3, 24, dtype=dtype, device=device) for length in lengths]
        batch = torch.nested.as_nested_tensor(parts)
        batch = (batch.chunk(3, -1)[1] if storage == "projected" else batch).transpose(1, 2)
        return batch.contiguous() if storage == "contiguous" else batch

    inputs = nest(LENGTHS), nest(key_lengths), nest(key_lengths)
    assert bool(kl.explain(sdpa, *inputs).copied) == (dtype == torch.float64)  # The unfused path pads.
    output = sdpa(*inputs, is_causal=True)
    assert output.is_contiguous() == (storage == "contiguous")
    for ours, *sequence in zip(*(each.unbind() for each in (output, *inputs)), strict=True):
        exact = torch.nn.functional.scaled_dot_product_attention(
            *(one.double() for one in sequence), is_causal=True
        )
        torch.testing.assert_close(ours.double(), exact, atol=5e-3, rtol=5e-3)
