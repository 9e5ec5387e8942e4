"""Programs that wait for each other, among other work on a GPU: streams, graphs and synchronisation."""

import pytest
import torch

import kernellab as kl
from tests.ops.scan.cases import NAMES, assert_right, numbers
from tests.tensors import forget_plans

pytestmark = pytest.mark.gpu

BUSY_CYCLES = 500_000_000


@pytest.fixture(params=[(2**23 + 5,), (2**17, 32), (2**15, 131)], ids=["one line", "columns", "runs"])
def tensor(request):
    return numbers("cumsum", *request.param, device="cuda")


def test_a_thousand_repeats_on_a_busy_gpu_give_the_same_bits(tensor):
    first, matrix = kl.cumsum(tensor, 0), torch.randn(2048, 2048, device="cuda")
    assert_right("cumsum", first, tensor, 0)
    other, changed = torch.cuda.Stream(), torch.zeros((), dtype=torch.bool, device="cuda")
    other.wait_stream(torch.cuda.current_stream())
    for _ in range(1000):
        with torch.cuda.stream(other):
            matrix @ matrix
        changed |= (kl.cumsum(tensor, 0).view(torch.int32) != first.view(torch.int32)).any()
    torch.cuda.synchronize()
    assert not changed


def test_two_scans_at_once(tensor):
    inputs, streams = (tensor, tensor.flip(0)), (torch.cuda.Stream(), torch.cuda.Stream())
    expected = [kl.cumsum(input, 0) for input in inputs]
    torch.cuda.synchronize()
    results = []
    for input, stream in zip(inputs, streams, strict=True):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(BUSY_CYCLES // 10)
            results.append([kl.cumsum(input, 0) for _ in range(20)])
    torch.cuda.synchronize()
    assert all(
        torch.equal(one, wanted) for some, wanted in zip(results, expected, strict=True) for one in some
    )


@pytest.mark.parametrize("name", NAMES)
def test_the_host_does_not_wait_forwards_or_backwards(tensor, name):
    def both_ways():
        result = getattr(kl, name)(tensor.requires_grad_(), 0)
        torch.autograd.grad((result[0] if isinstance(result, tuple) else result).sum(), tensor)

    both_ways()
    torch.cuda.synchronize()
    torch.cuda._sleep(BUSY_CYCLES)
    asleep = torch.cuda.Event()
    asleep.record()
    torch.cuda.set_sync_debug_mode("error")
    try:
        both_ways()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not asleep.query()


@pytest.mark.parametrize("launcher", ["direct", "triton's"])
def test_a_graph_replays_on_new_values(tensor, launcher, monkeypatch):
    forget_plans(monkeypatch)
    if launcher == "triton's":
        monkeypatch.setattr("kernellab.runtime.backends.TRIED_TRITONS", ())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        sums, highest = kl.cumsum(tensor, 0), kl.cummax(tensor, 0)
    for _ in range(3):
        tensor.copy_(tensor.roll(7, 0))
        expected = kl.cumsum(tensor, 0), *kl.cummax(tensor, 0)
        graph.replay()
        assert all(map(torch.equal, (sums, *highest), expected))
