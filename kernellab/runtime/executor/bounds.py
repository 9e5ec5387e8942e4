"""The watchers of launches that no tracer is watching."""

import gc
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from kernellab.runtime.gpu.launches import Launch


class Unwatched:
    """For the package's own kernels, which get bare addresses."""

    def admit(self, kind: str, addresses: Any, mask: Any, width: int, order: str = "") -> Any:
        return mask

    def done(self, changed: bool) -> None: ...

    def filler(self, shape: tuple[int, ...]) -> Any:
        return np.zeros(shape, np.float32)

    def barrier(self) -> None: ...

    def tf32(self, values: Any) -> Any:
        return values

    def hint(self, value: int, multiple: int) -> None: ...


class Bounds(Unwatched):
    """Raises at an access outside every tensor, which would otherwise damage or end the learner's process."""

    def __init__(self, launch: Launch) -> None:
        self._know(value for _, value in launch.values())

    def _know(self, objects: Iterable[Any]) -> None:
        tensors = (one for one in objects if issubclass(type(one), torch.Tensor) and _has_memory(one))
        self._storages = sorted((one.untyped_storage() for one in tensors), key=lambda one: one.data_ptr())
        self._starts = np.array([0, *(one.data_ptr() for one in self._storages)], np.int64)
        sizes = np.array([0, *(one.nbytes() for one in self._storages)], np.int64)
        self._ends = np.maximum.accumulate(self._starts + sizes)

    def _outside(self, addresses: Any, width: int) -> int:
        at = np.searchsorted(self._starts, addresses, "right") - 1
        return int(((at < 1) | (addresses > self._ends[at] - width)).sum())

    def admit(self, kind: str, addresses: Any, mask: Any, width: int, order: str = "") -> Any:
        if self._outside(addresses[mask], width):
            self._know(gc.get_objects())  # An address from a table leads to a tensor that is no argument.
            if count := self._outside(addresses[mask], width):
                raise IndexError(
                    f"{count} of this {kind}'s {mask.size} lanes lie outside every tensor: is a mask missing?"
                )
        return mask


def _has_memory(tensor: torch.Tensor) -> bool:
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    try:
        return plain and tensor.is_cpu and tensor.untyped_storage().data_ptr() > 0
    except RuntimeError:  # A wrapper that autograd or a transform made.
        return False
