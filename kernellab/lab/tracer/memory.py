"""The storages that a traced call may touch, and which of them an address belongs to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from kernellab.lab.tracer.tensors import MARGIN, is_plain
from kernellab.lab.tracer.trace import Region, View

_NOWHERE = View("no tensor", (0,), (1,), 0, 1)


class Memory(TorchFunctionMode):
    """As a mode, it learns of every tensor that torch makes or is asked about, and keeps it alive.

    That is how an address in a pointer table leads back to its tensor.
    """

    def __init__(self) -> None:
        super().__init__()
        self.copied: list[tuple[str, str]] = []
        """Each torch function that made new values from a named floating tensor, with that name."""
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
        if args and is_plain(args[0]) and is_plain(result):
            self._note_copy(getattr(function, "__name__", ""), args[0], result)
        return result

    def _note_copy(self, function: str, source: torch.Tensor, result: torch.Tensor) -> None:
        allocates = function.startswith("new_") or function.endswith("_like")
        number = self.add(source)
        if source.is_floating_point() and not allocates and number in self._named - {self.add(result)}:
            self.copied.append((function, self.regions[number].name))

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

    def split(self, addresses: Any, mask: Any, width: int) -> tuple[Any, Iterator[tuple[int, Any, Any, Any]]]:
        """The lanes that may go ahead; and by region, the offsets of those, of masked ones and of strays."""
        numbers, inside = self._locate(addresses, width)
        allowed = mask & inside
        # Lanes that touch nothing count for the tensor that their neighbours touch.
        anchors = numbers[allowed if allowed.any() else inside]
        home = int(anchors[0]) if len(anchors) else self._nearest(int(addresses[mask.argmax()]))
        numbers = np.where(allowed, numbers, home)

        def parts() -> Iterator[tuple[int, Any, Any, Any]]:
            for number in np.unique(numbers).tolist():
                offsets, mine = addresses - self._start(number), numbers == number
                yield number, offsets[mine & allowed], offsets[mine & ~mask], offsets[mine & mask & ~inside]

        return allowed, parts()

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
