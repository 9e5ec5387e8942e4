import pytest
import torch

from kernellab.runtime import plans
from tests.ops.attention.cases import restart_draws
from tests.tensors import forget_plans


@pytest.fixture(autouse=True)
def _fresh_and_poisoned(monkeypatch):
    """The same inputs whichever tests ran before, and NaN wherever a kernel fails to write."""
    restart_draws()
    forget_plans(monkeypatch)

    def poisoning(shape, strides, dtype, device):
        return lambda: torch.empty_strided(shape, strides, dtype=dtype, device=device).fill_(torch.nan)

    monkeypatch.setattr(plans, "allocator", poisoning)
