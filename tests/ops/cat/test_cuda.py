"""Streams, graphs, threads and synchronisation on a GPU, through both launchers."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import kernellab as kl
from tests.ops.cat.cases import check_cat
from tests.tensors import forget_plans, values

pytestmark = pytest.mark.gpu

BUSY_CYCLES = 200_000_000


@pytest.fixture(autouse=True, params=["direct", "triton's"])
def launcher(request, monkeypatch):
    from kernellab.runtime.gpu import launch

    forget_plans(monkeypatch)
    if request.param == "triton's":
        monkeypatch.setattr("kernellab.runtime.backends.TRIED_TRITONS", ())
    elif not launch.launches_directly():
        pytest.skip("this Triton is launched through its own launcher only")


@pytest.fixture(
    params=[3, 40, 800, 1500], ids=["arguments", "small table", "largest queued table", "pinned table"]
)
def tensors(request):
    return [values(20, 16 + index % 40, device="cuda") + index for index in range(request.param)]


def test_the_host_does_not_wait(tensors):
    check_cat(tensors, 1)
    torch.cuda.synchronize()
    torch.cuda._sleep(BUSY_CYCLES * 5)
    asleep = torch.cuda.Event()
    asleep.record()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(20):
            kl.cat(tensors, 1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not asleep.query()


def test_queued_calls_keep_their_own_tables(tensors):
    check_cat(tensors, 1)
    orders = [tensors[shift:] + tensors[:shift] for shift in range(40)] * 3
    torch.cuda._sleep(BUSY_CYCLES)
    results = [kl.cat(order, 1) for order in orders]
    for order, result in zip(orders, results, strict=True):
        assert torch.equal(result, torch.cat(order, 1))


def test_the_current_stream_is_used(tensors):
    check_cat(tensors, 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        tensors[0].fill_(5)
        check_cat(tensors, 1)


@pytest.mark.parametrize("warm", [True, False])
def test_a_graph_replays_after_other_calls(tensors, warm):
    if warm:
        kl.cat(tensors, 1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = kl.cat(tensors, 1)
    for _ in range(3):
        for _ in range(50):
            kl.cat(tensors[::-1], 1)
        for tensor in tensors:
            tensor.normal_()
        graph.replay()
        assert torch.equal(result, torch.cat(tensors, 1))


def test_threads_share_a_plan(tensors):
    copies = [[tensor + shift for tensor in tensors] for shift in range(8)]
    kl.cat(tensors, 1)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda mine: [kl.cat(mine, 1) for _ in range(20)], copies))
    for mine, made in zip(copies, results, strict=True):
        assert (torch.stack(made) == torch.cat(mine, 1)).all()


def test_scratch_memory_is_only_the_table(tensors):
    tensors = [tensor.repeat(100, 1).T for tensor in tensors]
    torch.cuda.reset_peak_memory_stats()
    result = kl.cat(tensors)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 1 << 20
    assert torch.equal(result, torch.cat(tensors))
