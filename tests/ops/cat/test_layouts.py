"""Random layouts, dtypes and views, against the definition."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kernellab as kl
from kernellab.ops.cat.reference import cat_reference
from tests.strategies import placements
from tests.tensors import assert_same, bits, values

# Each pair of dtypes compiles a kernel, so mixtures come from a few families.
FAMILIES = [
    [torch.uint8],
    [torch.bfloat16],
    [torch.float32],
    [torch.int64],
    [torch.complex128],
    [torch.float16, torch.float32],
    [torch.float32, torch.complex64],
]


@st.composite
def calls(draw):
    rank = draw(st.integers(1, 6))
    sizes = st.sampled_from([1, 2, 3] if rank > 3 else [1, 2, 3, 8, 17] if rank == 3 else [1, 3, 16, 33, 104])
    shape = draw(st.lists(sizes, min_size=rank, max_size=rank))
    dim = draw(st.integers(-rank, rank - 1))
    family = draw(st.sampled_from(FAMILIES))
    inputs = []
    for _ in range(draw(st.sampled_from([1, 2, 3, 4, 10]))):
        shape[dim] = draw(st.one_of(sizes, st.just(0)) if draw(st.booleans()) else sizes)
        dtype = draw(st.sampled_from(family))
        inputs.append((draw(placements(shape)), dtype, dtype == torch.complex64 and draw(st.booleans())))
    shape[dim] = sum(placement.shape[dim] for placement, _, _ in inputs)
    return inputs, dim, draw(placements(shape, may_expand=False))


def build(inputs, device):
    tensors = [place.over(values(place.storage, dtype=dtype, device=device)) for place, dtype, _ in inputs]
    return [
        tensor.conj() if conjugated else tensor
        for tensor, (*_, conjugated) in zip(tensors, inputs, strict=True)
    ]


@settings(max_examples=120)
@given(calls())
def test_any_layouts(device, call):
    inputs, dim, _ = call
    tensors = build(inputs, device)
    result = kl.cat(tensors, dim)
    assert_same(result, cat_reference(build(inputs, device), dim))
    for tensor, untouched in zip(tensors, build(inputs, device), strict=True):
        assert_same(tensor, untouched)
    if result.numel() and not any(tensor.is_conj() for tensor in tensors):
        assert result.stride() == torch.cat(tensors, dim).stride()


@settings(max_examples=80)
@given(calls())
def test_any_out(device, call):
    inputs, dim, place = call
    tensors = build(inputs, device)
    expected = cat_reference(tensors, dim)
    storage = values(place.storage, dtype=expected.dtype, device=device)
    wanted = storage.clone()
    place.over(wanted).copy_(expected)
    kl.cat(tensors, dim, out=place.over(storage))
    assert torch.equal(bits(storage), bits(wanted))


@pytest.mark.slow_interpreted
@settings(max_examples=40)
@given(
    st.lists(st.integers(0, 40), min_size=9, max_size=30), st.integers(0, 2), st.sampled_from(FAMILIES[:5])
)
def test_ragged_batches(device, lengths, dim, family):
    shapes = [[length if at == dim else 3 + at for at in range(3)] for length in lengths]
    tensors = [values(*shape, dtype=family[0], device=device) for shape in shapes]
    assert_same(kl.cat(tensors, dim), cat_reference(tensors, dim))
