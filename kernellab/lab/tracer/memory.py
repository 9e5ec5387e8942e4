"""The storages that a traced call may touch, and which of them an address belongs to."""

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from kernellab.lab.tracer import torch_work
from kernellab.lab.tracer.tensors import MARGIN, is_plain
from kernellab.lab.tracer.trace import Region, View

_NOWHERE = View("no tensor", (0,), (1,), 0, 1)


class Memory(TorchFunctionMode):
    """As a mode, it learns of every tensor that torch makes or is asked about, and keeps it alive.

    That is how an address in a pointer table leads back to its tensor.
    """

    def __init__(self) -> None:
        super().__init__()
        self.torch_work: list[str] = []
        """In words, each time that torch wrote to a named tensor, or made values from a floating one."""
        self.cleared: dict[str, str] = {}
        """For each named tensor that torch only cleared, the function that did."""
        # Region 0 takes the addresses near null, which is where an empty tensor points.
        self.regions = [Region(0, [_NOWHERE])]
        self._storages: list[Any] = [None]
        self._numbers = {0: 0}
        self._named: set[int] = set()
        self._sorted: tuple[Any, Any, Any] | None = None

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        for value in (*args[:1], result):
            if type(value) is torch.Tensor:
                self.add(value)
        self._note_work(getattr(function, "__name__", ""), args, kwargs or {}, result)
        return result

    def _note_work(self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        shown = function.strip("_") if function.startswith("__") else function
        for number in self._named.intersection(map(self.add, torch_work.written(function, args, kwargs))):
            if torch_work.clears(function, args):
                self.cleared |= dict.fromkeys((view.name for view in self.regions[number].views), shown)
            else:
                self.torch_work.append(f"torch's {shown} writes to {self.regions[number].name}")
        for source in torch_work.read(function, args, kwargs, result):
            if source.is_floating_point() and (number := self.add(source)) in self._named:
                self.torch_work.append(f"torch's {shown} makes values from {self.regions[number].name}")

    def add(self, tensor: torch.Tensor, name: str = "") -> int:
        """A name makes the tensor one of its region's views. Gives the region's number."""
        if not is_plain(tensor) or tensor.device.type != "cpu":
            return 0
        storage = tensor.untyped_storage()
        number = self._numbers.setdefault(storage.data_ptr(), len(self.regions))
        if number == len(self.regions):
            self.regions.append(Region(storage.nbytes(), [_view("", tensor)]))
            self._storages.append(storage)
            self._sorted = None
        if name and number:
            earlier = self.regions[number].views if number in self._named else []
            self.regions[number].views = [*earlier, _view(name, tensor)]
            self._named.add(number)
        return number

    def add_result(self, tensor: torch.Tensor, name: str) -> None:
        if self.add(tensor) not in self._named:
            self.add(tensor, name)

    def suggest_name(self, address: int, name: str) -> None:
        """A kernel's name for a storage that has no better one."""
        (number,), (inside,) = self._locate(np.array([address]), 1)
        if inside and not self.regions[number].views[0].name:
            self.regions[number].views[0] = self.regions[number].views[0]._replace(name=name)

    def split(self, addresses: Any, mask: Any, width: int) -> tuple[Any, Iterator[tuple[Any, ...]]]:
        """The lanes that may go ahead; and by region, their numbers and their offsets, and the offsets of
        masked lanes and of strays.
        """
        numbers, inside = self._locate(addresses, width)
        allowed = mask & inside
        # Lanes that touch nothing count for the tensor that their neighbours touch.
        anchors = numbers[allowed if allowed.any() else inside]
        home = int(anchors[0]) if len(anchors) else self._nearest(int(addresses[mask.argmax()]))
        numbers = np.where(allowed, numbers, home)

        def parts() -> Iterator[tuple[Any, ...]]:
            for number in np.unique(numbers).tolist():
                offsets, mine = addresses - self._start(number), numbers == number
                lanes = np.flatnonzero(mine & allowed)
                yield number, lanes, offsets[lanes], offsets[mine & ~mask], offsets[mine & mask & ~inside]

        return allowed, parts()

    def contents(self, number: int) -> Any:
        """A region's bytes themselves, as an array."""
        return np.frombuffer(  # type: ignore[call-overload]
            (ctypes.c_uint8 * self.regions[number].size).from_address(self._start(number)), np.uint8
        )

    def _start(self, number: int) -> int:
        return self._storages[number].data_ptr() if number else 0

    def _bounds(self) -> tuple[Any, Any, Any]:
        if self._sorted is None:
            starts = np.array([self._start(number) for number in range(len(self.regions))])
            order = np.argsort(starts)
            self._sorted = order, starts[order], (starts + [region.size for region in self.regions])[order]
        return self._sorted

    def refresh(self) -> None:
        """Call before a launch: a tensor that was resized has moved."""
        for region, storage in zip(self.regions[1:], self._storages[1:], strict=True):
            region.size = storage.nbytes()
        self._numbers = {self._start(number): number for number in reversed(range(len(self.regions)))}
        self._sorted = None

    def _locate(self, addresses: Any, width: int) -> tuple[Any, Any]:
        order, starts, ends = self._bounds()
        at = np.maximum(np.searchsorted(starts, addresses, "right") - 1, 0)
        return order[at], (addresses >= starts[at]) & (addresses <= ends[at] - width)

    def _nearest(self, address: int) -> int:
        order, starts, ends = self._bounds()
        distances = np.maximum(starts - float(address), float(address) - ends)
        return int(order[distances.argmin()]) if distances.min() < MARGIN else 0


def _view(name: str, tensor: torch.Tensor) -> View:
    size = tensor.itemsize
    strides = tuple(stride * size for stride in tensor.stride())
    return View(name, tuple(tensor.shape), strides, int(tensor.storage_offset()) * size, size)
