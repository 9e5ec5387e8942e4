import numba
import numpy as np
import pytest
import torch

from kernellab.runtime.compat.torch_state import torch_symbol
from kernellab.runtime.cpu import threads
from kernellab.runtime.cpu.memory import call, pointer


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
    monkeypatch.setattr("kernellab.runtime.loading.forked", request.param == "pool")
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
