"""Inputs and comparisons that the tests of every operation share."""

import functools
import math
import sys
from contextlib import contextmanager

import pytest
import torch

from kernellab.ops.operation import Runner
from kernellab.ops.scan import api as scans
from kernellab.runtime.backends import interpreting
from kernellab.runtime.cache import PlanCache, Thrift

on_triton = pytest.mark.parametrize(
    "backend",
    [pytest.param("interpreter", marks=pytest.mark.triton), pytest.param("cuda", marks=pytest.mark.gpu)],
    indirect=True,
)
"""For a test of what only the GPU's kernels have."""


def values(*shape, dtype=torch.float32, device="cpu"):
    """Seeded values with both signs and few repeats."""
    generator = torch.Generator().manual_seed(math.prod(shape) + len(shape))
    if dtype.is_complex:
        parts = values(*shape, 2, dtype=dtype.to_real(), device=device)
        return torch.view_as_complex(parts)
    if dtype.is_floating_point:
        return (torch.randn(shape, generator=generator, dtype=torch.float64) * 100).to(dtype).to(device)
    whole = torch.randint(-(2**62), 2**62, shape, generator=generator)
    return (whole > 0 if dtype == torch.bool else whole.to(dtype)).to(device)


def bits(tensor):
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device=tensor.device)
    flat.view(tensor.shape).copy_(tensor)
    return flat.view(torch.uint8)


def assert_same(actual, expected):
    """The same shape, dtype and bits."""
    assert (actual.shape, actual.dtype, actual.device) == (expected.shape, expected.dtype, expected.device)
    assert torch.equal(bits(actual), bits(expected))


@functools.lru_cache(1)
def _places_of_caches(imported_modules):
    places = []
    for module in [module for name, module in sys.modules.items() if name.startswith("kernellab.ops.")]:
        for name, value in vars(module).items():
            if isinstance(value, PlanCache | Runner):
                places.append((value, "_plans") if isinstance(value, Runner) else (module, name))
    return places


def _with_empty_caches(monkeypatch):
    for owner, name in _places_of_caches(len(sys.modules)):
        monkeypatch.setattr(owner, name, PlanCache())


def forget_plans(monkeypatch):
    """For the length of a test, every operation starts with no plans and makes one at its first call."""
    _with_empty_caches(monkeypatch)
    plan_at_once(monkeypatch)


def _always(*_):
    return True


def plan_at_once(monkeypatch):
    monkeypatch.setattr(Thrift, "deserves_plan", _always)
    for family in (scans._SCAN, scans._INDEXED):
        monkeypatch.setattr(family, "shortcut", None)


@contextmanager
def without_plans():
    """Calls go to the general kernels, unless those decline them."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        _with_empty_caches(monkeypatch)
        monkeypatch.setattr(Thrift, "deserves_plan", lambda *_: False)
        yield


def on_both_routes(check):
    """Runs a check with the general kernel, and then with the plan. The interpreter gets only the plan."""
    if not interpreting.get() and Thrift.deserves_plan is not _always:
        with without_plans():
            check()
    with pytest.MonkeyPatch.context() as monkeypatch:
        plan_at_once(monkeypatch)
        return check()
