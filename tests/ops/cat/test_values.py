"""Dtypes, conversions, lazy views, and the faults that users have reported against other implementations."""

import math

import pytest
import torch

import kernellab as kl
from tests.ops.cat.cases import check_cat
from tests.tensors import assert_same, values

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support")


def test_mixed_signedness(device):
    parts = [torch.tensor([200], dtype=torch.uint8), torch.tensor([-3], dtype=torch.int8)]
    assert_same(kl.cat([part.to(device) for part in parts]).cpu(), torch.tensor([200, -3], dtype=torch.int16))


def test_an_empty_input_still_promotes(device):
    result = kl.cat([torch.tensor([7, 9], device=device), torch.empty(0, dtype=torch.float16, device=device)])
    assert_same(result.cpu(), torch.tensor([7, 9], dtype=torch.float16))


def test_channels_last_is_kept_only_if_all_inputs_have_it(device):
    plain = values(1, 2, 2, 2, device=device)
    last = plain.contiguous(memory_format=torch.channels_last)
    assert check_cat([last, last], 1).stride() == (16, 1, 8, 4)
    assert check_cat([last] * 12, 1).is_contiguous(memory_format=torch.channels_last)
    assert check_cat([last, plain], 1).stride() == (16, 4, 2, 1)
    volume = values(2, 3, 2, 2, 2, device=device).contiguous(memory_format=torch.channels_last_3d)
    assert check_cat([volume, volume], 2).is_contiguous(memory_format=torch.channels_last_3d)


def test_wide_access_at_an_odd_address(device):
    numbers = torch.arange(40, dtype=torch.float16, device=device)
    assert kl.cat([numbers[1:4], numbers[5:37]]).tolist() == [1, 2, 3, *range(5, 37)]


def test_the_same_shapes_at_another_alignment_get_another_plan(device):
    numbers = values(600, dtype=torch.uint8, device=device)
    for start in (0, 4, 1, 16):
        check_cat([numbers[start : start + 256], numbers[:256]])


def test_few_elements_at_offsets_past_int32(device):
    far = torch.empty(2**31 + 2, dtype=torch.uint8, device=device).as_strided((3, 2), (2**30, 1))
    far.copy_(torch.tensor([[1, 2], [3, 4], [5, 6]]))
    assert kl.cat([far, far], 1).tolist() == [[1, 2, 1, 2], [3, 4, 3, 4], [5, 6, 5, 6]]
    assert kl.cat([far.T, far.T]).tolist() == [[1, 3, 5], [2, 4, 6]] * 2
    kl.cat([far[:, 1:].clone(), far[:, :1].clone()], 1, out=far)
    assert far.tolist() == [[2, 1], [4, 3], [6, 5]]


@pytest.mark.parametrize("dim", [0, -1, 1, 5])
def test_only_legacy_empty_inputs(device, dim):
    empty = torch.empty(0, device=device)
    assert kl.cat([empty, empty], dim).shape == (0,)


def test_legacy_empty_inputs_fit_any_shape(device):
    empty = torch.empty(0, device=device)
    check_cat([empty, values(2, 3, device=device), empty, values(2, 1, device=device)], -1)


@pytest.mark.parametrize(
    "dtype", [torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2], ids=str
)
def test_dtypes_that_only_move(device, dtype):
    raw = values(5, 16, dtype=torch.uint8, device=device)
    assert torch.equal(kl.cat([raw.view(dtype)] * 2, 1).view(torch.uint8), torch.cat([raw, raw], 1))


def every_half(dtype):
    return torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)


def assert_same_numbers(actual, expected):
    """The same bits, but any NaN will do for a NaN."""
    assert torch.equal(actual.isnan(), expected.isnan())
    assert_same(actual[~actual.isnan()], expected[~expected.isnan()])


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
def test_every_half_widens_exactly(device, half):
    result = kl.cat([every_half(half).to(device), torch.empty(0, device=device)])
    assert_same_numbers(result.cpu(), every_half(half).float())


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
def test_rounding_to_a_half_at_and_around_every_tie(device, half):
    exact = every_half(half).double()
    ties = ((exact[:-1] + exact[1:]) / 2).float()
    edges = torch.tensor([65519.99, 65520.0, 1e38, 3.4e38, -3.4e38, 1e-45, 2.0**-25, math.inf, math.nan])
    around = [torch.nextafter(ties, torch.tensor(limit)) for limit in (-math.inf, math.inf)]
    numbers = torch.cat([ties, *around, edges])
    out = torch.empty(len(numbers), dtype=half, device=device)
    assert_same_numbers(kl.cat([numbers.to(device)], out=out).cpu(), numbers.to(half))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (torch.bool, torch.int8),
        (torch.bool, torch.bfloat16),
        (torch.uint8, torch.int64),
        (torch.int8, torch.uint16),
        (torch.int64, torch.int8),
        (torch.int32, torch.float16),
        (torch.int64, torch.bfloat16),
        (torch.int64, torch.float32),
        (torch.uint64, torch.float64),
        (torch.float64, torch.float16),
        (torch.bfloat16, torch.float16),
        (torch.float16, torch.float64),
        (torch.int16, torch.complex64),
        (torch.complex128, torch.complex64),
        (torch.complex32, torch.complex128),
    ],
    ids=str,
)
def test_conversions(device, source, target):
    tensor = values(12, 40, dtype=source)
    for layout in (tensor, tensor.T):
        out = torch.empty(layout.shape, dtype=target, device=device)
        assert_same(kl.cat([layout.to(device)], out=out).cpu(), layout.to(target))


def test_any_nonzero_byte_is_true(device):
    odd = torch.tensor([0, 1, 2, 255], dtype=torch.uint8, device=device).view(torch.bool)
    assert kl.cat([odd, odd[:0].to(torch.int8)]).tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("count", [1, 10])
def test_lazy_views(device, count):
    plain = values(9, 9, dtype=torch.complex64, device=device)
    plain[0, :2] = torch.tensor([0j, complex(-0.0, math.inf)])
    for view in (plain, plain.conj(), plain.mH, torch._neg_view(plain), torch._neg_view(plain.conj())):
        for tensors in ([view] * count, [plain] * count + [view]):
            result = kl.cat(tensors)
            assert not result.is_conj()
            assert not result.is_neg()
            assert torch.equal(result, torch.cat([tensor.resolve_conj().resolve_neg() for tensor in tensors]))
    assert_same(kl.cat([plain.conj().imag] * count)[:9], -plain.imag)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.float16, torch.bfloat16], ids=str)
def test_negation_comes_before_promotion(device, dtype):
    tensor = values(20, dtype=dtype, device=device)
    result = kl.cat([torch._neg_view(tensor), torch.empty(0, device=device)])
    assert_same(result, (-tensor).float())


def test_meta_tensors_give_a_meta_result():
    result = kl.cat([torch.empty(2, 3, device="meta"), torch.empty(2, 4, device="meta")] * 6, 1)
    assert (result.shape, result.device.type) == ((2, 42), "meta")
