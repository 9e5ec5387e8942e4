"""One workload made ready: its arguments, the reference's result, and the check of a contender."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from kernellab.bench.comparison import difference
from kernellab.bench.contenders import Function
from kernellab.bench.poison import PoisonedAllocations
from kernellab.bench.timing import synchronize
from kernellab.ops.operation import Operation
from kernellab.workloads import Workload, build


class Trial:
    def __init__(self, operation: Operation, workload: Workload, device: torch.device) -> None:
        self._operation = operation
        self._workload = workload
        self._device = device
        self._in_place = workload.op.endswith("_")
        self._build()
        self._forward_bytes = operation.least_bytes(*self.call.args, **self.call.kwargs)
        self._cotangents: list[torch.Tensor] = []

    @property
    def least_bytes(self) -> int:
        """A backward pass at least reads the outputs' gradients and writes the inputs'."""
        gradients = (*self._cotangents, *self._leaves) if self._workload.backward else ()
        return self._forward_bytes + sum(map(_size, gradients))

    def compute_reference(self) -> None:
        args, kwargs = self.call
        self._tolerance = self._operation.tolerance(*args, **kwargs)
        self._expected = self._operation.reference(*args, **kwargs)
        if self._workload.backward:
            self._cotangents = [_cotangent(output.detach()) for output in _differentiable(self._expected)]
            self._expected = self._with_gradients(self._expected)
        self._stale = self._in_place

    def bind(self, function: Function) -> Callable[[], Any]:
        """The call that is checked and timed."""
        forward = partial(function, *self.call.args, **self.call.kwargs)
        return (lambda: self._with_gradients(forward())) if self._workload.backward else forward

    def check(self, function: Function, poisoned: bool) -> str | None:
        """Call a contender once. Says what is wrong with its result, if anything."""
        if self._stale:
            self._build()
            if self._workload.backward:
                self.compute_reference()  # A jagged cotangent fits only the offsets that it was made with.
        self._stale = True  # A contender that raises or is wrong may have damaged the inputs too.
        self._poison_free_memory()
        with PoisonedAllocations() if poisoned else nullcontext():
            result = self.bind(function)()
        synchronize(self._device)
        fault = difference(result, self._expected, *self._tolerance)
        target = self._written_argument()
        if fault is None and target is not None:
            fault = difference(target, self._expected, *self._tolerance)
            return fault and f"the argument that should hold the result: {fault}"
        self._stale = fault is not None
        return fault

    def drop_reference(self) -> None:
        """Timing needs the memory more."""
        self._expected = None

    def _build(self) -> None:
        self.call = build(self._workload, self._device)
        self._leaves = _differentiable((self.call.args, tuple(self.call.kwargs.values())))
        self._stale = False

    def _written_argument(self) -> Any:
        return self.call.args[0] if self._in_place else self.call.kwargs.get("out")

    def _with_gradients(self, result: Any) -> tuple[Any, ...]:
        return (result, *torch.autograd.grad(_differentiable(result), self._leaves, self._cotangents))

    def _poison_free_memory(self) -> None:
        """Allocators reuse blocks, so an unwritten output could hold the last contender's right answer."""
        blocks = [
            torch.full((_size(tensor),), 0xFF, dtype=torch.uint8, device=self._device)
            for tensor in _tensors(self._expected)
        ]
        blocks.clear()


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _tensors(item)


def _differentiable(value: Any) -> list[torch.Tensor]:
    return [tensor for tensor in _tensors(value) if tensor.requires_grad]


def _cotangent(output: torch.Tensor) -> torch.Tensor:
    """Any varied values will do, and a pointwise function's fit the output even when it is nested."""
    return (output if output.layout == torch.jagged else output.contiguous()).cos()


def _size(tensor: torch.Tensor) -> int:
    return tensor.numel() * tensor.element_size()
