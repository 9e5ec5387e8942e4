import pytest
import torch


@pytest.fixture(params=["openmp", "python threads", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request, monkeypatch):
    """The device, with each of the CPU's two kinds of threads."""
    monkeypatch.setattr("kernellab.runtime.loading.forked", request.param == "python threads")
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield "cuda" if request.param == "cuda" else "cpu"
    torch.set_num_threads(before)
