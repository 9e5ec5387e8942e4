"""`cumsum` with `exclusive=` and `resets=`."""

import math

import pytest
import torch

import kernellab as kl
from tests.ops.scan.cases import CASES, PLACES, check, numbers


def sometimes(shape, device, share=0.01):
    return (torch.rand(shape, generator=torch.Generator().manual_seed(0)) < share).to(device)


@pytest.mark.parametrize(
    ("keywords", "without", "with_resets"),
    [
        ({}, [1, 3, 7, 15], [1, 3, 4, 12]),
        ({"exclusive": True}, [0, 1, 3, 7], [0, 1, 0, 4]),
        ({"reverse": True}, [15, 14, 12, 8], [7, 6, 4, 8]),
        ({"reverse": True, "exclusive": True}, [14, 12, 8, 0], [6, 4, 0, 0]),
    ],
    ids=str,
)
def test_small_examples(device, keywords, without, with_resets):
    terms = torch.tensor([1.0, 2, 4, 8], device=device)
    assert kl.cumsum(terms, 0, **keywords).tolist() == without
    assert kl.cumsum(terms, 0, resets=terms == 4, **keywords).tolist() == with_resets


def test_position_ids_of_packed_sequences(device):
    starts = torch.tensor([1, 0, 0, 1, 1, 0], dtype=torch.bool, device=device)
    assert kl.cumsum(torch.ones_like(starts), 0, exclusive=True, resets=starts).tolist() == [0, 1, 2, 0, 0, 1]


@pytest.mark.parametrize("case", CASES)
def test_every_path(device, tuned, case):
    reverse, exclusive, case = len(case) % 2 == 0, len(case) % 3 == 0, CASES[case]
    terms = case.input("cumsum", torch.float32, device)
    resets = sometimes(terms.shape, device, 3 / terms.shape[case.dim] if case.chained else 0.1)
    check("cumsum", terms, case.dim, resets=resets, reverse=reverse, exclusive=exclusive)


@PLACES
@pytest.mark.parametrize("case", CASES)
def test_exclusive_sums_and_broadcast_resets(place, both_kernels, case):
    terms, dim = CASES[case].input("cumsum", torch.float32, place), CASES[case].dim
    check("cumsum", terms, dim, exclusive=True)
    for axis in range(terms.dim()):
        check("cumsum", terms, dim, resets=sometimes(terms.shape, place, 0.1).narrow(axis, 0, 1))


@pytest.mark.parametrize("special", [math.nan, math.inf])
def test_nothing_crosses_a_reset_in_either_pass(device, both_kernels, special):
    terms, resets = torch.ones(3, 100, device=device), torch.arange(100, device=device) == 50
    terms[:, 49] = special
    sums = kl.cumsum(terms.requires_grad_(), 1, resets=resets)
    assert sums[:, 50:].tolist() == [list(range(1, 51))] * 3
    (gradient,) = torch.autograd.grad(sums, terms, terms.detach().roll(1, 1))
    assert gradient[:, :50].tolist() == [list(range(50, 0, -1))] * 3


def test_an_exclusive_sum_is_no_difference(device):
    assert kl.cumsum(torch.tensor([1, 1e30, math.inf], device=device), 0, exclusive=True)[:2].tolist() == [
        0,
        1,
    ]


@PLACES
@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shape", [(3, 9), (9,), (3, 1), ()], ids=str)
def test_derivatives(place, shape, reverse, exclusive):
    terms = numbers("cumsum", 3, 9, dtype=torch.float64, device=place).requires_grad_()
    options = {"resets": sometimes(shape, place, 0.5), "reverse": reverse, "exclusive": exclusive}
    assert torch.autograd.gradcheck(lambda x: kl.cumsum(x, 1, **options), terms, check_forward_ad=True)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"resets": torch.ones(3)}, TypeError, "resets must have dtype torch.bool"),
        ({"resets": torch.ones(2, 3, dtype=torch.bool)}, RuntimeError, "does not broadcast"),
        ({"resets": [True]}, TypeError, "resets must be a Tensor"),
        ({"exclusive": 1}, TypeError, "exclusive must be a bool"),
    ],
)
def test_bad_input(keywords, error, message):
    with pytest.raises(error, match=message):
        kl.cumsum(torch.ones(3), 0, **keywords)
