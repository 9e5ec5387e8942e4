"""Checks every operation's gradients in a new process, whose kernels therefore come from the disk cache.

From its second start on, a program runs code that was loaded, which can differ from code just compiled.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from kernellab.ops import OPERATIONS
from kernellab.ops.operation import Operation

# Of the largest right value. Float32's errors are a hundred times smaller.
_TOLERANCE = 1e-4
# Heads as wide as a real model's, and tiles of one to three rows.
_ATTENTION_LENGTHS = ((17, 17), (35, 1), (2, 67))
_PATIENCE_SECONDS = 600


class Example(NamedTuple):
    """A call, seen as a function of its floating-point tensors."""

    operation: Operation
    arguments: tuple[Any, ...]

    def tensors(self) -> list[torch.Tensor]:
        listed = (one if isinstance(one, list) else [one] for one in self.arguments)
        return [one for group in listed for one in group if _is_differentiable(one)]

    def call(self, function: Callable[..., Any], *tensors: torch.Tensor) -> torch.Tensor:
        """The first result of `function`, with these tensors in place of the example's."""
        waiting = [tensor.clone() if self.operation.name.endswith("_") else tensor for tensor in tensors]

        def filled(argument: Any) -> Any:
            if isinstance(argument, list):
                return [filled(one) for one in argument]
            return waiting.pop(0) if _is_differentiable(argument) else argument

        result = function(*[filled(argument) for argument in self.arguments])
        return result[0] if isinstance(result, tuple) else result

    def both_passes(self, function: Callable[..., Any], dtype: torch.dtype) -> list[torch.Tensor]:
        """The result, and then each tensor's gradient."""
        leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in self.tensors()]
        with torch.enable_grad():
            result = self.call(function, *leaves)
        weights = torch.arange(result.numel(), device=result.device).cos().view(result.shape)
        return [result.detach(), *torch.autograd.grad(result, leaves, weights.to(dtype))]


def _is_differentiable(argument: Any) -> bool:
    return isinstance(argument, torch.Tensor) and argument.is_floating_point()


def examples(device: torch.device) -> Iterator[Example]:
    for operation in OPERATIONS.values():
        yield Example(operation, operation.example(device))
    generator = torch.Generator().manual_seed(0)
    for queries, keys in _ATTENTION_LENGTHS:
        tensors = (torch.randn(1, 2, length, 64, generator=generator) for length in (queries, keys, keys))
        yield Example(OPERATIONS["scaled_dot_product_attention"], tuple(one.to(device) for one in tensors))


def fault_here(device: torch.device) -> str | None:
    """The first result or gradient that is wrong in this process, in words."""
    for example in examples(device):
        name, shape = example.operation.name, tuple(example.tensors()[0].shape)
        try:
            expected = example.both_passes(example.operation.reference, torch.float64)
            # A small call runs a general kernel at first, and a planned one when it comes again.
            runs = [example.both_passes(example.operation.function, torch.float32) for _ in range(2)]
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            return f"{name} failed with {type(error).__name__}: {cause}"
        for run in runs:
            for place, (ours, right) in enumerate(zip(run, expected, strict=True)):
                share = float((ours - right).abs().max() / right.abs().max().clamp(min=1))
                if not share <= _TOLERANCE:
                    what = f"the gradient of tensor {place}" if place else "the result"
                    return f"{name} of {shape}: {what} is off by {share:.2%} of its largest value"
    return None


def fault_from_the_disk_cache(device: torch.device) -> str | None:
    """This process fills the cache, and a second one reads it."""
    if fault := fault_here(device):
        return fault
    command = [sys.executable, "-m", __name__, str(device)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}  # This very copy of the package.
    try:
        child = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=_PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"a second process did not end within {_PATIENCE_SECONDS} s"
    last_words = child.stderr.strip().rpartition("\n")[2] or "no message"
    return f"a second process ended with code {child.returncode}: {last_words}" if child.returncode else None


if __name__ == "__main__":
    sys.exit(fault_here(torch.device(sys.argv[1])))
