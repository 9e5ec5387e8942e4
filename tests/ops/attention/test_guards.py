"""The guards, the unfused path behind them, and what bad input raises."""

import pytest
import torch

import kernellab as kl
from kernellab.ops.attention import guards
from kernellab.ops.attention.problem import SDPA, Options, describe
from kernellab.runtime.guards import Guard
from tests.ops.attention.cases import QUIET_ON_NESTED, check, dense, jagged, normal, packed, sdpa, varlen

pytestmark = QUIET_ON_NESTED


def ones(*shape, **keywords):
    return torch.ones(shape, **keywords)


REFUSED = {
    "dtype": lambda device: dense(device, 3, 4, dtype=torch.float64),
    "head dim": lambda device: dense(device, 3, 4, value_dim=257, dtype=torch.bfloat16),
    "paired heads": lambda device: [normal(heads, 3, 8, device=device) for heads in (6, 2, 3)],
    "constant mask": lambda device: [*dense(device, 3, 4), normal(3, 4, device=device).requires_grad_()],
}


@pytest.mark.parametrize("guard", REFUSED)
def test_a_refused_call_is_named_and_right(device, guard):
    arguments = REFUSED[guard](device)
    explanation = kl.explain(sdpa, *arguments, enable_gqa=True)
    assert explanation.path == "unfused"
    assert [verdict.guard for verdict in explanation.guards if not verdict.passed] == [guard]
    assert explanation.refused[0].reason.startswith(guard)
    for shown in (str(explanation), explanation._repr_html_()):
        assert all(each.name in shown for each in guards.GUARDS)
    check(sdpa, *arguments, enable_gqa=True)


def test_too_many_tokens_are_refused():
    long = ones(1, 1, device="meta").expand(2**31, 1)
    assert kl.explain(sdpa, long[:1], long, long).refused[0].reason.startswith("token count")


def test_a_mask_gets_its_gradient_and_needs_none_under_no_grad(device):
    arguments = [tensor.double().requires_grad_() for tensor in REFUSED["constant mask"](device)]
    assert torch.autograd.gradcheck(sdpa, arguments, fast_mode=True)
    arguments = REFUSED["constant mask"](device)
    with torch.no_grad():
        assert kl.explain(sdpa, *arguments).path == "fused"
        sdpa(*arguments)
    assert torch.autograd.grad(sdpa(*arguments).square().sum(), arguments[3])[0].any()


def test_the_chain_stops_at_the_first_failure_and_builds_no_message(monkeypatch):
    asked = []

    def guard(name, holds):
        return Guard(name, lambda call: asked.append(name) or holds, lambda call: pytest.fail("a message"))

    monkeypatch.setattr(guards, "GUARDS", (guard("a", True), guard("b", False), guard("c", True)))
    problem = describe((ones(2, 2),) * 3, Options(SDPA, 0.0, False, None, False))
    assert (guards.choose_path(problem), asked) == ("unfused", ["a", "b"])


X = ones(2, 3, 8)
EDGES = torch.tensor([0, 1, 2])
JAGGED = jagged(X, EDGES)


def strided(*shapes):
    return torch.nested.nested_tensor([ones(*shape) for shape in shapes])


def with_gaps(offsets, lengths):
    return [jagged(ones(4, 1, 8), torch.tensor(offsets), torch.tensor(lengths))] * 3


BAD = [
    (TypeError, "key must be a Tensor", sdpa, lambda: (X, [1.0], X), {}),
    (TypeError, "attn_mask must be a Tensor", sdpa, lambda: (X, X, X, 0.5), {}),
    (TypeError, "is_causal must be a bool", sdpa, lambda: (X, X, X), {"is_causal": 1}),
    (TypeError, "scale must be a float", sdpa, lambda: (X, X, X), {"scale": "1"}),
    (RuntimeError, "dropout_p must be between", sdpa, lambda: (X, X, X), {"dropout_p": 1.5}),
    (RuntimeError, "query must be float16", sdpa, lambda: (X.int(),) * 3, {}),
    (RuntimeError, "same dtype, but value is", sdpa, lambda: (X, X, X.half()), {}),
    (RuntimeError, "same device, but key is on meta", sdpa, lambda: (X, X.to("meta"), X), {}),
    (RuntimeError, r"query must be \(..., tokens, dim\)", sdpa, lambda: (ones(8), X, X), {}),
    (RuntimeError, "same head dim, but got 8 and 4", sdpa, lambda: (X, X[..., :4], X), {}),
    (RuntimeError, "as many tokens, but got 3 and 2", sdpa, lambda: (X, X, X[:, :2]), {}),
    (RuntimeError, "batch dims", sdpa, lambda: (ones(2, 1, 3, 8), ones(3, 1, 3, 8), X), {}),
    (RuntimeError, "without enable_gqa", sdpa, lambda: (ones(4, 3, 8), X, X), {}),
    (RuntimeError, "must divide", sdpa, lambda: (ones(3, 3, 8), X, X), {"enable_gqa": True}),
    (RuntimeError, "attn_mask must be bool", sdpa, lambda: (X, X, X, ones(3, 3).long()), {}),
    (RuntimeError, "attn_mask must broadcast", sdpa, lambda: (X, X, X, ones(3, 2)), {}),
    (NotImplementedError, "value must be a dense strided", sdpa, lambda: (X, X, X.to_sparse()), {}),
    (ValueError, "all be dense or all nested", sdpa, lambda: (X, JAGGED, JAGGED), {}),
    (ValueError, "attn_mask must be None", sdpa, lambda: (JAGGED, JAGGED, JAGGED, X), {}),
    (ValueError, "its dim 1 of 4 is ragged", sdpa, lambda: (JAGGED.transpose(1, 2),) * 3, {}),
    (
        RuntimeError,
        "sequence 0 has 1 and 2",
        sdpa,
        lambda: (JAGGED, JAGGED, jagged(X, EDGES.clamp(0, 1) * 2)),
        {},
    ),
    (RuntimeError, "do not overlap", sdpa, lambda: with_gaps([0, 1, 4], [2, 2]), {}),
    (RuntimeError, "within the 4 tokens", sdpa, lambda: with_gaps([0, 3, 4], [2, 2]), {}),
    (RuntimeError, "do not overlap", sdpa, lambda: with_gaps([0, 3, 4], [2, -1]), {}),
    (RuntimeError, "only the tokens", sdpa, lambda: (strided((2, 8), (2, 4)),) * 3, {}),
    (RuntimeError, "equal lengths", sdpa, lambda: (*[strided((3, 8))] * 2, strided((2, 8))), {}),
    (RuntimeError, r"\(tokens, heads, dim\)", varlen, lambda: (X[0], X, X, EDGES, EDGES, 1, 1), {}),
    (NotImplementedError, "a nested tensor", varlen, lambda: (JAGGED, X, X, EDGES, EDGES, 1, 1), {}),
    (TypeError, "cu_seqlens_k must be a Tensor", varlen, lambda: (X, X, X, EDGES, None, 1, 1), {}),
    (TypeError, "max_seqlen_q must be an int", varlen, lambda: (X, X, X, EDGES, EDGES, 1.0, 1), {}),
    (ValueError, "max_seqlen_k must not be negative", varlen, lambda: (X, X, X, EDGES, EDGES, 1, -1), {}),
    (RuntimeError, "max_seqlen_k must be at least", varlen, lambda: (X, X, X, EDGES, EDGES, 1, 0), {}),
    (RuntimeError, "cu_seqlens_k must be an int32", varlen, lambda: (X, X, X, EDGES, EDGES * 1.0, 1, 1), {}),
    (RuntimeError, "not empty", varlen, lambda: (X, X, X, EDGES[:0], EDGES[:0], 1, 1), {}),
    (RuntimeError, "as many sequences", varlen, lambda: (X, X, X, EDGES, EDGES[:2], 1, 1), {}),
    (RuntimeError, "cu_seqlens_q must give", varlen, lambda: (X, X, X, EDGES.flip(0), EDGES, 1, 1), {}),
    (RuntimeError, "cu_seqlens_k must give", varlen, lambda: (X, X, X, EDGES, EDGES + 2**32, 1, 1), {}),
    (RuntimeError, "must give", varlen, lambda: (*[X.double()] * 3, EDGES - 1, EDGES, 1, 1), {}),
]


@pytest.mark.parametrize(
    ("kind", "words", "function", "arguments", "keywords"), BAD, ids=[bad[1] for bad in BAD]
)
def test_bad_input_raises_in_the_call_and_in_explain(kind, words, function, arguments, keywords):
    with pytest.raises(kind, match=words):
        function(*arguments(), **keywords)
    with pytest.raises(kind, match=words):
        kl.explain(function, *arguments(), **keywords)


def test_lengths_are_checked_on_every_call_on_the_cpu():
    arguments = packed("cpu", [2, 3])
    varlen(*arguments)
    arguments[3][-1] = 6
    with pytest.raises(RuntimeError, match="within the 5 tokens"):
        varlen(*arguments)
