"""Kernels in plain Python, for learners without Triton: a tensor's memory, addressed by offsets."""

import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch

from kernellab.lab.tracer.stops import Stop, line_of
from kernellab.lab.tracer.tensors import storage_bytes

_LONGEST_RUN = 2**16


class Pointer:
    """`pointer[i]` is the element `i` places after the tensor's first, and `pointer[i:j]` a run of them.

    As in C, nothing wraps round and no run is cut short. `shape` and `strides` describe the tensor.
    """

    def __init__(self, tensor: torch.Tensor, note: Callable[..., Any]) -> None:
        self.shape, self.strides = tuple(tensor.shape), tensor.stride()
        self._memory = storage_bytes(tensor).numpy().view(tensor.numpy().dtype)
        self._first, self._note = int(tensor.storage_offset()), note

    def __getitem__(self, where: int | slice) -> Any:
        values = self._memory[self._places("read", where)]
        return values if isinstance(where, slice) else values[0]

    def __setitem__(self, where: int | slice, values: Any) -> None:
        self._memory[self._places("write", where)] = values

    def __len__(self) -> NoReturn:
        raise TypeError("a pointer has no length and no end: take the tensor's sizes from its `shape`")

    # Python would otherwise read pointer[0], pointer[1] and so on, out of the tensor.
    __iter__ = __len__

    def _places(self, kind: str, where: int | slice) -> Any:
        if isinstance(where, tuple):
            raise TypeError("a pointer takes one offset, such as p[i * p.strides[0] + j * p.strides[1]]")
        if not isinstance(where, slice):
            where = slice(operator.index(where), where + 1)
        if where.stop is None or where.step is not None:
            raise TypeError("a run has an end and no step, as in pointer[start:stop]")
        run = range(where.start or 0, where.stop)[:_LONGEST_RUN]
        places, width = self._first + np.arange(run.start, run.stop), self._memory.itemsize
        line = line_of(sys._getframe(2))
        addresses = self._memory.ctypes.data + places * width
        if len(run) and not self._note(kind, line, addresses, np.ones(len(run), bool), width).all():
            raise Stop("out of bounds", f"A {kind} lies outside every tensor.", line)
        return places
