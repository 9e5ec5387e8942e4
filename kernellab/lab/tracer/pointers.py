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
        if isinstance(values, Pointer):
            raise TypeError(
                "a pointer is only an address, and cannot be stored: read its values first, "
                "as in out[a:b] = x[c:d] for a run or out[i] = x[j] for one element"
            )
        places = self._places("write", where)
        if np.ndim(values) and len(values) != len(places):
            raise ValueError(
                f"the left side has {len(places)} places, and the right side {len(values)} values: "
                "a run p[start:stop] has stop - start elements"
            )
        self._memory[places] = values

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a pointer is no tensor, and has no .{name}: it has only .shape and .strides")

    def __add__(self, other: Any) -> NoReturn:
        raise TypeError("a pointer is only an address: read a value with p[offset], and compute with that")

    __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __lt__ = __gt__ = __add__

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
