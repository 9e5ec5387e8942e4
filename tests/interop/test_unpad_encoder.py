"""`kl.unpad` on torch's own encoder, which needs no transformers."""

import copy

import pytest
import torch
from torch import nn

import kernellab as kl

pytestmark = pytest.mark.filterwarnings("error:unpad", "ignore:enable_nested_tensor")
LENGTH = 20
DISTANCES = torch.arange(LENGTH) - torch.arange(LENGTH)[:, None]


def encoder(kind=nn.TransformerEncoderLayer, **options):
    torch.manual_seed(0)
    return nn.TransformerEncoder(kind(32, 4, 48, dropout=0.0, **options), 2, nn.LayerNorm(32))


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "hidden", [None, DISTANCES > 0, DISTANCES.abs() > 3], ids=["all", "causal", "window"]
)
@pytest.mark.parametrize("modern", [False, True])
def test_outputs_and_gradients_match(modern, hidden, where):
    padded = encoder(batch_first=modern, norm_first=modern).to(where)
    real = torch.arange(LENGTH, device=where) < torch.tensor([LENGTH, 1, 7], device=where)[:, None]
    real[2] = real[2].flip(0)
    places = (real if modern else real.T)[..., None]
    x, weights = torch.randn(2, *places.shape[:2], 32, device=where)
    results = []
    for model in (kl.unpad(copy.deepcopy(padded)), padded):
        source = x.clone().requires_grad_()
        result = model(source, None if hidden is None else hidden.to(where), ~real)
        gradients = torch.autograd.grad((result * places * weights).sum(), [source, *model.parameters()])
        results.append((result * places if model is padded else result, gradients))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_a_mask_that_is_no_window_runs_padded():
    padded = encoder(batch_first=True)
    arguments = torch.randn(2, LENGTH, 32), DISTANCES % 2 == 1, DISTANCES[:2] > 10
    with pytest.warns(UserWarning, match="neither causal nor a sliding window"):
        assert torch.equal(kl.unpad(copy.deepcopy(padded))(*arguments), padded(*arguments))


def test_a_layer_with_ways_of_its_own_is_refused():
    class Smoothed(nn.TransformerEncoderLayer):
        def _ff_block(self, x):
            return x.cumsum(0)

    with pytest.raises(ValueError, match="its Smoothed has a _ff_block of its own"):
        kl.unpad(encoder(Smoothed))
    with pytest.raises(ValueError, match=r"try kl\.unpad\(model\.encoder\)"):
        kl.unpad(nn.Transformer(8, 2, 1, 1, 8))
