"""Runs a loop with the compiled kernels of `kernels.py` and `gradients.py`."""

import functools
import struct
from collections.abc import Sequence

import numpy as np
import torch

from kernellab.ops.attention.cpu import gradients, kernels
from kernellab.ops.attention.cpu.plan import CALL, Loop
from kernellab.runtime.compat.torch_state import quick_empty
from kernellab.runtime.cpu.jit import c_function
from kernellab.runtime.cpu.threads import spread

_empty, _WORD = quick_empty(torch.device("cpu")), np.dtype(np.int64)
_pack_addresses = struct.Struct(f"{CALL.fields['strides'][1] // 8}q").pack  # type: ignore[index]


def run(loop: Loop, addresses: Sequence[int]) -> None:
    threads = min(torch.get_num_threads(), loop.most_threads)
    scratch = _empty((loop.shared_bytes + threads * loop.scratch_bytes,), (1,), torch.uint8)
    call = np.frombuffer(bytearray(_pack_addresses(0, *addresses) + loop.fixed), _WORD)
    spread(_compiled(loop.is_backward), call, call, scratch.data_ptr(), threads, threads)


@functools.cache
def _compiled(is_backward: bool) -> int:
    return c_function(gradients.backward if is_backward else kernels.forward)
