"""Several threads at once, and `DataLoader` workers."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import NamedTuple

import pytest
import torch

from kernellab.ops.triangular.api import FAMILY
from kernellab.runtime import cache, loading
from tests.stress.calls import DEVICES, FAMILIES, THREADED, make_call
from tests.stress.children import in_child

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def call_from_eight_threads(device, turns):
    """Each has its own data and stream, and shares plans with another. They begin with different calls."""
    together = threading.Barrier(8)
    names = list(FAMILIES) * 3
    work = [
        [make_call(name, device, THREADED - 16 * (thread // 2), seed=thread) for name in names[thread:][:4]]
        for thread in range(8)
    ]

    def run(calls):
        together.wait()
        with torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else nullcontext():
            for turn in range(turns):
                for call in calls:
                    call.check()
                if turn % 2:
                    cache.forget_plans()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(run, work))
    finally:
        sys.setswitchinterval(interval)


def test_eight_threads_at_once(place):
    call_from_eight_threads(place, 4)


@pytest.mark.parametrize("device", DEVICES)
def test_eight_threads_make_the_first_calls_of_a_process(device):
    in_child(call_from_eight_threads, device, 1)


def check_in_worker(call):
    # Only our kernels get threads: torch's own would hang in a forked worker.
    torch.get_num_threads = lambda: 2
    call.check()
    return os.getpid()


def check_in_workers(calls, method):
    loader = torch.utils.data.DataLoader(
        calls * 2,
        batch_size=None,
        num_workers=2,
        collate_fn=check_in_worker,
        multiprocessing_context=method,
        timeout=300,
    )
    assert len(set(loader) - {os.getpid()}) == 2


def load_after_using(device, method, families):
    for family in families:
        make_call(family, device).check()
    # Forked workers cannot use CUDA, nor autograd where it has started a GPU's threads.
    forked = method == "fork"
    backward = not (forked and torch.cuda.is_available())
    calls = [make_call(family, "cpu", backward=backward) for family in families]
    check_in_workers(calls if forked else [OnDevice(family, device) for family in families], method)
    for family in families:
        make_call(family, device).check()


class OnDevice(NamedTuple):
    """A call that the worker makes for itself."""

    family: str
    device: str

    def check(self):
        make_call(*self).check()


@pytest.mark.parametrize(
    ("device", "method", "families"),
    [
        pytest.param("cpu", "fork", list(FAMILIES), marks=needs_fork),
        pytest.param("cpu", "spawn", list(FAMILIES), marks=pytest.mark.slow),
        pytest.param("cuda", "fork", ["cat", "triangles"], marks=[needs_fork, pytest.mark.gpu]),
        pytest.param("cuda", "spawn", list(FAMILIES), marks=pytest.mark.gpu),
    ],
)
def test_workers_after_the_parent_used_the_kernels(device, method, families):
    in_child(load_after_using, device, method, families)


def fork_while_a_thread_is_busy():
    """Torch alone has used its threads so far."""
    calls = [make_call("triangles", "cpu", backward=False)]
    busy, forking = threading.Event(), threading.Event()
    os.register_at_fork(before=forking.set)

    def compile_and_plan():
        with FAMILY._plans._lock:
            with loading.undisturbed():
                busy.set()
                forking.wait()
            threading.Event().wait()

    threading.Thread(target=compile_and_plan, daemon=True).start()
    busy.wait()
    check_in_workers(calls, "fork")


@needs_fork
def test_workers_forked_while_another_thread_compiles_or_plans():
    in_child(fork_while_a_thread_is_busy)
