import pytest
import torch

from kernellab.ops.attention.gpu import plan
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


@pytest.fixture(autouse=True)
def _as_if_the_card_were_full(monkeypatch, request):
    """So that these small calls reach the tiles of every size."""
    if "true_tiles" not in request.fixturenames:
        monkeypatch.setattr(plan, "fills", lambda card, programs: True)


@pytest.fixture
def true_tiles():
    """Leaves the choice of tiles alone."""
