"""An operation's example as a function of its floating-point tensors alone."""

import inspect

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from kernellab.ops import OPERATIONS

each_operation = pytest.mark.parametrize("name", OPERATIONS)
each_with_out = pytest.mark.parametrize(
    "name", [name for name, one in OPERATIONS.items() if "out" in inspect.signature(one.function).parameters]
)
each_real_device = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple) else (results,)


class Example:
    def __init__(self, name, device="cpu", dtype=torch.float32):
        self.operation, self.in_place = OPERATIONS[name], name.endswith("_")
        self._leaves, self._tree = tree_flatten(self.operation.example(torch.device(device)))
        self._places = [
            at for at, leaf in enumerate(self._leaves) if torch.is_tensor(leaf) and leaf.is_floating_point()
        ]
        # Copies, as an example's tensors may share their memory.
        self.tensors = tuple(self._leaves[at].to(dtype, copy=True) for at in self._places)

    def arguments(self, *tensors):
        leaves = list(self._leaves)
        for at, tensor in zip(self._places, tensors, strict=True):
            leaves[at] = tensor
        return tree_unflatten(leaves, self._tree)

    def results(self, *tensors, **keywords):
        tensors = [tensor.clone() for tensor in tensors] if self.in_place else tensors
        return as_tuple(self.operation.function(*self.arguments(*tensors), **keywords))

    def ours(self, *tensors):
        return self.results(*tensors)[0]

    def reference(self, *tensors):
        return as_tuple(self.operation.reference(*self.arguments(*tensors)))[0]

    def leaves(self, dtype=None):
        return [tensor.to(dtype or tensor.dtype, copy=True).requires_grad_() for tensor in self.tensors]

    def assert_right(self, results, *tensors):
        arguments = self.arguments(*tensors)
        relative, absolute = self.operation.tolerance(*arguments)
        expected = as_tuple(self.operation.reference(*arguments))
        torch.testing.assert_close(tuple(results), expected, rtol=relative, atol=absolute)


def weights_for(result):
    """A gradient with no two elements alike."""
    return torch.arange(result.numel(), device=result.device).cos().view(result.shape).to(result.dtype)


def gradients(function, leaves, **keywords):
    result = function(*leaves)
    return torch.autograd.grad(result, leaves, weights_for(result), **keywords)
