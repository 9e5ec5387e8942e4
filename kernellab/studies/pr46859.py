"""PyTorch pull request 46859: `cat` on the GPU lets strided inputs share a launch.

A reconstruction in Triton, which runs in the interpreter for CPU tensors. It differs from the original:

- The original passes each input's address, sizes and strides as kernel arguments. Triton cannot index its
  arguments at run time, so here they are a table in GPU memory, sent again only when an address changes.
- The original's grid has a fixed width, and its threads loop. Here it is as wide as the largest input needs.
- It returns a contiguous result, and takes inputs of one dtype, without gradients, below 2^31 elements.

Where Triton is not installed, the NumPy executor takes the place of its interpreter.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from kernellab.runtime.compat.torch_state import current_stream
from kernellab.studies.cat_call import Job, Run, Tensors, concatenate
from kernellab.studies.tracing import report

MOST_DIMS = 4
BLOCK = 1024


def before(tensors: Tensors, dim: int = 0, *, out: torch.Tensor | None = None) -> torch.Tensor:
    """A reconstruction of `torch.cat` on the GPU before the pull request."""
    return concatenate(choose_before, tensors, dim, out)


def after(tensors: Tensors, dim: int = 0, *, out: torch.Tensor | None = None) -> torch.Tensor:
    """A reconstruction of `torch.cat` on the GPU after the pull request."""
    return concatenate(choose_after, tensors, dim, out)


def choose_before(job: Job) -> Run:
    if len(job.result.shape) <= MOST_DIMS and job.contiguous:
        return in_batches(job, batch=128)
    return one_by_one(job)


def choose_after(job: Job) -> Run:
    if len(job.result.shape) <= MOST_DIMS:
        return in_batches(job, batch=128 if job.contiguous else 64)
    return one_by_one(job)


def one_by_one(job: Job) -> Run:
    """The slow path: a general strided copy into a window of the result, launched once for each input."""
    kernels = _kernels(job)
    launches = []
    for index, piece in enumerate(job.pieces):
        if piece.numel:
            grid = (math.ceil(piece.numel / BLOCK),)
            launch = kernels.bind_copy_one(job, piece, grid, BLOCK)
            launches.append((launch, range(index, index + 1), piece.offset * job.itemsize, grid))

    def run(result: int, addresses: Any) -> None:
        addresses = np.asarray(addresses, np.int64).tolist()
        for launch, inputs, offset, grid in launches:
            launch(result + offset, addresses[inputs.start])
            report("one by one", inputs, 0, grid, BLOCK)

    return run


def in_batches(job: Job, batch: int) -> Run:
    """The batched path: one launch for up to `batch` inputs, with a row of the grid for each."""
    kernels = _kernels(job)
    path = "batched" if job.contiguous else "batched, strided"
    records = np.array([(0, p.offset, p.numel, *p.shape, *p.strides) for p in job.pieces], np.int64)
    launches = []
    for first in range(0, len(job.pieces), batch):
        inputs = range(len(job.pieces))[first : first + batch]
        if largest := max(job.pieces[index].numel for index in inputs):
            grid = (math.ceil(largest / BLOCK), len(inputs))
            launch = kernels.bind_copy_batch(job, grid, BLOCK)
            launches.append((launch, inputs, records[:first].nbytes, grid))
    table_for = _table_keeper(records, job.result.device)

    def run(result: int, addresses: Any) -> None:
        table = table_for(np.asarray(addresses, np.int64))
        for launch, inputs, skipped, grid in launches:
            launch(result, table.data_ptr() + skipped)
            report(path, inputs, 0, grid, BLOCK)

    return run


def _table_keeper(records: Any, device: torch.device) -> Callable[[Any], torch.Tensor]:
    """Kernel arguments cost the original no upload, so a repeated call should not pay for one here."""
    from kernellab.runtime.gpu.upload import upload

    kept: tuple[object, Any] = (None, None)

    def send(addresses: Any) -> torch.Tensor:
        return upload((np.column_stack([addresses, records[:, 1:]]).ravel(),), device)

    def table_for(addresses: Any) -> torch.Tensor:
        nonlocal kept
        # A captured upload has not run yet, and a captured kernel must not read a table that may be dropped.
        if device.type == "cpu" or torch.cuda.is_current_stream_capturing():
            return send(addresses)
        key, last = (addresses.tobytes(), current_stream(device.index)), kept
        if last[0] != key:
            kept = last = key, send(addresses)
        return last[1]

    return table_for


def _kernels(job: Job) -> Any:
    reaches = [sum((n - 1) * s for n, s in zip(p.shape, p.strides, strict=True)) for p in job.pieces]
    if max(math.prod(job.result.shape), *reaches) + BLOCK >= 2**31:
        raise NotImplementedError(
            "cat(): this study indexes with 32 bits, and a tensor spans too many elements; "
            "kernellab.cat takes any size"
        )
    from kernellab.studies import pr46859_kernels

    return pr46859_kernels
