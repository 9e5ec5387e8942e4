"""Spreading a serial kernel over threads.

A kernel is a C function `kernel(table, addresses, target, start, stop)` that does items `start` to `stop`.
It runs on torch's own OpenMP pool, so that no second pool competes with it for the cores. Numba's pools
either break forked workers or abort when two threads call at once.
"""

import ctypes
import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from kernellab.runtime.cpu.jit import c_function, python_function
from kernellab.runtime.cpu.memory import call, fetch_add, pointer, stack_bytes

Words = npt.NDArray[np.int64]

_KERNEL, _TABLE, _ADDRESSES, _TARGET, _TOTAL, _CHUNK, _NEXT = range(7)


def _find_openmp() -> int:
    """The address of `GOMP_parallel` in the OpenMP library that torch loaded, or 0."""
    try:
        return ctypes.cast(ctypes.CDLL(torch._C.__file__).GOMP_parallel, ctypes.c_void_p).value or 0
    except (AttributeError, OSError):
        return 0


_openmp = _find_openmp()


def _take_chunks(job_address: int) -> None:
    job = pointer(job_address, np.int64)
    while True:
        start = fetch_add(job_address + 8 * _NEXT, job[_CHUNK])
        if start >= job[_TOTAL]:
            return
        stop = min(start + job[_CHUNK], job[_TOTAL])
        call(job[_KERNEL], (job[_TABLE], job[_ADDRESSES], job[_TARGET], start, stop))


def _start(
    kernel: int,
    table: Any,
    addresses: Any,
    target: int,
    total: int,
    chunk: int,
    threads: int,
    openmp: int,
    worker: int,
) -> None:
    if threads == 1:
        call(kernel, (np.int64(table.ctypes.data), np.int64(addresses.ctypes.data), target, 0, total))
        return
    job_address = stack_bytes(56)
    job = pointer(job_address, np.int64)
    job[_KERNEL] = kernel
    job[_TABLE] = table.ctypes.data
    job[_ADDRESSES] = addresses.ctypes.data
    job[_TARGET] = target
    job[_TOTAL] = total
    job[_CHUNK] = chunk
    job[_NEXT] = 0
    call(openmp, (worker, job_address, threads, 0))


@functools.cache
def _starter() -> Callable[..., None]:
    return python_function(_start, "void(i8, i8[::1], i8[::1], i8, i8, i8, i8, i8, i8)", nogil=True)


@functools.cache
def _worker() -> int:
    return c_function(_take_chunks)


def spread(kernel: int, table: Words, addresses: Words, target: int, total: int, parts: int) -> None:
    """Run `kernel` over `total` items. Threads take up to `parts` equal chunks, as they become free."""
    # All of torch's threads or one: OpenMP ends and restarts threads whenever the size of the team changes.
    threads = torch.get_num_threads() if parts > 1 else 1
    if threads == 1:
        _starter()(kernel, table, addresses, target, total, total, 1, 0, 0)
        return
    if parts > threads:
        parts = min(parts // threads, 4) * threads
    chunk = -(-total // parts)
    if _openmp:
        _starter()(kernel, table, addresses, target, total, chunk, threads, _openmp, _worker())
    else:
        job = np.array([kernel, table.ctypes.data, addresses.ctypes.data, target, total, chunk, 0])
        _run_on_pool(job, min(threads, parts) - 1)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="kernellab")


def _run_on_pool(job: Words, helpers: int) -> None:
    worker = ctypes.CFUNCTYPE(None, ctypes.c_int64)(_worker())
    started: list[Future[None]] = []
    try:
        started.extend(_pool().submit(worker, job.ctypes.data) for _ in range(helpers))
        worker(job.ctypes.data)
    finally:
        _join([future for future in started if not future.cancel()])


def _join(running: list[Future[None]]) -> None:
    try:
        wait(running)
    except KeyboardInterrupt:
        # The caller frees the tensors once we return, so even Ctrl-C has to wait for the helpers.
        _join(running)
        raise


def _after_fork() -> None:
    # The child has none of the parent's threads, and OpenMP would wait for them for ever.
    global _openmp
    _openmp = 0
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
