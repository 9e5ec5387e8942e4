"""Inputs and comparisons that the tests of every operation share."""

import math
import sys

import torch

from kernellab.runtime.cache import PlanCache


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


def forget_plans(monkeypatch):
    """Give every operation empty plan caches for the length of a test."""
    for module in [module for name, module in sys.modules.items() if name.startswith("kernellab.ops.")]:
        for name, value in list(vars(module).items()):
            if isinstance(value, PlanCache):
                monkeypatch.setattr(module, name, PlanCache())
