"""What a family's planner is given, what it gives back, and a plan together with its kernels."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch

from kernellab.runtime.compat.torch_state import allocator, current_device
from kernellab.runtime.explanation import Refusal, Step
from kernellab.runtime.layout import Layout
from kernellab.runtime.pages import WORTH_ASKING, ask_for_huge_pages

Run = Callable[..., None]
"""Runs a plan. It takes the list of the inputs' addresses, and then each target's."""


class Call(NamedTuple):
    """A checked call without its data."""

    inputs: tuple[Layout, ...]
    targets: tuple[Layout, ...]
    """New results, or the tensors given as `out=`."""
    settings: Any
    backend: str
    in_place: bool = False
    """Whether the first target is the very memory of an input."""


class Work(NamedTuple):
    """A plan's part of its explanation."""

    launches: tuple[Step, ...] = ()
    refused: tuple[Refusal, ...] = ()
    notes: tuple[str, ...] = ()


class Plan(Protocol):
    @property
    def nbytes(self) -> int:
        """The size of its tables, by which the cache is bounded."""

    def bind(self) -> Run:
        """Load or compile the kernels. Planning alone needs neither Numba nor Triton."""

    def explain(self) -> Work: ...


class Prepared:
    """A call's plan, which is None if there is no work. It is bound to its kernels when it first runs."""

    def __init__(self, call: Call, plan: Plan | None) -> None:
        self.call, self.plan = call, plan
        device = call.inputs[0].device
        # A lone GPU is always the current one.
        self._gpu = device.index if device.type == "cuda" and torch.cuda.device_count() > 1 else None
        self._allocators = [_allocator(target, call.backend) for target in call.targets]
        self._allocate = self._allocators[0] if len(call.targets) == 1 else None
        self._run: Run = self._bind_and_run

    def into_new(self, addresses: Any) -> Any:
        """The result, or a tuple if there are several."""
        if self._gpu is not None and self._gpu != current_device():
            with torch.cuda.device(self._gpu):
                return self.into_new(addresses)
        if self._allocate:
            result = self._allocate()
            self._run(addresses, result.data_ptr())
            return result
        results = tuple(map(operator.call, self._allocators))
        self._run(addresses, *map(torch.Tensor.data_ptr, results))
        return results

    def into(self, addresses: Any, *targets: int) -> None:
        if self._gpu is not None and self._gpu != current_device():
            with torch.cuda.device(self._gpu):
                return self.into(addresses, *targets)
        return self._run(addresses, *targets)

    def _bind_and_run(self, *arguments: Any) -> None:
        if self.plan is not None:
            self._run = self.plan.bind()
            self._run(*arguments)


def _allocator(target: Layout, backend: str) -> Callable[[], torch.Tensor]:
    allocate, span = allocator(target.shape, target.strides, target.dtype, target.device), target.span
    if backend != "cpu" or span < WORTH_ASKING:
        return allocate

    def allocate_in_huge_pages() -> torch.Tensor:
        result = allocate()
        ask_for_huge_pages(result.data_ptr(), span)
        return result

    return allocate_in_huge_pages
