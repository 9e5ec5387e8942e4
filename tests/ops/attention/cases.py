"""Inputs for attention, and the comparison of a call and its gradients with the float64 definition."""

import itertools

import pytest
import torch

import kernellab as kl
from kernellab.ops import OPERATIONS

sdpa, varlen = kl.scaled_dot_product_attention, kl.varlen_attention

QUIET_ON_NESTED = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
DTYPES = [torch.float32, torch.float16, torch.bfloat16]

_seeds = itertools.count()


def restart_draws():
    global _seeds
    _seeds = itertools.count()


def normal(*shape, dtype=torch.float32, device="cpu"):
    generator = torch.Generator().manual_seed(next(_seeds))
    return torch.randn(shape, generator=generator).to(device, dtype)


def dense(device, queries, keys, dim=16, dtype=torch.float32, heads=1, shared=None, value_dim=None):
    sizes = (heads, queries, dim), (shared or heads, keys, dim), (shared or heads, keys, value_dim or dim)
    return [normal(1, *size, dtype=dtype, device=device) for size in sizes]


def offsets_of(lengths, device="cpu", first=0, dtype=torch.int32):
    return torch.tensor([*itertools.accumulate(lengths, initial=first)], dtype=dtype, device=device)


def packed(device, lengths, key_lengths=None, spare=0, **sizes):
    """The arguments of `varlen_attention`, with `spare` tokens before and after the sequences."""
    queries = offsets_of(lengths, device, spare)
    keys = queries if key_lengths is None else offsets_of(key_lengths, device, spare, torch.int64)
    tensors = dense(device, int(queries[-1]) + spare, int(keys[-1]) + spare, **sizes)
    tokens = [tensor[0].transpose(0, 1).contiguous() for tensor in tensors]
    return *tokens, queries, keys, max(lengths), max(key_lengths or lengths)


def jagged(tokens, offsets, lengths=None, **known):
    """(tokens, heads, dim) as (batch, heads, ragged tokens, dim)."""
    return torch.nested.nested_tensor_from_jagged(tokens, offsets, lengths, **known).transpose(1, 2)


def elements(tensor):
    if tensor.layout == torch.jagged:
        return tensor.values()
    return torch.cat([part.flatten() for part in tensor.unbind()]) if tensor.is_nested else tensor


def check(function, *arguments, nest=None, slack=1, **keywords):
    """`nest` makes query, key and value from the first three arguments. Gives the output."""
    operation = OPERATIONS[function.__name__]
    given = [tensor.detach().requires_grad_() for tensor in arguments[:3]]
    exact = [tensor.detach().double().requires_grad_() for tensor in given]
    before = [tensor.detach().clone() for tensor in given]
    ours, wide = ((*(nest(*leaves) if nest else leaves), *arguments[3:]) for leaves in (given, exact))
    relative, absolute = operation.tolerance(*ours, **keywords)

    output = function(*ours, **keywords)
    actual, expected = elements(output), elements(operation.reference(*wide, **keywords))
    assert output.dtype == given[0].dtype
    cotangent = normal(*actual.shape, dtype=actual.dtype, device=actual.device)
    actuals = actual, *torch.autograd.grad(actual, given, cotangent, allow_unused=True)
    expecteds = expected, *torch.autograd.grad(expected, exact, cotangent.double(), allow_unused=True)
    for name, got, wanted in zip(("output", "query", "key", "value"), actuals, expecteds, strict=True):
        # A gradient's error grows with the gradient. Small ones are differences of terms of the usual size.
        size = 1 if name == "output" or wanted is None else max(1, float(wanted.square().mean().sqrt()))
        torch.testing.assert_close(
            got if got is None else got.double(),
            wanted,
            rtol=relative,
            atol=absolute * size * (slack if name == "key" else 1),
            msg=lambda message, name=name: f"{name}: {message}",
        )
    assert all(torch.equal(*pair) for pair in zip(given, before, strict=True))
    return output
