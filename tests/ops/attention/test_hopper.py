"""The warp-specialised kernels on a Hopper card. Gluon has no interpreter, so nothing else can run them."""

import random

import pytest
import torch

import kernellab as kl
from kernellab.ops.attention import general, plan
from kernellab.ops.attention.gpu.hopper import guards
from tests.ops.attention.cases import QUIET_ON_NESTED, check, dense, jagged, normal, packed, sdpa, varlen

pytestmark = [pytest.mark.gpu, QUIET_ON_NESTED]

HALF = torch.bfloat16
DIMS = [(dim, dim) for dim in (24, 40, 64, 72, 80, 96, 128, 160, 256)] + [(192, 128), (64, 128)]
LENGTHS = [
    edge + past for edge in (0, 32, 64, 128, 192, 256, 384, 640) for past in (-1, 0, 1) if edge + past > 0
]


@pytest.fixture(autouse=True)
def _on_hopper():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper card")


@pytest.fixture
def _at_any_length(monkeypatch):
    monkeypatch.setattr(guards, "SHORTEST", 0)
    monkeypatch.setattr(guards, "FEWEST_FLOPS", 0)
    for module in (plan, general):
        monkeypatch.setattr(module, "plan_decoding", lambda *_: None)


def checked(function, *arguments, slack=1, **keywords):
    assert guards.WARP_SPECIALISED in kl.explain(function, *arguments, **keywords).launches[0].detail
    return check(function, *arguments, slack=slack, **keywords)


def both_passes(function, *arguments, **keywords):
    inputs = [tensor.detach().requires_grad_() for tensor in arguments[:3]]
    output = function(*inputs, *arguments[3:], **keywords)
    return output.detach(), *torch.autograd.grad(output, inputs, output.detach())


@pytest.mark.usefixtures("_at_any_length")
@pytest.mark.parametrize(("dim", "value_dim"), DIMS)
def test_every_edge_of_a_tile(dim, value_dim):
    chance, sizes = random.Random(dim), {"dim": dim, "value_dim": value_dim, "dtype": HALF}
    keys = chance.sample(LENGTHS, len(LENGTHS))
    for causal in (False, True):
        arguments = packed("cuda", [*LENGTHS, 0, 9], [*keys, 9, 0], spare=70, heads=4, shared=2, **sizes)
        checked(varlen, *arguments, is_causal=causal, enable_gqa=True, slack=2)
    for queries, count in zip(LENGTHS, keys, strict=True):
        if min(queries, count) > 1:
            checked(sdpa, *dense("cuda", queries, count, heads=2, **sizes), is_causal=chance.random() < 0.5)


@pytest.mark.usefixtures("_at_any_length")
@pytest.mark.parametrize("dim", [64, 128])
def test_windows(dim):
    arguments = packed(
        "cuda", [700, 129, 300, 64], [700, 500, 100, 65], heads=2, dim=dim, dtype=torch.float16
    )
    for window in ((0, 0), (63, 0), (128, 0), (200, 70), (-1, 129), (65, -1)):
        for causal in (False, True):
            checked(varlen, *arguments, is_causal=causal, window_size=window, slack=2)


@pytest.mark.parametrize("lengths", [[1500, 1400, 1601], [4000, *[300] * 6, 0, 1]], ids=["even", "listed"])
def test_more_jobs_than_programs_give_the_same_bits_every_time(lengths):
    arguments = packed("cuda", lengths, spare=3, heads=16, shared=2, dim=128, dtype=HALF)
    keywords = {"is_causal": True, "enable_gqa": True}
    # A layout's first call has no plan.
    unplanned = varlen(*arguments, **keywords)
    assert torch.equal(checked(varlen, *arguments, **keywords), unplanned)
    first = both_passes(varlen, *arguments, **keywords)
    for _ in range(10):
        assert all(map(torch.equal, first, both_passes(varlen, *arguments, **keywords)))


@pytest.mark.usefixtures("_at_any_length")
def test_a_sequence_never_reads_its_neighbours_or_the_columns_beside_it():
    *tensors, offsets, _, longest, _ = packed("cuda", [100, 333, 50], heads=2, dim=64, dtype=HALF)
    narrow = [tensor[..., :40] for tensor in tensors]
    clean = both_passes(varlen, *narrow, offsets, offsets, longest, longest)
    for tensor in tensors:
        tensor[:100] = tensor[433:] = tensor[..., 40:] = torch.nan
    for ours, expected in zip(
        both_passes(varlen, *narrow, offsets, offsets, longest, longest), clean, strict=True
    ):
        assert torch.equal(ours[100:433], expected[100:433])


@pytest.mark.usefixtures("_at_any_length")
def test_layouts():
    def new(*shape):
        return normal(*shape, dtype=HALF, device="cuda")

    checked(sdpa, *new(2, 300, 3, 4, 64).permute(2, 0, 3, 1, 4), is_causal=True)
    checked(sdpa, new(3, 4, 300, 64), new(1, 4, 200, 64), new(3, 1, 200, 64), slack=2)
    checked(sdpa, *(new(2, 3, 2, 130, 64).transpose(0, 1) for _ in range(3)))
    *tensors, offsets, _, _, _ = packed("cuda", [200, 300, 140], heads=2, dim=64, dtype=HALF)
    lengths = torch.tensor([129, 300, 1], device="cuda")
    check(sdpa, *tensors, nest=lambda *leaves: [jagged(leaf, offsets, lengths) for leaf in leaves])


@pytest.mark.usefixtures("_at_any_length")
def test_a_value_with_offsets_of_its_own():
    query, key, _, offsets, _, _, _ = packed("cuda", [200, 300], heads=2, dim=64, dtype=HALF)
    value, starts = normal(564, 2, 64, dtype=HALF, device="cuda"), (offsets, offsets, offsets + 64)
    check(sdpa, query, key, value, nest=lambda *leaves: list(map(jagged, leaves, starts)))


def test_the_gradient_of_a_sum_is_that_of_its_ones():
    inputs = [tensor.requires_grad_() for tensor in dense("cuda", 2048, 2048, 64, HALF, heads=8)]
    output = sdpa(*inputs)
    expected = torch.autograd.grad(output, inputs, torch.ones_like(output), retain_graph=True)
    assert all(map(torch.equal, torch.autograd.grad(output.sum(), inputs), expected))


def test_a_graph_replays_with_new_values_and_lengths():
    arguments = packed("cuda", [3000, 500, 1200, 400], heads=16, dim=128, dtype=HALF)
    assert guards.WARP_SPECIALISED in kl.explain(varlen, *arguments).launches[0].detail
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.graph(graph, stream=stream):
        results = both_passes(varlen, *arguments, is_causal=True)
    for cut in (2000, 2999):
        arguments[0].neg_()
        arguments[3][1] = cut
        graph.replay()
        assert all(map(torch.equal, results, both_passes(varlen, *arguments, is_causal=True)))
