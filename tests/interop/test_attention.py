"""Attention is where torch's modules, nested tensors and choices of kernel come in."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import kernellab as kl
from kernellab.bench import end_to_end
from kernellab.studies.transformer import Transformer
from kernellab.workloads import build
from tests.interop.test_patch import Tagged

ATTENTION = "scaled_dot_product_attention"
NO_BLOCK = nullcontext()
on_each_device = pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")


@pytest.fixture(params=["redispatch_function", "an older torch"])
def _each_way_inside(request, monkeypatch):
    if request.param == "an older torch":
        monkeypatch.delattr(torch.overrides, "redispatch_function", raising=False)


def layer_and_input(where):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(32, 2, 64, dropout=0, batch_first=True)
    return layer.to(where), torch.randn(2, 5, 32).to(where)


@on_each_device
@pytest.mark.usefixtures("_each_way_inside")
def test_the_attention_in_an_encoder_layer_is_reached_and_the_lost_fusion_reported(where):
    layer, x = layer_and_input(where)
    with torch.no_grad():
        expected = layer.eval()(x)
        with kl.record() as calls, kl.patch() as report:
            result = layer(x)
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4)
    assert report.to_kernellab == {ATTENTION: 1} and "fused path" in repr(report) and "padded" in repr(report)
    assert list(calls.to_frame().code) == ["result = layer(x)"]


@on_each_device
@pytest.mark.usefixtures("_each_way_inside")
@pytest.mark.parametrize("kind", [torch.Tensor, Tagged])
def test_a_layer_patched_inside_its_checkpoint_trains_the_same(where, kind):
    layer, x = layer_and_input(where)

    def gradients(forward):
        loss = checkpoint(forward, x, use_reentrant=False).sin().sum().as_subclass(kind)
        return torch.autograd.grad(loss, list(layer.parameters()))

    report = kl.patch()
    with kl.patch():
        patched = gradients(report(layer))
    torch.testing.assert_close(patched, gradients(layer), rtol=1e-4, atol=1e-4)
    assert report.to_kernellab == {ATTENTION: 2} and "fused path" not in repr(report)


class Recomputed(torch.autograd.Function):
    """Checkpointing as other libraries write it."""

    @staticmethod
    def forward(ctx, function, x):
        ctx.function, ctx.x = function, x.detach().requires_grad_()
        torch.manual_seed(1)
        return function(x)

    @staticmethod
    def backward(ctx, gradient):
        torch.manual_seed(1)
        with torch.enable_grad():
            return None, *torch.autograd.grad(ctx.function(ctx.x), ctx.x, gradient)


@on_each_device
@pytest.mark.parametrize("patched_pass", ["forward", "backward"])
@pytest.mark.parametrize(
    ("checkpointed", "dropout"),
    [
        (partial(checkpoint, use_reentrant=False), 0.0),
        (partial(checkpoint, use_reentrant=True), 0.5),
        (Recomputed.apply, 0.5),
    ],
)
def test_a_checkpoint_is_right_when_only_one_pass_is_patched(where, patched_pass, checkpointed, dropout):
    x = torch.randn(1, 2, 5, 8, device=where, requires_grad=True)

    def attend(x):
        return functional.scaled_dot_product_attention(x, x, x, dropout_p=dropout).sin()

    def gradient(forward=NO_BLOCK, backward=NO_BLOCK):
        torch.manual_seed(0)
        x.grad = None
        with forward:
            loss = checkpointed(attend, x).sum()
        with backward:
            loss.backward()
        return x.grad

    report = kl.patch()
    torch.testing.assert_close(gradient(**{patched_pass: report}), gradient())
    assert not report.to_kernellab and "patch inside the checkpointed function" in repr(report)


def heads_inside(*shape):
    return torch.randn(shape).transpose(-3, -2)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"dropout_p": 0.5},
        {"value": heads_inside(2, 5, 2, 4)},
        {"query": torch.randn(2, 2, 8, 5).mT},
        {"attn_mask": torch.zeros(5, 5)},
        {"attn_mask": torch.zeros(2, 5, 5)},
        dict.fromkeys(("query", "key", "value"), heads_inside(5, 2, 8)),
        dict.fromkeys(("key", "value"), heads_inside(1, 5, 2, 8)),
        dict.fromkeys(("key", "value"), heads_inside(2, 5, 1, 8)),
        dict.fromkeys(("key", "value"), heads_inside(2, 5, 1, 8)) | {"enable_gqa": True},
    ],
)
def test_attentions_result_can_be_viewed_as_torchs_can(changes):
    call = dict.fromkeys(("query", "key", "value"), heads_inside(2, 5, 2, 8)) | changes
    with kl.patch() as report:
        result = functional.scaled_dot_product_attention(**call)
    assert report.to_kernellab and result.stride() == functional.scaled_dot_product_attention(**call).stride()


def test_attention_that_returns_its_weights_is_reported_as_not_reached():
    layer, x = layer_and_input("cpu")
    with kl.record() as calls, kl.patch() as report:
        result = layer.self_attn(x, x, x)
    torch.testing.assert_close(result, layer.self_attn(x, x, x))
    assert (
        report.to_torch == {ATTENTION: 1} and "not reached" in repr(report) and "not reached" in repr(calls)
    )


def test_a_choice_among_torchs_kernels_is_respected():
    x = torch.randn(1, 2, 3, 8, requires_grad=True)
    with kl.patch() as report, sdpa_kernel(SDPBackend.MATH):
        (first,) = torch.autograd.grad(
            functional.scaled_dot_product_attention(x, x, x).sum(), x, create_graph=True
        )
        first.square().sum().backward()
    assert x.grad.any() and not report.to_kernellab and "sdpa_kernel" in repr(report)


@on_each_device
@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
def test_nested_tensors_are_patched_and_replayed_with_their_lengths(layout, where):
    pieces = [torch.randn(length, 2, 8, device=where) for length in (3, 1, 6)]
    x = torch.nested.nested_tensor(pieces, layout=layout).transpose(1, 2)
    with kl.record() as calls, kl.patch() as report:
        result = functional.scaled_dot_product_attention(x, x, x)
    expected = [functional.scaled_dot_product_attention(*[piece.transpose(0, 1)] * 3) for piece in pieces]
    torch.testing.assert_close(list(result.unbind()), expected, rtol=1e-4, atol=1e-4)
    (workload,) = calls
    args, _ = build(workload, where)
    assert report.to_kernellab == {ATTENTION: 1} and [one.layout for one in args] == [layout] * 3
    assert [(part.shape, part.stride()) for part in args[1].unbind()] == [
        (part.shape, part.stride()) for part in x.unbind()
    ]


@on_each_device
def test_the_packages_transformer_generates_the_same(where):
    model = Transformer(vocabulary=64, width=32, heads=2).to(where).eval()
    prompts = model.prompts(3, 9)
    with kl.patch() as report, torch.no_grad():
        tokens, logits = model.generate(prompts, 4), model(prompts)
    assert torch.equal(tokens, model.generate(prompts, 4))
    torch.testing.assert_close(logits, model(prompts), rtol=1e-4, atol=1e-4)
    assert set(report.to_kernellab) == {"cat", "tril", "cumsum", ATTENTION} and not report.to_torch


def test_the_transformers_cache_and_padding_change_nothing():
    model = Transformer(vocabulary=64, width=32, heads=2)
    tokens, cache = model.prompts(2, 8), []
    model(tokens[:, :-1], cache)
    torch.testing.assert_close(model(tokens, cache), model(tokens))
    torch.testing.assert_close(model(tokens[1:, 4:]), model(tokens)[1:])
    assert torch.equal(model.generate(tokens, 3, top_p=1e-6), model.generate(tokens, 3))


def test_the_end_to_end_command_prints_a_table(monkeypatch, capsys):
    layer, x = layer_and_input("cpu")
    monkeypatch.setattr(end_to_end, "own_cases", lambda device: [end_to_end.Case("layer", lambda: layer(x))])
    assert end_to_end.main(["--device", "cpu", "--seconds", "0.02"]) == 0
    (line,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| layer")]
    assert line.count("×") == 2 and "| 1 |" in line
