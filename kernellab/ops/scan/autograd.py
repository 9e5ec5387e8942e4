"""Scans under autograd and `torch.func`. The Functions take the arguments of the operators in `library`."""

from collections.abc import Sequence
from typing import Any

import torch

from kernellab.ops.scan import derivatives
from kernellab.ops.scan.eager import scan_new
from kernellab.ops.scan.library import backward_with, remember, scan_operator, sources_of
from kernellab.runtime.compat.torch_state import (
    followed_by_outer_jvp,
    in_transform,
    is_batched_gradient,
    is_traced,
)
from kernellab.runtime.transforms import transformable


def scan(
    operation: str, sources: Sequence[torch.Tensor], dim: int, dtype: torch.dtype | None, reverse: bool
) -> Any:
    """New results, made in the way that whatever is watching can follow."""
    arguments = (sources[0], sources[1] if len(sources) > 1 else None, operation, dim, dtype, reverse)
    # Transforms come first: the operator has no forward derivative, and torch would take it for zero.
    if in_transform():
        return _transformed(*arguments)
    if is_traced() or any(map(is_batched_gradient, sources)):
        return scan_operator(operation, sources, dim, dtype, reverse)
    if torch.is_grad_enabled() and any(source.requires_grad for source in sources):
        return Scan.apply(*arguments)
    return scan_new(operation, sources, dim, dtype, reverse)


class Scan(torch.autograd.Function):
    """For ordinary autograd, where this older form of a Function is several times cheaper to call."""

    @staticmethod
    def forward(ctx: Any, first: torch.Tensor, second: Any, operation: str, *how: Any) -> Any:
        results = scan_new(operation, sources_of(first, second), *how)
        ctx.set_materialize_grads(False)
        remember(ctx, (first, second, operation, *how), results)
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return backward_with(scan, ctx, gradients[0])


class TransformedScan(torch.autograd.Function):
    """For `torch.func` and forward-mode differentiation."""

    @staticmethod
    def forward(first: torch.Tensor, second: Any, operation: str, dim: int, dtype: Any, reverse: bool) -> Any:
        run = scan_operator if is_traced() else scan_new
        return tuple(run(operation, sources_of(first, second), dim, dtype, reverse))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_forward(*remember(ctx, inputs, output))
        ctx.counts = 1 + (inputs[1] is not None), len(output)

    backward = staticmethod(Scan.backward)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        sources, results = ctx.counts
        if not (ctx.call.dtype.is_floating_point or ctx.call.dtype.is_complex):
            return (None,) * results
        with followed_by_outer_jvp(ctx.saved_tensors) as saved:
            return (derivatives.forward(scan, ctx.call, saved, tangents[:sources]), None)[:results]

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], first: torch.Tensor, second: Any, *how: Any) -> Any:
        operation, dim, dtype, reverse = how
        sources = [
            source.expand(info.batch_size, *source.shape) if at is None else source.movedim(at, 0)
            for source, at in zip(sources_of(first, second), in_dims, strict=False)
        ]
        shape, rank = sources[0].shape, sources[0].dim() - 1
        sources = sources if rank else [source[:, None] for source in sources]
        second = sources[1] if len(sources) > 1 else None
        results = TransformedScan.apply(sources[0], second, operation, 1 + dim % max(rank, 1), dtype, reverse)
        return tuple(result.view(shape) for result in results), (0,) * len(results)


_transformed = transformable(TransformedScan)
