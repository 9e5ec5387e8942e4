"""Random layouts, dtypes and diagonals, against the definition."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernellab.ops import OPERATIONS
from kernellab.ops.triangular.reference import triangle_reference
from tests.ops.triangular.cases import COPYING, check_copy, check_in_place
from tests.strategies import placements
from tests.tensors import assert_same, values

DTYPES = st.sampled_from([torch.uint8, torch.bfloat16, torch.float32, torch.int64, torch.complex128])


@st.composite
def calls(draw):
    """A shape, a dtype, which triangle, and a diagonal."""
    batch = draw(st.sampled_from([(), (), (3,), (1,), (16,), (2, 17), (2, 1, 3, 2)]))
    sides = [1, 2, 3, 8, 16, 17] + ([] if sum(batch) > 3 else [48, 67, 176])
    rows, columns = draw(st.sampled_from(sides)), draw(st.sampled_from(sides))
    diagonal = draw(st.one_of(st.integers(-2, 2), st.integers(-rows - 1, columns + 1)))
    return (*batch, rows, columns), draw(DTYPES), draw(st.booleans()), diagonal


@settings(max_examples=150)
@given(calls(), st.data())
def test_any_input(device, call, data):
    shape, dtype, upper, diagonal = call
    place = data.draw(placements(shape))
    storage = values(place.storage, dtype=dtype, device=device)
    check_copy(upper, place.over(storage), diagonal)
    assert_same(storage, values(place.storage, dtype=dtype, device=device))


@settings(max_examples=150)
@given(calls(), st.data())
def test_any_out(device, call, data):
    shape, dtype, upper, diagonal = call
    origin, place = data.draw(placements(shape)), data.draw(placements(shape, may_expand=False))
    tensor = origin.over(values(1, origin.storage, dtype=dtype, device=device)[0])
    storage = values(place.storage, dtype=dtype, device=device)
    wanted = storage.clone()
    place.over(wanted).copy_(triangle_reference(upper, tensor, diagonal))
    COPYING[upper](tensor, diagonal, out=place.over(storage))
    assert_same(storage, wanted)


@settings(max_examples=150)
@given(calls(), st.data())
def test_any_in_place(device, call, data):
    shape, dtype, upper, diagonal = call
    place = data.draw(placements(shape, may_expand=False))
    check_in_place(upper, values(place.storage, dtype=dtype, device=device), place, diagonal)


@given(calls())
def test_least_bytes_count_the_triangle(call):
    shape, dtype, upper, diagonal = call
    name, ones = "triu" if upper else "tril", torch.ones(shape, dtype=dtype)
    kept = int(getattr(torch, name)(ones, diagonal).count_nonzero())
    assert OPERATIONS[name].least_bytes(ones, diagonal) == (ones.numel() + kept) * dtype.itemsize
    assert OPERATIONS[name + "_"].least_bytes(ones, diagonal) == (ones.numel() - kept) * dtype.itemsize
