"""Derivatives of `cat`. Each input's gradient is a view of the result's, so no kernel runs backward."""

from collections.abc import Sequence
from typing import Any

import torch

from kernellab.ops.cat.eager import cat_new
from kernellab.ops.cat.result import describe_result
from kernellab.runtime.compat.torch_state import is_traced
from kernellab.runtime.layout import Layout
from kernellab.runtime.transforms import transformable


def remember(ctx: Any, tensors: Sequence[torch.Tensor], dim: int) -> None:
    ctx.dim = dim
    ctx.shapes = [tensor.shape for tensor in tensors]
    ctx.dtypes = [tensor.dtype for tensor in tensors]


def split_gradient(ctx: Any, gradient: torch.Tensor, needed: Sequence[bool]) -> list[torch.Tensor | None]:
    dim = ctx.dim if gradient.ndim > 1 else 0
    pieces: list[torch.Tensor | None] = []
    start = 0
    for shape, dtype, wanted in zip(ctx.shapes, ctx.dtypes, needed, strict=True):
        legacy_empty = len(shape) != gradient.ndim
        length = 0 if legacy_empty else shape[dim]
        piece = None
        if wanted:
            piece = gradient.narrow(dim, start, length)
            piece = piece.reshape(0) if legacy_empty else piece
            piece = piece.real if piece.is_complex() and not dtype.is_complex else piece
        pieces.append(piece)
        start += length
    return pieces


class Cat(torch.autograd.Function):
    """For ordinary autograd, where this older form of a Function is several times cheaper to call."""

    @staticmethod
    def forward(ctx: Any, dim: int, *tensors: torch.Tensor) -> torch.Tensor:
        remember(ctx, tensors, dim)
        ctx.set_materialize_grads(False)
        return cat_new(tensors, dim)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        if gradients[0] is None:
            return (None,) * len(ctx.needs_input_grad)
        return None, *split_gradient(ctx, gradients[0], ctx.needs_input_grad[1:])


class TransformedCat(torch.autograd.Function):
    """For `torch.func` and forward-mode differentiation."""

    @staticmethod
    def forward(dim: int, *tensors: torch.Tensor) -> Any:
        return torch.ops.kernellab.cat(list(tensors), dim, None) if is_traced() else cat_new(tensors, dim)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        remember(ctx, inputs[1:], inputs[0])
        ctx.like = {"device": output.device, "dtype": output.dtype}

    backward = staticmethod(Cat.backward)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        filled = [
            torch.zeros(shape, **ctx.like) if tangent is None else tangent
            for shape, tangent in zip(ctx.shapes, tangents[1:], strict=True)
        ]
        return TransformedCat.apply(ctx.dim, *filled)

    @staticmethod
    def vmap(
        info: Any, in_dims: tuple[Any, ...], dim: int, *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, int]:
        batched = [
            tensor.expand(info.batch_size, *tensor.shape) if at is None else tensor.movedim(at, 0)
            for tensor, at in zip(tensors, in_dims[1:], strict=True)
        ]
        examples = [Layout(tuple(t.shape[1:]), t.stride()[1:], t.dtype, t.device) for t in batched]
        result, dim = describe_result(examples, dim)
        # A batch of legacy empty tensors has two dims, and would no longer fit any shape.
        batched = [tensor if tensor.ndim > len(result.shape) else tensor.reshape(0) for tensor in batched]
        return TransformedCat.apply(dim + 1, *batched), 0


transformed_cat = transformable(TransformedCat)
