"""A plan together with the kernels that run it."""

from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

import torch

from kernellab.runtime.compat.torch_state import allocator, current_device
from kernellab.runtime.layout import Layout
from kernellab.runtime.pages import WORTH_ASKING, ask_for_huge_pages

Run = Callable[[Any, int], None]
"""Runs a plan, given the inputs' addresses and the target's."""


class Planned(Protocol):
    @property
    def backend(self) -> str: ...

    @property
    def target(self) -> Layout: ...


Plan = TypeVar("Plan", bound=Planned)


class Prepared(Generic[Plan]):
    """`bind` loads the kernels on first use, so planning compiles nothing. It gives None for no work."""

    def __init__(self, plan: Plan, bind: Callable[[Plan], Run | None]) -> None:
        self.plan = plan
        self._bind = bind
        target = plan.target
        self._gpu = target.device.index if target.device.type == "cuda" else None
        self._huge_bytes = target.span if plan.backend == "cpu" and target.span >= WORTH_ASKING else 0
        self._allocate = allocator(target.shape, target.strides, target.dtype, target.device)
        self._run: Run = self._load_and_run

    def into_new(self, addresses: Any) -> torch.Tensor:
        if self._gpu is not None and self._gpu != current_device():
            with torch.cuda.device(self._gpu):
                return self.into_new(addresses)
        result = self._allocate()
        if self._huge_bytes:
            ask_for_huge_pages(result.data_ptr(), self._huge_bytes)
        self._run(addresses, result.data_ptr())
        return result

    def into(self, addresses: Any, target: int) -> None:
        if self._gpu is not None and self._gpu != current_device():
            with torch.cuda.device(self._gpu):
                return self.into(addresses, target)
        return self._run(addresses, target)

    def _load_and_run(self, addresses: Any, target: int) -> None:
        run = self._bind(self.plan)
        if run is not None:
            self._run = run
            run(addresses, target)
