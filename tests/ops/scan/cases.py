"""Inputs that reach each path of the scans, and the check of a call against the reference."""

from typing import NamedTuple

import pytest
import torch

import kernellab as kl
from kernellab.ops import OPERATIONS
from kernellab.ops.scan.plan import Settings, describe, plan_scan
from kernellab.ops.scan.rules import EXTREMES
from kernellab.runtime.plans import Call
from tests.tensors import assert_same, values

NAMES = ("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp")
PLACES = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
ALONG, ACROSS = "along lines", "across lines"


class Case(NamedTuple):
    stored: tuple
    dim: int
    cpu: str
    gpu: str
    chained: bool = False
    """Whether programs pass totals on."""
    view: object = None

    def input(self, name, dtype, device):
        stored = numbers(name, *self.stored, dtype=dtype, device=device)
        return self.view(stored) if self.view else stored


CASES = {
    "one tile": Case((1000,), 0, ALONG, "rows"),
    "one long line": Case((70_003,), 0, ALONG, "rows", True),
    "short rows": Case((3000, 3), 1, ALONG, "rows"),
    "rows of a few tiles": Case((2, 9000), 1, ALONG, "rows"),
    "odd long rows": Case((3, 21_001), 1, ALONG, "rows", True),
    "sliced rows": Case((4, 5, 333), 2, ALONG, "rows", view=lambda stored: stored[1:, :3, 1:]),
    "stepped line": Case((90_000,), 0, ALONG, "rows", True, lambda stored: stored[::2]),
    "two columns": Case((9000, 2), 0, ACROSS, "few columns", True),
    "batches of few columns": Case((30, 37, 7), 1, ACROSS, "few columns"),
    "batches of three columns": Case((30, 37, 3), 1, ALONG, "few columns"),
    "tall": Case((5000, 16), 0, ACROSS, "columns", True),
    "columns": Case((2400, 40), 0, ACROSS, "columns", True),
    "odd columns": Case((2, 300, 37), 1, ACROSS, "thread per run"),
    "long odd columns": Case((1100, 19), 0, ACROSS, "thread per run"),
    "overlapping strips": Case((530, 131), 0, ACROSS, "thread per run", True),
    "long crossed lines": Case((400, 9, 11), 0, ACROSS, "thread per run", True, lambda stored: stored.mT),
    "low and wide": Case((2, 3, 600), 1, ACROSS, "thread per line"),
    "crossed lines": Case((37, 24, 13), 0, ACROSS, "thread per line", view=lambda stored: stored.mT),
    "transposed input": Case((72, 1200), 0, ACROSS, "transposed tiles", True, torch.t),
    "short transposed input": Case((150, 21), 0, ACROSS, "transposed tiles", view=torch.t),
    "transposed result": Case((203, 70), 1, ACROSS, "transposed tiles", view=torch.t),
    "interleaved lines": Case(
        (203, 4, 3), 2, ALONG, "transposed tiles", view=lambda stored: stored.permute(2, 1, 0)
    ),
    "three interleaved lines": Case((4000, 3), 1, ALONG, "transposed tiles", True, torch.t),
    "expanded": Case((1, 50), 0, ACROSS, "thread per run", view=lambda stored: stored.expand(70, 50)),
}


def plan_of(name, *inputs, dim, reverse=False, exclusive=False):
    """From layouts, which may be on a GPU that is not there."""
    settings = Settings(name, dim, None, reverse, exclusive)
    backend = "cpu" if inputs[0].device.type == "cpu" else "triton"
    return plan_scan(Call(inputs, describe(inputs, settings), settings, backend))


def numbers(name, *shape, dtype=torch.float32, device="cpu"):
    """Values that keep a scan finite and changing: odd factors or ones near 1, and repeated extremes."""
    if not (dtype.is_floating_point or dtype.is_complex):
        whole = values(*shape, dtype=dtype, device=device)
        return whole | 1 if name == "cumprod" and dtype != torch.bool else whole
    wide = values(*shape, dtype=torch.complex128 if dtype.is_complex else torch.float64, device=device)
    if name in EXTREMES:
        return (wide / 20).round().to(dtype)
    return ((wide / 20_000).exp() if name == "cumprod" else wide / 40).to(dtype)


def assert_right(name, result, tensor, dim, **keywords):
    operation = OPERATIONS[name]
    expected = operation.reference(tensor, dim, **keywords)
    if name in EXTREMES:
        assert_same(result[1], expected[1])
        result, expected = result[0], expected[0]
    rtol, atol = operation.tolerance(tensor, dim, **keywords)
    if name == "logcumsumexp" and result.is_complex():
        # A logarithm is only defined up to 2πi, and is ill-conditioned where the terms cancel.
        scale = operation.reference(tensor.real, dim, **keywords)
        rtol, atol = 0, 4 * rtol * max(1, float(tensor.abs().max()) if tensor.numel() else 0)
        result, expected = (result - scale).exp(), (expected - scale).exp()
    torch.testing.assert_close(result, expected, rtol=rtol, atol=atol, equal_nan=True)


def check(name, tensor, dim, **keywords):
    before = tensor.clone()
    result = getattr(kl, name)(tensor, dim, **keywords)
    assert_right(name, result, tensor, dim, **keywords)
    assert all(part.is_contiguous() for part in (result if name in EXTREMES else [result]))
    assert_same(tensor, before)
    return result
