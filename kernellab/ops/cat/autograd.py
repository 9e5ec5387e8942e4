"""Derivatives of `cat`. Each input's gradient is a view of the result's, so no kernel runs backward."""

from collections.abc import Sequence
from typing import Any

import torch

from kernellab.ops.cat.plan import Join, describe_result
from kernellab.ops.differentiation import Derivatives, Forward, Tensors
from kernellab.runtime.layout import Layout


def _split_gradient(forward: Forward, gradient: torch.Tensor) -> list[torch.Tensor | None]:
    dim = forward.settings.dim if gradient.ndim > 1 else 0
    pieces: list[torch.Tensor | None] = []
    start = 0
    for input, needed in zip(forward.inputs, forward.needed, strict=True):
        legacy_empty = len(input.shape) != gradient.ndim
        length = 0 if legacy_empty else input.shape[dim]
        piece = None
        if needed:
            piece = gradient.narrow(dim, start, length)
            piece = piece.reshape(0) if legacy_empty else piece
            piece = piece.real if piece.is_complex() and not input.dtype.is_complex else piece
        pieces.append(piece)
        start += length
    return pieces


def _join_tangents(forward: Forward, tangents: Sequence[torch.Tensor | None]) -> Any:
    _, dtype, device = forward.result
    filled = tuple(
        torch.zeros(input.shape, dtype=dtype, device=device) if tangent is None else tangent
        for input, tangent in zip(forward.inputs, tangents, strict=True)
    )
    return forward.family.call(filled, forward.settings)


def _join_batches(family: Any, tensors: Tensors, join: Join) -> Any:
    examples = [Layout(tuple(t.shape[1:]), t.stride()[1:], t.dtype, t.device) for t in tensors]
    result, dim = describe_result(examples, join.dim)
    # A batch of legacy empty tensors has two dims, and would no longer fit any shape.
    tensors = tuple(tensor if tensor.ndim > len(result.shape) else tensor.reshape(0) for tensor in tensors)
    return family.call(tensors, Join(dim + 1, join.dtype))


DERIVATIVES = Derivatives(backward=_split_gradient, tangent=_join_tangents, batched=_join_batches)
