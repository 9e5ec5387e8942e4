"""Torch's own samples and error inputs for `triu` and `tril`."""

import pytest
import torch

import kernellab as kl
from tests.ops.opinfo import INFOS
from tests.tensors import assert_same

pytestmark = [
    pytest.mark.filterwarnings("ignore:ComplexHalf support"),
    pytest.mark.parametrize("info", [INFOS["triu"], INFOS["tril"]], ids=lambda info: info.name),
]


@pytest.mark.slow_interpreted
@pytest.mark.parametrize("dtype", sorted(INFOS["triu"].supported_dtypes("cpu"), key=str), ids=str)
def test_samples(info, device, dtype):
    samples = list(info.reference_inputs(device, dtype))
    assert samples
    for sample in samples:
        expected = info(sample.input, *sample.args)
        result = getattr(kl, info.name)(sample.input, *sample.args)
        assert_same(result, expected)
        assert result.stride() == expected.stride()
        assert_same(getattr(kl, info.name + "_")(sample.input, *sample.args), expected)


def test_error_inputs(info, device):
    errors = list(info.error_inputs(str(device)))
    assert errors
    for error in errors:
        with pytest.raises(error.error_type, match=error.error_regex):
            getattr(kl, info.name)(error.sample_input.input)


@pytest.mark.slow_interpreted
@pytest.mark.parametrize("suffix", ["", "_"], ids=["new", "in place"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_first_and_second_derivatives(info, device, dtype, suffix):
    for sample in list(info.sample_inputs(device, dtype, requires_grad=True))[1::2]:

        def triangle(tensor, sample=sample):
            return getattr(kl, info.name + suffix)(tensor.clone(), *sample.args)

        assert torch.autograd.gradcheck(triangle, sample.input, fast_mode=True, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(triangle, sample.input, fast_mode=True)
