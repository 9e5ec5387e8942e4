"""`linear_recurrence`, against the loop that defines it."""

import math

import numpy as np
import pytest
import torch

import kernellab as kl
from kernellab.bench.costs import scratch_bytes
from kernellab.ops import OPERATIONS
from kernellab.ops.scan.reference import recurrence_by_loop
from tests.ops.scan.cases import CASES, PLACES, assert_right, numbers
from tests.tensors import assert_same

OPERATION = OPERATIONS["linear_recurrence"]


def gates(*shape, dtype=torch.float32, device="cpu"):
    """Near 1, so that a state reaches across many tiles."""
    return (1 - numbers("cumsum", *shape, device=device).abs() / 2000).to(dtype)


def check(a, b, dim, **keywords):
    result = kl.linear_recurrence(a, b, dim, **keywords)
    relative, absolute = OPERATION.tolerance(a, b, dim, **keywords)
    expected = OPERATION.reference(a, b, dim, **keywords)
    torch.testing.assert_close(result, expected, rtol=relative, atol=absolute)
    assert result.is_contiguous()


def test_small_examples(device, both_kernels):
    rewards = torch.tensor([1.0, 0, 4], device=device)
    assert kl.linear_recurrence(0.5, rewards, 0).tolist() == [1, 0.5, 4.25]
    assert kl.linear_recurrence(0.5, rewards, 0, reverse=True).tolist() == [2, 2, 4]
    assert kl.linear_recurrence(rewards, rewards, 0, initial=2.0).tolist() == [3, 0, 4]


@pytest.mark.parametrize("reverse", [False, True])
def test_the_reference_by_doubling_is_the_loop(reverse):
    a, b, initial = (numbers("cumprod", *shape, dtype=torch.float64) for shape in ((1, 99), (3, 99), (3,)))
    options = {"initial": initial, "reverse": reverse}
    torch.testing.assert_close(*(f(a, b, 1, **options) for f in (OPERATION.reference, recurrence_by_loop)))


@pytest.mark.parametrize("case", CASES)
def test_every_path(device, tuned, case):
    reverse, case = len(case) % 2 == 0, CASES[case]
    b = case.input("cumsum", torch.float32, device)
    check(gates(*b.shape, device=device), b, case.dim, initial=b.select(case.dim, 0), reverse=reverse)


@PLACES
@pytest.mark.parametrize("case", CASES)
def test_a_gate_that_is_broadcast_along_each_dim(place, both_kernels, case):
    b, dim = CASES[case].input("cumsum", torch.float32, place), CASES[case].dim
    for axis in range(b.dim()):
        check(gates(*b.shape, device=place).narrow(axis, 0, 1), b, dim, reverse=axis == 1)
    check(0.999, b, dim)


# The widths choose among a GPU's tiles. On the CPU they all take one path.
WIDTHS = [("cpu", 1604), *(pytest.param("cuda", one, marks=pytest.mark.gpu) for one in (1604, 3204, 6404))]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("place", "columns"), WIDTHS)
def test_programs_that_take_whole_lines_and_load_ahead(place, columns, dtype):
    b = numbers("cumsum", 1100, columns, dtype=dtype, device=place)
    check(gates(1100, columns, dtype=dtype, device=place), b, 0, initial=b[7], reverse=columns == 3204)
    resets = b > 5
    assert_right("cumsum", kl.cumsum(b, 0, resets=resets, out=b.clone()), b, 0, resets=resets)


def test_b_may_be_the_one_that_is_broadcast(device, both_kernels):
    check(gates(3, 5, 40, device=device), numbers("cumsum", 5, 1, device=device), -1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.complex64, torch.int64], ids=str)
def test_dtypes(device, dtype):
    b = numbers("cumsum", 3, 37, dtype=dtype, device=device)
    check(numbers("cumprod", 37, dtype=dtype, device=device), b, 1, initial=b[:, 5])


def test_numpys_numbers_are_numbers():
    found = kl.linear_recurrence(np.float32(0.5), torch.ones(2), 0, initial=np.int64(4))
    assert found.tolist() == [3, 2.5]


def test_a_number_is_not_rounded_to_a_half_type(device):
    impulse = torch.zeros(1001, dtype=torch.bfloat16, device=device)
    impulse[0] = 1
    assert float(kl.linear_recurrence(0.999, impulse, 0)[-1]) == pytest.approx(0.999**1000, rel=0.01)


def test_empty_and_zero_dim_tensors(device):
    one = torch.tensor(3.0, device=device)
    assert_same(kl.linear_recurrence(one, one, 0, initial=one), one * 4)
    assert kl.linear_recurrence(one, one.new_empty(2, 0), 1).shape == (2, 0)


@PLACES
def test_returns_of_long_episodes_stay_finite(place):
    """0.99 to the power of -100,000 is not, so dividing by a `cumprod` of the discounts fails."""
    returns = kl.linear_recurrence(0.99, torch.ones(3, 100_000, device=place), 1, reverse=True)
    torch.testing.assert_close(
        returns[:, :90_000], torch.full((3, 90_000), 100.0, device=place), atol=1e-3, rtol=0
    )


@PLACES
def test_a_gate_above_one_leaves_a_state_of_zero_alone(place, both_kernels):
    """The product of a tile's gates overflows, which a loop never computes."""
    b = torch.zeros(2, 40_000, device=place)
    b[:, -3] = 1
    expected = b.clone()
    expected[:, -2:] = torch.tensor([2.0, 4])
    torch.testing.assert_close(kl.linear_recurrence(2.0, b, 1), expected, rtol=0, atol=0)


@PLACES
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("gate_shape", [(), (3,), (2, 1, 1), (5, 1), (2, 5, 3)], ids=str)
def test_first_and_second_derivatives(place, gate_shape, reverse):
    leaves = [
        numbers("cumsum", *shape, dtype=torch.float64, device=place).div(3).requires_grad_()
        for shape in (gate_shape, (2, 5, 3), (3,))
    ]

    def function(a, b, initial):
        return kl.linear_recurrence(a, b, 1, initial=initial, reverse=reverse)

    assert torch.autograd.gradcheck(function, leaves, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True)


@PLACES
def test_a_broadcast_gate_is_never_expanded(place):
    a, b = gates(64, device=place), numbers("cumsum", 4, 8192, 64, device=place)
    kl.linear_recurrence(a, b, 1)
    assert scratch_bytes(lambda: kl.linear_recurrence(a, b, 1), b.device) < b.nbytes // 100 + 2**20


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        ((torch.ones(4), torch.ones(2, 3), 1), {}, RuntimeError, r"a of shape \(4,\) does not broadcast"),
        ((0.5, torch.ones(2, 3), 1), {"initial": torch.ones(3)}, RuntimeError, r"initial of shape \(3,\)"),
        ((0.5, torch.ones(3), 1), {}, IndexError, "dim"),
        (("0.5", torch.ones(3), 0), {}, TypeError, "a must be a Tensor or a number"),
        ((300, torch.ones(3, dtype=torch.int8), 0), {}, RuntimeError, "a is 300, which does not fit"),
        ((0.5, [math.pi], 0), {}, TypeError, "b must be a Tensor"),
        ((torch.ones(3, device="meta"), torch.ones(3), 0), {}, RuntimeError, "meta"),
    ],
)
def test_bad_input(arguments, keywords, error, message):
    with pytest.raises(error, match=message):
        kl.linear_recurrence(*arguments, **keywords)
