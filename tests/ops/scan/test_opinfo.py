"""Torch's own samples for the scans."""

import pytest
import torch

import kernellab as kl
from kernellab.ops.scan.rules import EXTREMES
from tests.ops.opinfo import INFOS
from tests.ops.scan.cases import NAMES, check

ALL = [(name, dtype) for name in NAMES for dtype in sorted(INFOS[name].supported_dtypes("cpu"), key=str)]


@pytest.mark.slow_interpreted
@pytest.mark.parametrize(("name", "dtype"), ALL, ids=str)
def test_samples(device, name, dtype):
    samples = list(INFOS[name].sample_inputs(device, dtype))
    assert samples
    for sample in samples:
        result = check(name, sample.input, *sample.args, **sample.kwargs)
        expected = INFOS[name](sample.input, *sample.args, **sample.kwargs)
        assert type(result) is type(expected)
        for ours, theirs in zip(result, expected, strict=True) if name in EXTREMES else [(result, expected)]:
            assert (ours.dtype, ours.shape, ours.stride()) == (theirs.dtype, theirs.shape, theirs.stride())


def test_error_inputs(device):
    errors = list(INFOS["logcumsumexp"].error_inputs(str(device)))
    assert errors
    for error in errors:
        with pytest.raises(error.error_type, match=error.error_regex):
            kl.logcumsumexp(error.sample_input.input, *error.sample_input.args)


@pytest.mark.slow_interpreted
@pytest.mark.parametrize(
    ("name", "dtype"), [pair for pair in ALL if pair[1] in (torch.float64, torch.complex128)], ids=str
)
def test_first_and_second_derivatives(backend, device, name, dtype):
    samples = list(INFOS[name].sample_inputs(device, dtype, requires_grad=True))
    if backend == "interpreter":  # It is slow, and a check makes dozens of calls.
        samples = [min((one for one in samples if one.input.numel() > 1), key=lambda one: one.input.numel())]
    for at, sample in enumerate(samples):
        if sample.input.numel() and sample.input.abs().max() > 1000:
            continue  # Finite differences cannot resolve these.

        def scan(tensor, sample=sample, reverse=at % 2 == 1):
            result = getattr(kl, name)(tensor, *sample.args, **sample.kwargs, reverse=reverse)
            return result.values if name in EXTREMES else result

        assert torch.autograd.gradcheck(scan, sample.input, fast_mode=True, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(scan, sample.input, fast_mode=True)
