import os
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import torch

import kernellab as kl
from kernellab.runtime.cpu import threads
from kernellab.runtime.cpu.memory import call, pointer
from kernellab.runtime.torch_state import torch_symbol
from tests.runtime.processes import run


@pytest.fixture(scope="module")
def visit():
    """A kernel that counts visits to each item, and notes the visitor by calling the function in `table`."""

    @numba.cfunc("void(i8, i8, i8, i8, i8)")
    def kernel(table, addresses, target, start, stop):
        for item in range(start, stop):
            pointer(target, np.int64)[item] += 1
            if pointer(table, np.int64)[0]:
                pointer(addresses, np.int64)[item] = call(pointer(table, np.int64)[0], (0,))

    return kernel


@pytest.fixture(params=["openmp", "pool"])
def pool(request, monkeypatch):
    monkeypatch.setattr("kernellab.runtime.torch_state.forked", request.param == "pool")
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize(("total", "parts"), [(1, 9), (7, 0), (1000, 2), (1001, 999)])
def test_every_item_is_done_once_on_torchs_number_of_threads(visit, pool, count, total, parts):
    torch.set_num_threads(count)
    visits, visitors = np.zeros(total, np.int64), np.zeros(total, np.int64)
    who = np.array([torch_symbol("pthread_self")])
    threads.spread(visit.address, who, visitors, visits.ctypes.data, total, parts)
    assert (visits == 1).all()
    assert min(count, parts, total, 2 if who[0] else 1) <= len(set(visitors)) <= count


def test_calls_from_several_threads(pool):
    def work(seed):
        tensors = [torch.full((300, 400 + seed), seed), torch.arange(300 * 500).view(500, 300).T]
        return all(torch.equal(kl.cat(tensors, 1), torch.cat(tensors, 1)) for _ in range(10))

    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(work, range(12)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("in_parent", ["collate(data)", "data[0] + data[1]"])
def test_forked_workers_after_the_parent_used_its_threads(in_parent):
    code = f"""
        import torch, kernellab as kl

        def collate(batch):
            torch.set_num_threads(2)
            return kl.cat(batch).numpy().sum()

        torch.set_num_threads(2)
        data = [torch.full((200_000,), index) for index in range(4)]
        {in_parent}
        loader = torch.utils.data.DataLoader(
            data, 2, num_workers=2, collate_fn=collate, multiprocessing_context="fork", timeout=100
        )
        print(*loader)
    """
    assert run(code) == "200000 1000000"
