"""Dtypes, special values and the edge cases that users have reported."""

import math

import pytest
import torch

import kernellab as kl
from tests.ops.scan.cases import NAMES, assert_right, check, numbers
from tests.tensors import assert_same

pytestmark = pytest.mark.usefixtures("both_kernels")

INF, NAN = math.inf, math.nan
FLOATS = [torch.float16, torch.bfloat16, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
WHOLE = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES = {
    "cumsum": [*WHOLE, torch.uint16, torch.uint64, *FLOATS, *COMPLEX],
    "cumprod": [torch.bool, torch.int32, torch.float16, torch.complex64],
    "cummax": [torch.bool, torch.uint8, torch.int64, torch.bfloat16],
    "cummin": [torch.int8, torch.int64, torch.float16],
    "logcumsumexp": [*FLOATS, *COMPLEX],
}


@pytest.mark.parametrize(("name", "dtype"), [(name, one) for name in NAMES for one in DTYPES[name]], ids=str)
def test_dtypes(device, name, dtype):
    check(name, numbers(name, 3, 37, dtype=dtype, device=device), 1)


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        (torch.float32, torch.float16),
        (torch.float64, torch.bfloat16),
        (torch.float16, torch.float64),
        (torch.float32, torch.int8),
        (torch.int64, torch.uint8),
        (torch.int64, torch.float32),
        (torch.uint64, torch.float64),
        (torch.bool, torch.bfloat16),
        (torch.float32, torch.complex64),
        (torch.complex128, torch.float32),
    ],
    ids=str,
)
def test_the_input_is_cast_to_dtype_first(device, source, dtype):
    check("cumsum", numbers("cumsum", 41, dtype=source, device=device), 0, dtype=dtype)


def test_result_dtypes(device):
    counted = kl.cumsum(torch.ones(200, dtype=torch.bool, device=device), 0)
    assert (counted.dtype, int(counted[-1])) == (torch.int64, 200)
    assert kl.cumsum(torch.full((3,), 0.75, device=device), 0, dtype=torch.int32).tolist() == [0, 0, 0]
    assert kl.cumsum(torch.ones(3, device=device), 0, dtype=float).dtype == torch.float64


def test_half_types_accumulate_in_a_wider_one(device):
    assert kl.cumsum(torch.ones(600, 2, dtype=torch.bfloat16, device=device), 0)[-1].tolist() == [600, 600]
    factors = torch.tensor([256, 256, 1 / 256], dtype=torch.float16, device=device)
    assert kl.cumprod(factors, 0).tolist() == [256, INF, 256]


@pytest.mark.parametrize("name", NAMES)
def test_empty_and_zero_dim_tensors(device, name):
    for dim in (0, 1, -1):
        check(name, torch.empty(2, 0, 3, device=device), dim)
    for dim in (0, -1):
        check(name, torch.tensor(1.5, device=device), dim, reverse=True)
    assert_same(
        kl.cumsum(torch.empty(2, 0, 3, dtype=torch.int16), 1), torch.empty(2, 0, 3, dtype=torch.int64)
    )


@pytest.mark.parametrize("dtype", [torch.float32, *FLOATS, torch.complex64], ids=str)
def test_a_sum_of_negative_zeros_is_negative(device, dtype):
    zeros = torch.full((3, 70), complex(-0.0, -0.0) if dtype.is_complex else -0.0, dtype=dtype, device=device)
    for dim in (0, 1):
        assert_same(kl.cumsum(zeros, dim), zeros)


def test_ties_and_nan(device):
    ties, holes = (torch.tensor(row, device=device) for row in ([2.0, 5, 5, 1, 5], [2, NAN, 9, NAN, 1]))
    assert kl.cummax(ties, 0).indices.tolist() == [0, 1, 2, 2, 4]
    assert kl.cummax(ties, 0, reverse=True).indices.tolist() == [1, 1, 2, 4, 4]
    for extreme in (kl.cummax, kl.cummin):
        assert extreme(holes, 0).indices.tolist() == [0, 1, 1, 3, 3]
        assert extreme(holes, 0).values.isnan().tolist() == [False, True, True, True, True]


@pytest.mark.parametrize(("name", "worst"), [("cummax", -INF), ("cummin", INF)])
def test_a_line_of_the_identitys_value_keeps_its_positions(device, name, worst):
    tensor = torch.full((17_000,), worst, device=device)
    assert_same(getattr(kl, name)(tensor, 0).indices, torch.arange(17_000, device=device))


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ([-INF, -INF, 0, 0], [-INF, -INF, 0, math.log(2)]),
        ([0, INF, INF, -INF], [0, INF, INF, INF]),
        ([1, NAN, INF, 1], [1, NAN, NAN, NAN]),
        ([-1000, -1000, 1000, 1000], [-1000, -1000 + math.log(2), 1000, 1000 + math.log(2)]),
        ([0, -40, -INF, -1e30], [0, *[math.exp(-40)] * 3]),
    ],
    ids=str,
)
def test_logcumsumexp_at_the_extremes(device, row, expected):
    result = kl.logcumsumexp(torch.tensor(row, dtype=torch.float32, device=device), 0)
    torch.testing.assert_close(result.cpu(), torch.tensor(expected), rtol=1e-5, atol=0, equal_nan=True)


def test_a_logarithm_in_half_precision_keeps_a_small_rest(device):
    gaps = torch.tensor([-INF, -60, -14, -9, -7.75, -7.5, -1, 0, INF, NAN], dtype=torch.bfloat16)
    pairs = torch.stack([torch.zeros_like(gaps), gaps], 1)
    result, expected = kl.logcumsumexp(pairs.to(device), 1).cpu(), pairs.double().logcumsumexp(1)
    torch.testing.assert_close(result.double(), expected, rtol=2**-7, atol=0, equal_nan=True)


@pytest.mark.parametrize("special", [INF, -INF, NAN], ids=str)
@pytest.mark.parametrize("name", ["cummax", "logcumsumexp"])
def test_special_values_within_long_lines(device, name, special):
    tensor = numbers(name, 3, 100, device=device)
    tensor[0, :40], tensor[1, 50], tensor[2, 20::30] = special, special, special
    check(name, tensor, 1)


def test_a_complex_logarithm_keeps_the_largest_terms_phase(device):
    tensor = torch.tensor([complex(-INF, 7), 1 + 5j, -3 + 0j, 9 - 20j], dtype=torch.complex128)
    expected = torch.logcumsumexp(tensor, 0)
    torch.testing.assert_close(kl.logcumsumexp(tensor.to(device), 0).cpu()[1:], expected[1:])


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "logcumsumexp"])
@pytest.mark.parametrize("reverse", [False, True])
def test_nan_and_infinity_stay_in_their_line(device, name, reverse):
    tensor = numbers(name, 50, 7, device=device)
    tensor[10, 3], tensor[20, 0], tensor[30, 6] = NAN, INF, -INF
    check(name, tensor, 1, reverse=reverse)
    check(name, tensor, 0, reverse=reverse)


def test_lazy_conjugate_and_negative_views(device):
    tensor = numbers("cumsum", 5, 21, dtype=torch.complex64, device=device)
    for view in (tensor.conj(), tensor.conj().imag):
        check("cumsum", view, 1)
    check("cummax", tensor.conj().imag, 1)


def test_results_are_contiguous(device):
    tensor = numbers("cumsum", 2, 3, 4, 5, device=device).contiguous(memory_format=torch.channels_last)
    for dim in range(4):
        assert check("cumsum", tensor, dim).stride() == (60, 20, 5, 1)


def test_an_odd_address(device):
    assert_same(
        check("cumsum", torch.ones(40, dtype=torch.float16, device=device)[1:], 0),
        torch.arange(1, 40).half().to(device),
    )


def test_the_input_is_only_read():
    """A write to this memory, even one that is undone, would kill the process."""
    mmap = pytest.importorskip("mmap")
    with (
        mmap.mmap(-1, 1 << 20, access=mmap.ACCESS_READ) as memory,
        pytest.warns(UserWarning, match="writable"),
    ):
        torch.set_warn_always(True)
        try:
            assert not kl.cumsum(torch.frombuffer(memory, dtype=torch.float32), 0).any()
        finally:
            torch.set_warn_always(False)


def test_the_tolerance_allows_for_the_references_own_drift_over_equal_terms():
    terms = torch.tensor([0.1], dtype=torch.float64).expand(800_000)
    exact = 0.1 * torch.arange(1, len(terms) + 1, dtype=torch.float64)
    assert_right("cumsum", exact, terms, 0)
    with pytest.raises(AssertionError):
        assert_right("cumsum", exact * (1 + 1e-9), terms, 0)
