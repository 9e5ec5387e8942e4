"""PyTorch pull request 17032: `cat` on the CPU copies whole runs along any dim, not only dim 0.

A reconstruction in Numba. Unlike the original it always runs on one thread, returns a contiguous result, and
takes inputs of one dtype, without gradients.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from kernellab.runtime.cpu.jit import helper, python_function
from kernellab.runtime.cpu.memory import memcpy, move
from kernellab.studies.cat_call import Job, Run, Tensors, concatenate
from kernellab.studies.tracing import report


def before(tensors: Tensors, dim: int = 0, *, out: torch.Tensor | None = None) -> torch.Tensor:
    """A reconstruction of `torch.cat` on the CPU before the pull request."""
    return concatenate(choose_before, tensors, dim, out)


def after(tensors: Tensors, dim: int = 0, *, out: torch.Tensor | None = None) -> torch.Tensor:
    """A reconstruction of `torch.cat` on the CPU after the pull request."""
    return concatenate(choose_after, tensors, dim, out)


def choose_before(job: Job) -> Run:
    if job.contiguous and job.dim == 0:
        return by_runs(job)
    return by_elements(job)


def choose_after(job: Job) -> Run:
    if job.contiguous:
        return by_runs(job)
    return by_elements(job)


def copy_elements(result: int, inputs: Any, offsets: Any, dims: Any, itemsize: int) -> int:
    """Copy each input to its place, element by element. Strides count bytes."""
    copies = 0
    for i in range(len(inputs)):
        sizes, source_strides, target_strides = dims[i]  # innermost dim first
        source_step, target_step = source_strides[0], target_strides[0]
        for line in range(sizes[1:].prod()):
            source, target, rest = inputs[i], result + offsets[i], line
            for dim in range(1, len(sizes)):  # where does this line start?
                rest, index = divmod(rest, sizes[dim])
                source += index * source_strides[dim]
                target += index * target_strides[dim]
            for at in range(sizes[0]):
                _copy_one(target + at * target_step, source + at * source_step, itemsize)
            copies += sizes[0]
    return copies


def copy_runs(result: int, inputs: Any, run_bytes: Any, outer: int) -> int:
    """Fill the result from front to back: `outer` times, a run from each input."""
    copies = 0
    for turn in range(outer):
        for i in range(len(inputs)):
            memcpy(result, inputs[i] + turn * run_bytes[i], run_bytes[i])
            result += run_bytes[i]
            copies += 1
    return copies


@helper
def _copy_one(target: int, source: int, itemsize: int) -> None:
    # The compiler lifts this choice out of the loop, which leaves one load and one store.
    if itemsize == 4:
        move(target, source, 4)
    elif itemsize == 2:
        move(target, source, 2)
    elif itemsize == 1:
        move(target, source, 1)
    else:
        move(target, source, 8)


def by_elements(job: Job) -> Run:
    walks = [job.walk(piece) for piece in job.pieces]
    rank = max(map(len, walks))
    dims = np.array([walk + [(1, 0, 0)] * (rank - len(walk)) for walk in walks], np.int64)
    dims = np.ascontiguousarray((dims * [1, job.itemsize, job.itemsize]).transpose(0, 2, 1))
    offsets = np.array([piece.offset * job.itemsize for piece in job.pieces], np.int64)
    kernel = _compiled(copy_elements, "i8(i8, i8[::1], i8[::1], i8[:, :, ::1], i8)")
    return _bound(job, "elements", kernel, offsets, dims, job.itemsize)


def by_runs(job: Job) -> Run:
    outer = math.prod(job.result.shape[: job.dim])
    run_bytes = np.array([math.prod(piece.shape[job.dim :]) * job.itemsize for piece in job.pieces], np.int64)
    return _bound(job, "runs", _compiled(copy_runs, "i8(i8, i8[::1], i8[::1], i8)"), run_bytes, outer)


@functools.cache
def _compiled(kernel: Callable[..., int], signature: str) -> Callable[..., int]:
    return python_function(kernel, signature, nogil=True)


def _bound(job: Job, path: str, kernel: Callable[..., int], *layout: Any) -> Run:
    if job.result.device.type != "cpu":
        raise ValueError(f"cat(): this study is of CPU code, but the tensors are on {job.result.device}")
    inputs = range(len(job.pieces))

    def run(result: int, addresses: Any) -> None:
        # The compiled entry checks no types, and would misread anything but a flat int64 array.
        report(path, inputs, kernel(result, np.ascontiguousarray(addresses, np.int64), *layout))

    return run
