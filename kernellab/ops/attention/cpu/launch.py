"""Runs a loop with the compiled kernels of `kernels.py` and `gradients.py`."""

import functools
import struct
from collections.abc import Sequence

import torch

from kernellab.ops.attention.cpu import gradients, kernels
from kernellab.ops.attention.cpu.plan import CALL, Loop
from kernellab.ops.attention.operands import Operands, Sizes, Strides
from kernellab.runtime.compat.torch_state import quick_empty
from kernellab.runtime.cpu.jit import c_function
from kernellab.runtime.cpu.threads import spread

_OFFSETS = {name: field[1] for name, field in (CALL.fields or {}).items()}
_KEYS = _OFFSETS["sizes"] + 8 * Sizes._fields.index("keys")
_KEY_STRIDES = _OFFSETS["strides"] + 8 * len(Strides._fields) * Operands._fields.index("key")
_pack_addresses = struct.Struct(f"{_OFFSETS['strides'] // 8}q").pack
_empty = quick_empty(torch.device("cpu"))


def run(loop: Loop, addresses: Sequence[int], keys: int = 0, strides: Sequence[int] = ()) -> None:
    """A number of `keys`, with the `strides` of key and value in bytes, replaces those of the loop."""
    threads = min(torch.get_num_threads(), loop.most_threads)
    scratch = _empty((loop.shared_bytes + threads * loop.scratch_bytes,), (1,), torch.uint8)
    call = bytearray(_pack_addresses(0, *addresses) + loop.fixed)
    if keys:
        struct.pack_into("2q", call, _KEYS, keys, keys)  # As many rows of values.
        struct.pack_into("8q", call, _KEY_STRIDES, *strides)
    spread(_compiled(loop.is_backward), call, call, scratch.data_ptr(), threads, threads)


@functools.cache
def _compiled(is_backward: bool) -> int:
    return c_function(gradients.backward if is_backward else kernels.forward)
