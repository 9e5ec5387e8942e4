"""Edge cases with known answers. Query and key are zeros unless given, so all keys weigh the same."""

import pytest
import torch

import kernellab as kl
from tests.ops.attention.cases import DTYPES, check, dense, jagged, normal, offsets_of, packed, sdpa, varlen

INF, NAN = torch.inf, torch.nan


@pytest.fixture(params=[torch.float32, torch.bfloat16, torch.float64], ids=str)
def make(request, device):
    return lambda values: torch.tensor(values, dtype=request.param, device=device)


def average(values, queries, **keywords):
    zeros = values.new_zeros(max(queries, len(values)), 8)
    return sdpa(zeros[:queries], zeros[: len(values)], values[:, None], **keywords)[:, 0].tolist()


def test_a_fully_masked_row_gives_zeros(make):
    visible = make([[1, 1], [0, 0]])
    assert average(make([2, 6]), 2, attn_mask=visible.bool()) == [4, 0]
    assert average(make([2, 6]), 2, attn_mask=visible.log()) == [4, 0]


def test_only_the_last_of_many_keys_is_visible(device):
    values = torch.arange(600.0, device=device)
    assert average(values, 1, attn_mask=values == 599) == [599]


def test_causal_is_aligned_top_left(make):
    assert average(make([2, 4, 6, 8]), 2, is_causal=True) == [2, 3]
    assert average(make([2, 4]), 3, is_causal=True) == [2, 3, 3]


def test_a_nan_query_shows_in_its_own_row(make):
    output = sdpa(make([[NAN] * 8, [0] * 8]), make([[0] * 8] * 2), make([[2], [6]]))
    assert output[0].isnan().all()
    assert output[1].tolist() == [4]


def test_a_hidden_key_may_hold_anything(make):
    key = make([[0] * 8, [NAN] * 8, [INF] * 8])
    assert sdpa(make([[1] * 8]), key, make([[2], [6], [9]]), make([1, 0, 0]).bool()).tolist() == [[2]]


def test_an_empty_sequence(make):
    offsets = offsets_of([2, 0, 1], make([]).device, dtype=torch.int64)
    zeros, values = jagged(make([[[0] * 8]] * 3), offsets), jagged(make([2, 4, 9]).view(3, 1, 1), offsets)
    output = sdpa(zeros, zeros, values, is_causal=True)
    assert [part.flatten().tolist() for part in output.unbind()] == [[2, 3], [], [9]]


@pytest.mark.parametrize("gap", [100, NAN])
def test_gaps_between_sequences(make, gap):
    bounds = make([0, 3, 4]).long(), make([2, 1]).long()
    zeros = jagged(make([[[0] * 8]] * 4), *bounds)
    output = sdpa(zeros, zeros, jagged(make([2, 4, gap, 9]).view(4, 1, 1), *bounds))
    assert [part.flatten().tolist() for part in output.unbind()] == [[3, 3], [9]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=str)
def test_nan_stays_in_its_sequence_in_both_passes(device, dtype):
    *tokens, offsets, _, _, _ = packed(device, [3, 2, 4], dtype=dtype)
    for tensor in tokens:
        tensor[3:5] = NAN
        tensor.requires_grad_()
    output = varlen(*tokens, offsets, offsets, 4, 4)
    for result in (output, *torch.autograd.grad(output, tokens, output)):
        assert result.isnan().any(-1).flatten().tolist() == [False] * 3 + [True] * 2 + [False] * 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_rows_hidden_by_minus_infinity_or_by_the_lowest_number(device, dtype):
    """The lowest number swallows the scores, so such a row is uniform, in the backward pass too."""
    lowest = torch.finfo(dtype).min
    mask = torch.tensor([[lowest] * 3, [-INF] * 3, [0, lowest, -INF]], dtype=dtype, device=device)
    check(sdpa, *dense(device, 3, 3, dtype=dtype), mask)


def test_huge_scores_pick_one_key(device):
    key = torch.eye(8, device=device) * 1e9
    value = normal(8, 8, device=device)
    torch.testing.assert_close(sdpa(key.flip(0), key, value), value.flip(0))


@pytest.mark.parametrize("scale", [0.0, -0.3])
def test_a_scale_that_is_not_positive(device, scale):
    check(sdpa, *dense(device, 5, 70, dtype=torch.float16), scale=scale)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    "shapes",
    [
        [(0, 2, 3, 8)] * 3,
        [(2, 0, 3, 8)] * 3,
        [(0, 8), (3, 8), (3, 8)],
        [(3, 8), (0, 8), (0, 8)],
        [(3, 0), (4, 0), (4, 8)],
        [(3, 8), (4, 8), (4, 0)],
    ],
    ids=["batch", "heads", "queries", "keys", "dim", "value dim"],
)
def test_empty_dims(device, shapes, dtype):
    check(sdpa, *(normal(*shape, dtype=dtype, device=device) for shape in shapes))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_no_sequences_and_sequences_without_keys(device, dtype):
    tokens, none = normal(3, 1, 8, dtype=dtype, device=device), offsets_of([], device)
    assert not varlen(tokens, tokens, tokens, none, none, 0, 0).any()
    check(varlen, *packed(device, [2, 0], [0, 3], dtype=dtype))


def test_float32_is_not_rounded_to_tf32_unless_allowed(device, monkeypatch):
    query, key, value = dense(device, 64, 64, dim=64)
    exact = sdpa(query.double(), key.double(), value.double())
    assert (sdpa(query, key, value) - exact).abs().max() < 4e-6
    if device.type == "cuda" and torch.cuda.get_device_capability() >= (8, 0):
        monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
        assert 1e-5 < (sdpa(query, key, value) - exact).abs().max() < 1e-2


def weights_after_dropout(device, chance, dtype=torch.float32):
    zeros = torch.zeros(2, 64, 8, dtype=dtype, device=device)
    return sdpa(zeros, zeros, torch.eye(64, dtype=dtype, device=device), dropout_p=chance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_dropout_follows_the_seed_and_keeps_the_mean(device, dtype):
    torch.manual_seed(0)
    first, second = (weights_after_dropout(device, 0.25, dtype) for _ in range(2))
    torch.manual_seed(0)
    assert torch.equal(first, weights_after_dropout(device, 0.25, dtype))
    assert first.unique().tolist() == pytest.approx([0, 1 / 48])
    kept = first != 0
    assert kept.double().mean().item() == pytest.approx(0.75, abs=0.02)
    # Independent masks agree in 0.75² + 0.25² of their places.
    for other in (second != 0, kept.roll(1, 0), kept.roll(1, 1), kept.roll(1, 2), kept.mT):
        assert (kept == other).double().mean().item() == pytest.approx(0.625, abs=0.03)
    assert not weights_after_dropout(device, 1.0, dtype).any()


@pytest.mark.triton
def test_a_backward_pass_may_run_on_another_back_end():
    leaves = [tensor.requires_grad_() for tensor in dense("cpu", 5, 9, dtype=torch.float16)]
    gradients = []
    for forward, backward in (("auto", "auto"), ("auto", "triton"), ("triton", "auto")):
        torch.manual_seed(0)
        with kl.backend(forward):
            output = sdpa(*leaves, dropout_p=0.5)
        with kl.backend(backward):
            gradients.append(torch.autograd.grad(output.sum(), leaves))
    torch.testing.assert_close(gradients[1:], gradients[:1] * 2, atol=5e-3, rtol=0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_same_bits_on_every_run(place, dtype):
    arguments = packed(place, [300, 5, 64, 1, 17], dim=64, heads=4, shared=2, dtype=dtype)
    leaves = [tensor.requires_grad_() for tensor in arguments[:3]]
    runs = []
    for _ in range(4):
        output = varlen(*arguments, is_causal=True, enable_gqa=True)
        runs.append((output, *torch.autograd.grad(output, leaves, output)))
    torch.testing.assert_close(runs[1:], runs[:1] * 3, rtol=0, atol=0)
