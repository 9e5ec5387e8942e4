"""Real sizes, streams, graphs and synchronisation on a GPU."""

import math
import random

import pytest
import torch

import kernellab as kl
from kernellab.ops.attention.gpu.hopper import guards
from kernellab.ops.attention.gpu.tile_sizes import PIECES
from kernellab.ops.attention.torch_ways import varlen_by_torch
from tests.ops.attention.cases import (
    DTYPES,
    QUIET_ON_NESTED,
    check,
    dense,
    jagged,
    normal,
    packed,
    sdpa,
    varlen,
)

pytestmark = [pytest.mark.gpu, QUIET_ON_NESTED]

BUSY_CYCLES = 2_000_000_000
_chance = random.Random(0)
BATCHES = {
    "tiny": [_chance.randint(0, 32) for _ in range(50)],
    "medium": [_chance.randint(0, 256) for _ in range(20)],
    "mixed": [*(_chance.randint(0, 40) for _ in range(600)), 1500, 7, 300],
    "huge": [2100, 2500],
}


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("dim", PIECES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_every_tile(batch, dim, dtype):
    arguments = packed("cuda", BATCHES[batch], spare=5, heads=4, dim=dim, dtype=dtype)
    for causal in (False, True):
        check(varlen, *arguments, is_causal=causal)


@pytest.mark.parametrize("dim", PIECES)
def test_the_plain_tiles_that_hopper_usually_spares(dim, monkeypatch):
    monkeypatch.setattr(guards, "FEWEST_FLOPS", math.inf)
    arguments = packed("cuda", BATCHES["huge"], spare=5, heads=4, dim=dim, dtype=torch.bfloat16)
    for window in ((-1, -1), (2100, 70)):
        check(varlen, *arguments, window_size=window)


@pytest.mark.parametrize("dim", PIECES)
@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_long_rows_with_a_mask_and_grouped_heads(dim, dtype):
    tensors = dense("cuda", 500, 1024, dim, dtype, heads=4, shared=2)
    check(sdpa, *tensors, normal(4, 500, 1024, device="cuda"), enable_gqa=True)


def test_a_list_of_tiles_over_several_windows_of_sequences():
    lengths = [300 if at % 997 == 0 else 65 + at % 7 for at in range(9000)]
    arguments = packed("cuda", lengths, heads=1, dtype=torch.float16)
    assert "longest sequence first" in kl.explain(varlen, *arguments).launches[0].detail
    torch.testing.assert_close(varlen(*arguments), varlen_by_torch(*arguments), atol=2e-3, rtol=2e-3)


def calls():
    """Functions of (tokens, heads, dim) that reach the list of tiles, the copy engine and the uploader."""
    lengths = [3000, *[2] * 600]
    tokens, _, _, offsets, _, longest, _ = packed("cuda", lengths, heads=4, dim=128, dtype=torch.float16)
    strided = torch.nested.as_nested_tensor(list(tokens.split(lengths))).transpose(1, 2)
    functions = [
        lambda tokens: varlen(tokens, tokens, tokens, offsets, offsets, longest, longest),
        lambda tokens: sdpa(*[jagged(tokens, offsets)] * 3).values(),
        lambda tokens: sdpa(*[tokens.transpose(0, 1)] * 3),
        lambda tokens: sdpa(strided, strided, strided).values() + tokens.flatten(),
    ]
    return tokens, functions


def test_the_host_does_not_wait_even_if_the_longest_length_is_unknown():
    tokens, functions = calls()

    def run_all():
        for function in functions:
            function(tokens.requires_grad_()).sum().backward()

    run_all()
    run_all()
    torch.cuda.synchronize()
    torch.cuda._sleep(BUSY_CYCLES)
    asleep = torch.cuda.Event()
    asleep.record()
    torch.cuda.set_sync_debug_mode("error")
    try:
        run_all()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not asleep.query()


def test_a_graph_replays_on_new_values_after_other_calls():
    tokens, functions = calls()
    for function in functions:
        function(tokens)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [function(tokens) for function in functions]
    tokens.normal_()
    expected = [function(tokens) for function in functions]
    graph.replay()
    torch.testing.assert_close(outputs, expected, rtol=0, atol=0)


def test_each_replay_of_a_graph_drops_other_weights():
    tensors = dense("cuda", 40, 40)
    sdpa(*tensors, dropout_p=0.5)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = sdpa(*tensors, dropout_p=0.5)
    graph.replay()
    first = output.clone()
    graph.replay()
    assert not torch.equal(first, output)


def test_memory_is_linear_in_tokens():
    leaves = [tensor.requires_grad_() for tensor in dense("cuda", 32768, 32768, 64, torch.float16)]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    sdpa(*leaves).sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 6 * leaves[0].nbytes


def test_more_elements_than_two_to_the_31_and_more_sequences_than_a_second_grid_axis():
    tokens = torch.randn(2**21 + 64, 16, 64, dtype=torch.float16, device="cuda")
    offsets = torch.arange(0, len(tokens) + 1, 16, device="cuda")
    output = varlen(tokens, tokens, tokens, offsets, offsets, 16, 16)
    last = tokens[-32:].clone()
    assert torch.equal(output[-32:], check(varlen, last, last, last, offsets[:3], offsets[:3], 16, 16))
