"""Keeps an output that a contender never wrote from holding the right answer by chance."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_ALLOCATORS = (
    torch.empty,
    torch.empty_like,
    torch.empty_strided,
    torch.Tensor.new_empty,
    torch.Tensor.new_empty_strided,
)


class PoisonedAllocations(TorchFunctionMode):
    """Sets every bit of the uninitialised tensors that Python code asks for: NaN, in floating-point types.

    Poisoning a free block beforehand is not enough on the CPU, where malloc may hand out another one.
    """

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in _ALLOCATORS and type(result) is torch.Tensor and result.layout == torch.strided:
            result.new_empty(0, dtype=torch.uint8).set_(result.untyped_storage()).fill_(0xFF)
        return result
