"""Spreading a serial kernel over threads.

A kernel is a C function `kernel(table, addresses, target, start, stop)` that does items `start` to `stop`.
It runs on torch's own OpenMP pool, so that no second pool competes with it for the cores. Numba's pools
either break forked workers or abort when two threads call at once.
"""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from kernellab.runtime import loading
from kernellab.runtime.compat.torch_state import torch_symbol
from kernellab.runtime.cpu.jit import BUFFER, c_function, python_function
from kernellab.runtime.cpu.memory import address_of, call, pointer, stack_bytes

Words = npt.NDArray[np.int64]
Table = Words | bytes | bytearray
"""Packing bytes takes less than half the time of making an array."""

_KERNEL, _TABLE, _ADDRESSES, _TARGET, _TOTAL, _CHUNK, _OPENMP = range(7)
_PARALLEL, _THREAD_NUMBER, _TEAM_SIZE, _WORKER = range(4)


def _take_chunks(job_address: int) -> None:
    # The same thread gets the same chunks on every call, and finds them in its own cache.
    job = pointer(job_address, np.int64)
    openmp = pointer(job[_OPENMP], np.int64)
    start = np.int32(call(openmp[_THREAD_NUMBER], (0,))) * job[_CHUNK]
    while start < job[_TOTAL]:
        stop = min(start + job[_CHUNK], job[_TOTAL])
        call(job[_KERNEL], (job[_TABLE], job[_ADDRESSES], job[_TARGET], start, stop))
        start += np.int32(call(openmp[_TEAM_SIZE], (0,))) * job[_CHUNK]


def _run_range(kernel: int, table: Any, addresses: Any, target: int, start: int, stop: int) -> None:
    call(kernel, (address_of(table), address_of(addresses), target, start, stop))


def _run_team(
    kernel: int, table: Any, addresses: Any, target: int, total: int, chunk: int, threads: int, openmp: Any
) -> None:
    job_address = stack_bytes(56)
    job = pointer(job_address, np.int64)
    job[_KERNEL] = kernel
    job[_TABLE] = address_of(table)
    job[_ADDRESSES] = address_of(addresses)
    job[_TARGET] = target
    job[_TOTAL] = total
    job[_CHUNK] = chunk
    job[_OPENMP] = openmp.ctypes.data
    call(openmp[_PARALLEL], (openmp[_WORKER], job_address, threads, 0))


@functools.cache
def serial() -> Callable[..., None]:
    """Takes a kernel and its arguments, and runs it on the calling thread."""
    return python_function(_run_range, f"void(i8, {BUFFER}, {BUFFER}, i8, i8, i8)", nogil=True)


@functools.cache
def _team() -> tuple[Callable[..., None], Words] | None:
    """How to run on torch's OpenMP pool, or None if torch has none that we can reach."""
    symbols = [torch_symbol(name) for name in ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")]
    if not all(symbols):
        return None
    run = python_function(_run_team, f"void(i8, {BUFFER}, {BUFFER}, i8, i8, i8, i8, i8[::1])", nogil=True)
    return run, np.array([*symbols, c_function(_take_chunks)])


def spread(kernel: int, table: Table, addresses: Table, target: int, total: int, parts: int) -> None:
    """Run `kernel` over `total` items, cut into at most `parts` equal chunks that threads take in turn."""
    # All of torch's threads or one: OpenMP ends and restarts threads whenever the size of the team changes.
    threads = torch.get_num_threads() if parts > 1 else 1
    if threads == 1:
        serial()(kernel, table, addresses, target, 0, total)
        return
    if parts > threads:
        # Long jobs get several turns, which evens out items of different cost.
        parts = min(1 + parts // (32 * threads), 4) * threads
    chunk = -(-total // parts)
    team = None if loading.forked else _team()
    if team:
        team[0](kernel, table, addresses, target, total, chunk, threads, team[1])
    else:
        _run_on_pool(functools.partial(serial(), kernel, table, addresses, target), total, chunk, threads)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="kernellab")


def _run_on_pool(run_range: Callable[[int, int], None], total: int, chunk: int, threads: int) -> None:
    gates = [threading.Lock() for _ in range(threads)]

    def take_chunks(thread: int) -> None:
        if gates[thread].acquire(blocking=False):
            try:
                for start in range(thread * chunk, total, threads * chunk):
                    run_range(start, min(start + chunk, total))
            finally:
                gates[thread].release()

    # The caller may free the tensors next. However we leave, no helper may be at work, or start later.
    with loading.holding_ctrl_c():
        try:
            helpers = [_pool().submit(take_chunks, thread) for thread in range(1, threads)]
            take_chunks(0)
            for helper in helpers:
                helper.result()
        finally:
            for gate in gates:
                gate.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
