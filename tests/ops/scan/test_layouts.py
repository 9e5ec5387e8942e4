"""Random layouts, dims and rules, against float64."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kernellab as kl
from kernellab.ops import OPERATIONS
from tests.ops.scan.cases import assert_right, check, numbers
from tests.strategies import placements
from tests.tensors import assert_same

pytestmark = pytest.mark.usefixtures("both_kernels")

KINDS = st.sampled_from(
    [
        ("cumsum", torch.float32),
        ("cumsum", torch.int64),
        ("cummax", torch.float32),
        ("cumprod", torch.float32),
    ]
)


@st.composite
def calls(draw):
    """A shape and a dim."""
    batch = draw(st.sampled_from([(), (), (3,), (1,), (2, 5), (2, 1, 3, 2)]))
    sides = [1, 2, 3, 8, 9, 16] + ([] if len(batch) > 1 else [33, 68])
    shape = (*batch, draw(st.sampled_from(sides)), draw(st.sampled_from(sides)))
    shape = tuple(draw(st.permutations(shape)))
    return shape, draw(st.integers(-len(shape), len(shape) - 1))


@settings(max_examples=25)
@given(calls(), KINDS, st.booleans(), st.data())
def test_any_input(device, call, kind, reverse, data):
    (shape, dim), (name, dtype) = call, kind
    place = data.draw(placements(shape))
    check(name, place.over(numbers(name, place.storage, dtype=dtype, device=device)), dim, reverse=reverse)


@settings(max_examples=25)
@given(calls(), st.booleans(), st.data())
def test_any_out(device, call, reverse, data):
    shape, dim = call
    origin, place = data.draw(placements(shape)), data.draw(placements(shape, may_expand=False))
    tensor = origin.over(numbers("cumsum", origin.storage, device=device))
    storage = numbers("cumprod", place.storage, device=device)
    wanted = storage.clone()
    out = kl.cumsum(tensor, dim, out=place.over(storage), reverse=reverse)
    assert_right("cumsum", out, tensor, dim, reverse=reverse)
    place.over(wanted).copy_(out)
    assert_same(storage, wanted)


def test_least_bytes():
    mask = torch.ones(1, 10, dtype=torch.bool).expand(3, 10)
    assert OPERATIONS["cumsum"].least_bytes(mask, 0) == 10 + 30 * 8
    assert OPERATIONS["cummax"].least_bytes(torch.ones(5), 0) == 5 * (4 + 4 + 8)
