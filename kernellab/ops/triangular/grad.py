"""Derivatives of `triu` and `tril`. Each is linear and its own adjoint, so it is its own derivative."""

from typing import Any

import torch

from kernellab.ops.triangular.eager import triangle_new
from kernellab.ops.triangular.library import triangle_operator
from kernellab.runtime.compat.torch_state import in_transform, is_batched_gradient, is_traced
from kernellab.runtime.transforms import transformable


def triangle(input: torch.Tensor, diagonal: int, upper: bool) -> Any:
    """A new result, made in the way that whatever is watching can follow."""
    # Transforms come first: the operator has no forward derivative, and torch would take it for zero.
    if in_transform():
        return _transformed(input, diagonal, upper)
    if is_traced() or is_batched_gradient(input):
        return triangle_operator(input, diagonal, upper)
    if input.requires_grad and torch.is_grad_enabled():
        return Triangle.apply(input, diagonal, upper)
    return triangle_new(input, diagonal, upper)


class Triangle(torch.autograd.Function):
    """For ordinary autograd, where this older form of a Function is several times cheaper to call."""

    @staticmethod
    def forward(ctx: Any, input: torch.Tensor, diagonal: int, upper: bool) -> torch.Tensor:
        ctx.triangle = diagonal, upper
        ctx.set_materialize_grads(False)
        return triangle_new(input, diagonal, upper)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        return None if gradients[0] is None else triangle(gradients[0], *ctx.triangle), None, None


class AboutToZero(torch.autograd.Function):
    """Records an in-place call and writes nothing: autograd refuses a leaf only after `forward` has run."""

    @staticmethod
    def forward(ctx: Any, input: torch.Tensor, diagonal: int, upper: bool) -> torch.Tensor:
        ctx.triangle = diagonal, upper
        ctx.set_materialize_grads(False)
        ctx.mark_dirty(input)
        return input

    backward = staticmethod(Triangle.backward)


class TransformedTriangle(torch.autograd.Function):
    """For `torch.func` and forward-mode differentiation."""

    @staticmethod
    def forward(input: torch.Tensor, diagonal: int, upper: bool) -> Any:
        return (triangle_operator if is_traced() else triangle_new)(input, diagonal, upper)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.triangle = inputs[1:]

    backward = staticmethod(Triangle.backward)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return triangle(tangents[0], *ctx.triangle)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], input: torch.Tensor, *which: Any) -> tuple[Any, int]:
        return TransformedTriangle.apply(input.movedim(in_dims[0], 0), *which), 0


_transformed = transformable(TransformedTriangle)
