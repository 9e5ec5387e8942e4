"""The current stream, graphs and no waiting: with and without a plan, and through both launchers."""

import pytest
import torch

from tests.ops.contract.examples import Example, each_operation, gradients
from tests.tensors import forget_plans, without_plans

pytestmark = [pytest.mark.gpu, each_operation]

BUSY_CYCLES = 100_000_000


@pytest.fixture(params=["no plan", "a plan", "a plan and Triton's launcher"])
def example(request, name, monkeypatch):
    if request.param == "no plan":
        with without_plans():
            yield Example(name, "cuda")
        return
    forget_plans(monkeypatch)
    if "launcher" in request.param:
        monkeypatch.setattr("kernellab.runtime.backends.TRIED_TRITONS", ())
    yield Example(name, "cuda")


def test_both_passes_are_queued_on_the_current_stream_and_the_host_does_not_wait(example):
    torch.cuda.synchronize()  # The example was made on another stream.
    with torch.cuda.stream(torch.cuda.Stream()):
        leaves = example.leaves()
        expected = gradients(example.ours, leaves)
        with torch.no_grad():
            for leaf in leaves:
                leaf.zero_()
            torch.cuda.synchronize()
            torch.cuda._sleep(BUSY_CYCLES)
            asleep = torch.cuda.Event()
            asleep.record()
            for leaf, tensor in zip(leaves, example.tensors, strict=True):
                leaf.copy_(tensor)
        torch.cuda.set_sync_debug_mode("error")
        try:
            results, found = example.results(*leaves), gradients(example.ours, leaves)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert not asleep.query()
        example.assert_right(results, *example.tensors)
        torch.testing.assert_close(found, expected)


def test_a_graph_replays_on_new_values(example):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = example.results(*example.tensors)
    for _ in range(3):
        for tensor in example.tensors:
            tensor.sin_()
        graph.replay()
        example.assert_right(results, *example.tensors)
