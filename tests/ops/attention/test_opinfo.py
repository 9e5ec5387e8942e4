"""Torch's own samples for `scaled_dot_product_attention`."""

import pytest
import torch

from tests.ops.attention.cases import DTYPES, check, sdpa
from tests.ops.opinfo import INFOS

INFO = INFOS["nn.functional.scaled_dot_product_attention"]


def distinct_samples(device, dtype):
    samples = {}
    for sample in INFO.sample_inputs(device, dtype):
        tensors = (sample.input, *sample.args)
        options = [(name, getattr(value, "shape", value)) for name, value in sample.kwargs.items()]
        samples[*(tensor.shape for tensor in tensors), *options] = tensors, sample.kwargs
    assert len(samples) > 10
    return samples.values()


@pytest.mark.parametrize("dtype", [*DTYPES, torch.float64], ids=str)
def test_samples(backend, device, dtype):
    samples = list(distinct_samples(device, dtype))
    if backend == "interpreter":
        # It is slow, so the dtypes share the samples out.
        samples = samples[DTYPES.index(dtype) :: len(DTYPES)] if dtype in DTYPES else samples
    for tensors, keywords in samples:
        if keywords["dropout_p"]:
            # Weights do not depend on the values, so these show which of them dropout keeps.
            keys = tensors[1].shape[-2]
            identity = torch.eye(keys, dtype=dtype, device=device)
            dropped = sdpa(*tensors[:2], identity, **keywords).double()
            whole = INFO(
                *(each.double() for each in (*tensors[:2], identity)), is_causal=keywords["is_causal"]
            )
            expected = whole * (dropped != 0) / (1 - keywords["dropout_p"])
            torch.testing.assert_close(dropped, expected, rtol=0.02, atol=1e-3)
            assert 0 < (dropped != 0)[whole > 0.01].double().mean() < 1
        else:
            output, theirs = check(sdpa, *tensors, **keywords), INFO(*tensors, **keywords)
            assert (output.shape, output.dtype) == (theirs.shape, theirs.dtype)
            if dtype == torch.float64:
                torch.testing.assert_close(output, theirs)
