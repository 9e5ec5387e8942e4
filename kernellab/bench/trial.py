"""One workload made ready: its arguments, the reference's result, and the check of a contender."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch

from kernellab.bench.comparison import difference, has_nan
from kernellab.bench.contenders import Function
from kernellab.bench.devices import is_out_of_memory
from kernellab.bench.poison import PoisonedAllocations
from kernellab.bench.sectors import sector_bytes
from kernellab.bench.timing import synchronize
from kernellab.interop.describing import tensors_in
from kernellab.ops.operation import Operation, Restated
from kernellab.workloads import Workload
from kernellab.workloads.building import Buffers, build_over


class Trial:
    def __init__(
        self, operation: Operation, workload: Workload, device: torch.device, buffers: Buffers | None = None
    ) -> None:
        self._operation = operation
        self._workload = workload
        self._device = device
        self._in_place = workload.op.endswith("_")
        self._build(buffers)
        with self._in_our_words():
            self._forward_bytes = operation.least_bytes(*self.call.args, **self.call.kwargs)
        self._cotangents: list[torch.Tensor] = []

    @property
    def least_bytes(self) -> int:
        """A backward pass at least reads the outputs' gradients and writes the inputs'."""
        gradients = (*self._cotangents, *self._leaves) if self._workload.backward else ()
        return self._forward_bytes + sum(map(_size, gradients))

    @property
    def flops(self) -> int:
        if self._operation.flops is None:
            return 0
        forward, backward = self._operation.flops(*self.call.args, **self.call.kwargs)
        return forward + backward * self._workload.backward

    def draw_cotangents(self, result: Any) -> None:
        self._cotangents = [_cotangent(output.detach()) for output in _differentiable(result)]

    def compute_reference(self) -> None:
        args, kwargs = self.call
        with self._in_our_words():
            self._tolerance = self._operation.tolerance(*args, **kwargs)
            self._expected = self._operation.reference(*args, **kwargs)
        if self._workload.backward:
            self.draw_cotangents(self._expected)
            self._expected = self._with_gradients(self._expected)
        self._stale = self._in_place

    def sector_bytes(self) -> int:
        """Of the forward pass. It needs the reference."""
        written = self._written_argument()
        return sector_bytes(self._workload.op, *self.call, self._expected if written is None else written)

    def expects_nan(self) -> bool:
        return any(map(has_nan, tensors_in(self._expected)))

    def bind(self, function: Function | Restated) -> Callable[[], Any]:
        """The call that is checked and timed. Converting its arguments is no part of it."""
        if isinstance(function, Restated):
            return self._bind_restated(function)
        forward = partial(function, *self.call.args, **self.call.kwargs)
        return (lambda: self._with_gradients(forward())) if self._workload.backward else forward

    def _bind_restated(self, restated: Restated) -> Callable[[], Any]:
        *forms, result_form = restated.forms
        inputs = [form.convert(tensor) for form, tensor in zip(forms, self.call.args, strict=False)]
        if not self._workload.backward:
            return partial(restated.function, *inputs)
        leaves, cotangents = _differentiable(inputs), list(tensors_in(result_form.convert(*self._cotangents)))

        def both_passes() -> tuple[Any, ...]:
            result = restated.function(*inputs)
            return result, *torch.autograd.grad(list(tensors_in(result)), leaves, cotangents)

        return both_passes

    def _restored(self, restated: Restated, result: Any) -> Any:
        *forms, result_form = restated.forms
        if not self._workload.backward:
            return result_form.restore(result)
        restored, gradients = [result_form.restore(result[0])], iter(result[1:])
        for form, tensor in zip(forms, self.call.args, strict=False):
            if tensor.requires_grad:
                model = form.convert(tensor.detach())
                listed = isinstance(model, tuple | list)
                restored.append(form.restore([next(gradients) for _ in model] if listed else next(gradients)))
        return restored

    def check(self, function: Function | Restated, poisoned: bool) -> str | None:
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
        if isinstance(function, Restated):
            result = self._restored(function, result)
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

    @contextmanager
    def _in_our_words(self) -> Iterator[None]:
        """A reference checks nothing, so a call that is not valid trips it up with some unrelated error."""
        try:
            yield
        except Exception as error:
            args, kwargs = self.call
            if isinstance(error, TypeError):
                inspect.signature(self._operation.function).bind(*args, **kwargs)
            if not is_out_of_memory(error):
                self._operation.explain(*args, **kwargs)
            raise

    def _build(self, buffers: Buffers | None = None) -> None:
        self.call = build_over({} if buffers is None else buffers, self._workload, self._device)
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
            for tensor in tensors_in(self._expected)
        ]
        blocks.clear()


def _differentiable(value: Any) -> list[torch.Tensor]:
    return [tensor for tensor in tensors_in(value) if tensor.requires_grad]


def _cotangent(output: torch.Tensor) -> torch.Tensor:
    """Any varied values will do, and a pointwise function's fit the output even when it is nested."""
    values = (output if output.layout == torch.jagged else output.contiguous()).cos()
    return values.masked_fill(values != values, 1) if has_nan(values) else values  # Where it overflowed.


def _size(tensor: torch.Tensor) -> int:
    return tensor.numel() * tensor.element_size()
