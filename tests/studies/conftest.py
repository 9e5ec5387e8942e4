import pytest
import torch

from kernellab.studies import pr17032, pr46859

_VERSIONS = ("before", "after")


@pytest.fixture(
    params=[
        *[pytest.param((pr17032, name, "cpu"), id=f"17032-{name}") for name in _VERSIONS],
        *[
            pytest.param((pr46859, name, device), id=f"46859-{name}-{device}", marks=mark)
            for name in _VERSIONS
            for device, mark in (("cpu", pytest.mark.triton), ("cuda", pytest.mark.gpu))
        ],
    ]
)
def study(request):
    """Each version of each study, with the device of the tensors that it is given."""
    module, name, device = request.param
    return getattr(module, name), torch.device(device)


@pytest.fixture(
    params=[pytest.param("cpu", marks=pytest.mark.triton), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def triton_device(request):
    return torch.device(request.param)
