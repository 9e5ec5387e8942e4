"""Torch's own samples and error inputs for `cat`."""

import pytest
import torch

import kernellab as kl
from tests.ops.opinfo import INFOS
from tests.tensors import assert_same

INFO = INFOS["cat"]

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support")


@pytest.mark.slow_interpreted
@pytest.mark.parametrize("dtype", sorted(INFO.supported_dtypes("cpu"), key=str), ids=str)
def test_samples(device, dtype):
    samples = list(INFO.reference_inputs(device, dtype))
    assert samples
    for sample in samples:
        expected = torch.cat(sample.input, *sample.args, **sample.kwargs)
        result = kl.cat(sample.input, *sample.args, **sample.kwargs)
        assert_same(result, expected)
        assert result.stride() == expected.stride()


def test_error_inputs(device):
    errors = list(INFO.error_inputs(str(device)))
    assert errors
    for error in errors:
        sample = error.sample_input
        with pytest.raises(error.error_type, match=error.error_regex):
            kl.cat(sample.input, *sample.args, **sample.kwargs)


@pytest.mark.slow_interpreted
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_first_and_second_derivatives(device, dtype):
    for sample in INFO.sample_inputs(device, dtype, requires_grad=True):

        def joined(*tensors, sample=sample):
            return kl.cat(tensors, *sample.args, **sample.kwargs)

        assert torch.autograd.gradcheck(joined, sample.input, fast_mode=True, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(joined, sample.input, fast_mode=True)
