import pytest

from kernellab.ops.scan.cpu import plan as cpu_plan
from kernellab.ops.scan.gpu import paths as gpu_paths
from tests.tensors import forget_plans


@pytest.fixture
def tuned(monkeypatch):
    """No call counts as small, so small inputs reach the paths that are made for large ones."""
    forget_plans(monkeypatch)
    for planner in (cpu_plan, gpu_paths):
        monkeypatch.setattr(planner, "MOST_SMALL", 0)


@pytest.fixture(params=["general", "tuned"])
def both_kernels(request):
    if request.param == "tuned":
        request.getfixturevalue("tuned")
