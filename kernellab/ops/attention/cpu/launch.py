"""Runs a loop with the compiled CPU kernels."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch

from kernellab.ops.attention.cpu import kernels
from kernellab.ops.attention.cpu.plan import BOUNDS, SCRATCH_BYTES, Loop
from kernellab.ops.attention.walk import Run, Walk
from kernellab.runtime.compat.torch_state import allocator
from kernellab.runtime.cpu.jit import c_function
from kernellab.runtime.cpu.threads import spread


def bind(loop: Loop, walk: Walk) -> Run:
    kernel, table = _compiled(walk.is_backward), loop.table
    unused = (0,) * (BOUNDS - len(walk.operands))
    scratch_bytes, cpu = int(table[SCRATCH_BYTES]), torch.device("cpu")

    @functools.cache
    def scratch_for(threads: int) -> Callable[[], torch.Tensor]:
        return allocator((threads * scratch_bytes,), (1,), torch.uint8, cpu)

    def run(operands: Sequence[int], bounds: Sequence[int], seed: int, first_stream: int) -> None:
        threads = min(torch.get_num_threads(), loop.most_threads)
        scratch = scratch_for(threads)()
        call = np.array((*operands, *unused, *bounds, seed, first_stream, 0), np.int64)
        spread(kernel, table, call, scratch.data_ptr(), threads, threads)

    return run


@functools.cache
def _compiled(backward: bool) -> int:
    return c_function(kernels.backward if backward else kernels.forward)
