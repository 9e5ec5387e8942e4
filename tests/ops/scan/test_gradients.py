"""Derivatives where formulas break: at zeros, infinities and ties, and in half types."""

import math

import pytest
import torch

import kernellab as kl
from kernellab.ops import OPERATIONS
from kernellab.ops.scan.rules import EXTREMES
from tests.ops.scan.cases import NAMES, numbers

INF = math.inf


def gradient(scan, tensor, weights, dim=0, **keywords):
    tensor = tensor.detach().requires_grad_()
    result = scan(tensor, dim, **keywords)
    result = result[0] if isinstance(result, tuple) else result
    return torch.autograd.grad(result, tensor, torch.as_tensor(weights).to(result))[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("dim", "reverse"), [(0, True), (1, False)])
@pytest.mark.parametrize("name", NAMES)
def test_against_float64(device, name, dim, reverse, dtype):
    tensor, weights = (numbers(kind, 7, 20, dtype=dtype, device=device) for kind in (name, "cumsum"))
    ours = gradient(getattr(kl, name), tensor, weights, dim, reverse=reverse)
    expected = gradient(OPERATIONS[name].reference, tensor.double(), weights, dim, reverse=reverse)
    torch.testing.assert_close(ours, expected.to(dtype), rtol=2 * torch.finfo(dtype).eps, atol=1e-4)


def test_cumprod_at_zeros(device):
    row = torch.tensor([2.0, 0, 3, 0, 5], device=device)
    assert gradient(kl.cumprod, row, [1.0] * 5).tolist() == [1, 8, 0, 0, 0]
    ours, theirs = (
        torch.autograd.functional.hessian(lambda tensor, scan=scan: scan(tensor, 0).sum(), row)
        for scan in (kl.cumprod, torch.cumprod)
    )
    assert torch.equal(ours, theirs)


def test_a_zero_hides_a_gradient_that_overflows(device):
    row = torch.tensor([0, 1, 1e30], device=device)
    assert gradient(kl.cumprod, row, [0, 0, 1e30]).tolist() == [INF, 0, 0]


@pytest.mark.parametrize(
    ("row", "weights", "expected"),
    [
        ([-INF, 0, 0], [0.0, 0, 1], [0, 0.5, 0.5]),
        ([-INF, -INF, 0], [1.0, 1, 1], [0, 0, 1]),
        ([0, -INF, 0], [1.0, 1, 1], [2.5, 0, 0.5]),
        ([0, INF, 0], [1.0, 1, 1], [1, 2, 0]),
    ],
    ids=str,
)
def test_logcumsumexp_at_infinities(device, row, weights, expected):
    found = gradient(kl.logcumsumexp, torch.tensor(row, device=device), weights)
    assert found.tolist() == pytest.approx(expected)


@pytest.mark.parametrize("name", EXTREMES)
def test_a_gradient_reaches_only_the_element_that_was_named(device, name):
    row = torch.tensor([2.0, 5, 5, 1, 5], device=device) * (1 if name == "cummax" else -1)
    found = gradient(getattr(kl, name), row, [1.0, 2, math.nan, 8, 16])
    assert found.nan_to_num(-1).tolist() == [1, 2, -1, 0, 16]


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64], ids=str)
@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
def test_a_gradient_comes_back_in_the_inputs_dtype(device, name, dtype):
    row = torch.tensor([1.0, 2, 3], device=device)
    found = gradient(getattr(kl, name), row, [1.0, 1, 1], dtype=dtype)
    assert (found.dtype, found.tolist()) == (torch.float32, [3, 2, 1] if name == "cumsum" else [9, 4, 2])


def test_neither_pass_calls_torchs_scans(device):
    tensor = numbers("cumprod", 3, 4, device=device)
    with torch.autograd.profiler.profile() as profile:
        for name in NAMES:
            gradient(getattr(kl, name), tensor, tensor)
    called = {event.name for event in profile.function_events}
    assert "aten::exp" in called
    assert not {name for name in called if name.startswith("aten::") and ("cum" in name or "scatter" in name)}


@pytest.mark.parametrize("name", ["cumprod", "logcumsumexp"])
def test_forward_mode_over_forward_mode(name):
    row, jacfwd = numbers(name, 5), torch.func.jacfwd
    ours, theirs = (
        jacfwd(jacfwd(lambda row, scan=scan: scan(row.sin(), 0)))(row)
        for scan in (getattr(kl, name), getattr(torch, name))
    )
    torch.testing.assert_close(ours, theirs)
