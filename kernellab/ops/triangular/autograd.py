"""Derivatives of `triu` and `tril`. Each is linear and its own adjoint, so it is its own derivative."""

from typing import Any

import torch

from kernellab.ops.differentiation import Derivatives, gradients_of, remember
from kernellab.ops.triangular.plan import Triangle

DERIVATIVES = Derivatives(
    backward=lambda forward, gradient: [forward.family.call((gradient,), forward.settings)],
    tangent=lambda forward, tangents: forward.family.call(tuple(tangents), forward.settings),  # type: ignore[arg-type]
    batched=lambda family, tensors, triangle: family.call(tensors, triangle),
)


class AboutToZero(torch.autograd.Function):
    """Records an in-place call and writes nothing: autograd refuses a leaf only after `forward` has run."""

    @staticmethod
    def forward(ctx: Any, input: torch.Tensor, family: Any, triangle: Triangle) -> torch.Tensor:
        remember(ctx, family, triangle, (input,), input)
        ctx.set_materialize_grads(False)
        ctx.mark_dirty(input)
        return input

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        return *gradients_of(ctx, gradients[0], [True]), None, None
