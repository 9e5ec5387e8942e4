"""Every rung and detour of the ladder computes attention."""

import pytest
import torch

from kernellab.ops.attention.reference import sdpa_reference
from kernellab.ops.operation import UnsuitedError
from kernellab.studies import ladder
from tests.tensors import on_triton

STEPS = ladder.RUNGS | ladder.DETOURS


def inputs(device="cpu", tokens=256, dim=16):
    values = torch.randn(3, 1, 1, tokens, dim, generator=torch.Generator().manual_seed(0))
    return values.to(device, torch.float16).unbind()


@on_triton
@pytest.mark.parametrize("name", STEPS)
def test_each_step_is_right(backend, device, name):
    tensors = inputs(device, *(8192, 128) * (backend == "cuda"))
    for is_causal in (True, False)[: 1 + (backend == "cuda" or name == "one kernel")]:
        try:
            found = STEPS[name].function(*tensors, is_causal=is_causal)
        except UnsuitedError as error:
            pytest.skip(str(error))
        torch.testing.assert_close(found, sdpa_reference(*tensors, is_causal=is_causal), atol=4e-3, rtol=4e-3)


def test_each_step_starts_from_a_rung():
    assert [rung.below for rung in ladder.RUNGS.values()] == [None, *ladder.RUNGS][:-1]
    assert {detour.below for detour in ladder.DETOURS.values()} <= set(ladder.RUNGS)


@pytest.mark.parametrize(
    ("spoil", "switches", "error", "words"),
    [
        (torch.Tensor.float, {}, NotImplementedError, "key is torch.float32"),
        (lambda key: key[:, :, :128], {}, NotImplementedError, "of one shape"),
        (lambda key: key.mT.contiguous().mT, {}, NotImplementedError, "contiguous"),
        (torch.clone, {"queries": 128}, ValueError, "tiles of 128"),
        (torch.clone, {"keys": 128}, ValueError, "no more keys than queries"),
    ],
)
def test_what_the_kernel_could_not_read_is_refused(spoil, switches, error, words):
    query, key, value = inputs(tokens=192)
    with pytest.raises(error, match=words):
        ladder.fused(query, spoil(key), value, **switches)
