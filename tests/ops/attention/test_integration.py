"""Attention with autograd, autocast, `torch.func`, `torch.compile`, subclasses, threads and a real model."""

import pytest
import torch
from torch import nn
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.functional import cross_entropy
from torch.nn.functional import scaled_dot_product_attention as torch_attention

import kernellab as kl
from kernellab.ops.attention.problem import SDPA, SHARED_BOUNDS, VARLEN, Options
from tests.compiling import compile_and_collect
from tests.ops.attention.cases import QUIET_ON_NESTED, dense, jagged, normal, offsets_of, packed, sdpa, varlen

pytestmark = QUIET_ON_NESTED


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    return request.param


def with_gradients(function, *arguments):
    leaves = [tensor.detach().requires_grad_() for tensor in arguments[:3]]
    output = function(*leaves, *arguments[3:])
    return output, *torch.autograd.grad(output.sin().sum(), leaves)


def test_neither_pass_calls_torchs_attention_or_products(place):
    with torch.autograd.profiler.profile() as profile:
        with_gradients(sdpa, *dense(place, 5, 7))
    names = {event.name for event in profile.function_events if event.name.startswith("aten::")}
    assert "aten::sin" in names
    assert not [
        name for name in names if any(part in name for part in ("attention", "mm", "softmax", "clone"))
    ]


def test_a_second_derivative_raises(place):
    query, key, value = (tensor.requires_grad_() for tensor in dense(place, 3, 3))
    (gradient,) = torch.autograd.grad(sdpa(query, key, value).sum(), query, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        gradient.square().sum().backward()


def test_changed_offsets_are_noticed_in_the_backward_pass(place):
    query, *others = packed(place, [2, 3])
    output = varlen(query.requires_grad_(), *others)
    others[2][1] = 3
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


@pytest.mark.parametrize("transform", [torch.func.vmap, torch.func.jacrev, torch.func.jacfwd])
def test_func_transforms_take_the_unfused_path(place, transform):
    query, key, value = (tensor[0] for tensor in dense(place, 3, 4, dim=4, heads=2))
    ours = transform(lambda query: sdpa(query, key[0], value[0]))(query)
    theirs = transform(lambda query: (query @ key[0].T / 2).softmax(-1) @ value[0])(query)
    torch.testing.assert_close(ours, theirs)


def test_autocast(place):
    query, key, value = dense(place, 3, 4)
    with torch.autocast(place, torch.bfloat16):
        output = sdpa(query, key.bfloat16(), value)
        assert kl.explain(sdpa, query, key.bfloat16(), value).copied == ("query", "value")
        assert sdpa(query.double(), key.double(), value.double()).dtype == torch.float64
    assert torch.equal(output, sdpa(query.bfloat16(), key.bfloat16(), value.bfloat16()))


def test_meta_tensors_subclasses_and_inference_mode():
    class Tagged(torch.Tensor):
        pass

    query, key, value = dense("cpu", 3, 4, value_dim=5)
    assert sdpa(*dense("meta", 3, 4, value_dim=5)).shape == (1, 1, 3, 5)
    tagged = sdpa(query.as_subclass(Tagged).requires_grad_(), key, value)
    assert (type(tagged), tagged.requires_grad) == (Tagged, True)
    with torch.inference_mode():
        assert torch.equal(tagged, sdpa(nn.Parameter(query), key, value))


@pytest.mark.parametrize("keys", [3, 5])
@pytest.mark.parametrize("bias", [causal_lower_right, causal_upper_left])
def test_torchs_causal_biases(bias, keys):
    arguments = (*dense("cpu", 3, keys), bias(3, keys))
    expected = torch_attention(*arguments)
    torch.testing.assert_close(sdpa(*arguments), expected)
    assert kl.explain(sdpa, *arguments).path == "fused"
    with kl.patch():
        torch.testing.assert_close(torch.nn.functional.scaled_dot_product_attention(*arguments), expected)


def test_batches_of_gradients_through_a_fused_call():
    query, _, value = dense("cpu", 3, 3)
    jacobian = torch.autograd.functional.jacobian
    ours, theirs = (
        jacobian(lambda query, attend=attend: attend(query, query, value), query, vectorize=True)
        for attend in (sdpa, torch_attention)
    )
    torch.testing.assert_close(ours, theirs)

    def pull_back(output):
        pull = torch.func.vmap(lambda gradient: torch.autograd.grad(output, query, gradient)[0])
        return pull(torch.eye(output.numel()).view(-1, *output.shape))

    query.requires_grad_()
    torch.testing.assert_close(pull_back(sdpa(query, query, value)).view_as(theirs), theirs)
    with pytest.raises(NotImplementedError, match="with dropout"):
        pull_back(sdpa(query, query, value, dropout_p=0.5))


def test_opcheck(place):
    query, key, value = (tensor.requires_grad_() for tensor in dense(place, 3, 4, heads=2, shared=1))
    mask, seed = normal(3, 4, device=place), torch.tensor([5], device=place)
    *tokens, offsets, _, _, _ = packed(place, [2, 3], heads=2)
    ragged = [*(tensor.requires_grad_() for tensor in tokens), offsets]
    masked = Options(SDPA, 0.5, False, None, False, has_mask=True, keeps_statistics=True)
    windowed = Options(VARLEN, 0.0, True, 0.5, False, False, (1, 0), SHARED_BOUNDS, 3, 3, True)
    for arguments in [([query, key, value, mask, seed], *masked), (ragged, *windowed)]:
        results = torch.library.opcheck(torch.ops.kernellab.attention.default, arguments)
        assert set(results.values()) == {"SUCCESS"}
    plain = [tensor.detach() for tensor in ragged]
    output, statistics = torch.ops.kernellab.attention(plain, *windowed)
    backward = ([*plain, output, statistics, output.cos()], *windowed)
    assert set(torch.library.opcheck(torch.ops.kernellab.attention_backward.default, backward).values()) == {
        "SUCCESS"
    }


def through_jagged(query, key, value, offsets, *_):
    return sdpa(*(jagged(tokens, offsets) for tokens in (query, key, value)), is_causal=True).values()


def through_dense(query, key, value, *_):
    return sdpa(*(tokens.transpose(0, 1) for tokens in (query, key, value)), query[:, 0, 0].detach() > 0)


@pytest.mark.parametrize("function", [varlen, through_jagged, through_dense])
def test_compiles_whole_and_once_for_all_lengths(place, function):
    compiled, graphs = compile_and_collect(function)
    counts = []
    for lengths in ([5, 6, 7], [9, 2, 3, 11, 4]):
        query, key, value, offsets, _, longest, _ = packed(place, lengths, heads=2)
        arguments = (query, key, value, offsets, offsets, longest, longest)
        torch.testing.assert_close(*(with_gradients(each, *arguments) for each in (compiled, function)))
        counts.append(len(graphs))
    assert counts[0] == counts[1]
    assert "kernellab.attention" in graphs[-1].code


def test_the_unfused_path_and_jagged_arguments_compile(place):
    torch.compiler.reset()
    tokens, offsets = normal(9, 2, 8, device=place).double(), offsets_of([4, 5], place, dtype=torch.int64)
    query = jagged(tokens, offsets, min_seqlen=4, max_seqlen=5)
    compiled = torch.compile(sdpa, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(*(each(query, query, query).values() for each in (compiled, sdpa)))


@pytest.mark.gpu
def test_inductor_keeps_one_dropout_mask_for_both_passes():
    torch.compiler.reset()
    zeros, identity = torch.zeros(2, 64, 8, device="cuda"), torch.eye(64, device="cuda", requires_grad=True)
    compiled = torch.compile(lambda value: sdpa(zeros, zeros, value, dropout_p=0.5), fullgraph=True)
    weights = compiled(identity)
    weights.sum().backward()
    torch.testing.assert_close(identity.grad[:, 0], weights.sum((0, 1)))
    assert not torch.equal(weights, compiled(identity))


class Transformer(nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.attend = attend
        self.embedding, self.head = nn.Embedding(16, 32), nn.Linear(32, 16)
        self.projections = nn.ModuleList(nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 96)) for _ in range(2))
        self.mixers = nn.ModuleList(
            nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32)) for _ in range(2)
        )

    def forward(self, words, offsets):
        stream = self.embedding(words)
        for projection, mixer in zip(self.projections, self.mixers, strict=True):
            stream = stream + mixer(
                self.attend(*projection(stream).view(-1, 3, 2, 16).unbind(1), offsets).flatten(1)
            )
        return self.head(stream)


def by_torch(query, key, value, offsets):
    sides = (tokens.transpose(0, 1).split(offsets.diff().tolist(), 1) for tokens in (query, key, value))
    outputs = [torch_attention(*sequence, is_causal=True) for sequence in zip(*sides, strict=True)]
    return torch.cat(outputs, 1).transpose(0, 1)


def loss_curve(attend, device):
    """The task is to name the first word of one's own sequence, which takes attention."""
    torch.manual_seed(0)
    model = Transformer(attend).to(device)
    optimiser, losses = torch.optim.Adam(model.parameters(), 3e-3), []
    for _ in range(60):
        lengths = torch.randint(1, 12, (12,))
        words, offsets = (
            torch.randint(8, (int(lengths.sum()),)),
            offsets_of(lengths.tolist(), dtype=torch.int64),
        )
        targets = words[offsets[:-1]].repeat_interleave(lengths)
        words[offsets[:-1]] += 8
        loss = cross_entropy(model(words.to(device), offsets.to(device)), targets.to(device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def test_a_transformer_trains_on_ragged_batches_as_it_does_with_torch(place):
    theirs = loss_curve(by_torch, place)
    assert theirs[-1] < theirs[0] / 10
    for attend in (
        lambda *arguments: varlen(*arguments, arguments[-1], 11, 11, is_causal=True),
        lambda *arguments: through_jagged(*arguments).transpose(0, 1),
    ):
        assert loss_curve(attend, place) == pytest.approx(theirs, abs=1e-4)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_flops_are_counted_as_for_torchs_fused_kernels(place):
    from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count

    tensors = [tensor.requires_grad_() for tensor in dense(place, 5, 7, heads=3, value_dim=8)]
    shapes = [tensor.shape for tensor in tensors]
    with FlopCounterMode(display=False) as counter:
        output = sdpa(*tensors)
        forward = counter.get_total_flops()
        output.backward(output.detach())
    assert forward == sdpa_flop_count(*shapes)
    assert counter.get_total_flops() - forward == sdpa_backward_flop_count(output.shape, *shapes)
    with FlopCounterMode(display=False) as counter:
        varlen(*packed(place, [2, 3]))
    assert counter.get_total_flops() == 2 * (2 * 2 + 3 * 3) * (16 + 16)
