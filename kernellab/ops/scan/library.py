"""The scans as a `torch.library` operator, for `torch.compile` and other tracers."""

from collections.abc import Sequence
from typing import Any

import torch

from kernellab.ops.scan import derivatives
from kernellab.ops.scan.eager import scan_new
from kernellab.ops.scan.plan import describe_result
from kernellab.ops.scan.rules import EXTREMES
from kernellab.runtime.compat.torch_state import check_no_forward_gradients
from kernellab.runtime.layout import Layout


def describe_traced(operation: str, input: torch.Tensor, dim: int, dtype: torch.dtype | None) -> Layout:
    """The result for an input that may have no memory, and symbolic sizes."""
    return describe_result(operation, Layout(tuple(input.shape), (), input.dtype, input.device), dim, dtype)


def sources_of(first: torch.Tensor, second: torch.Tensor | None) -> tuple[torch.Tensor, ...]:
    return (first,) if second is None else (first, second)


@torch.library.custom_op("kernellab::scan", mutates_args=())
def _scan(
    first: torch.Tensor,
    second: torch.Tensor | None,
    operation: str,
    dim: int,
    dtype: torch.dtype | None,
    reverse: bool,
) -> torch.Tensor:
    check_no_forward_gradients(operation)
    return scan_new(operation, sources_of(first, second), dim, dtype, reverse)[0]


@torch.library.custom_op("kernellab::scan_with_indices", mutates_args=())
def _scan_with_indices(
    first: torch.Tensor,
    second: torch.Tensor | None,
    operation: str,
    dim: int,
    dtype: torch.dtype | None,
    reverse: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    check_no_forward_gradients(operation)
    values, indices = scan_new(operation, (first,), dim, dtype, reverse)
    return values, indices


def scan_operator(
    operation: str, sources: Sequence[torch.Tensor], dim: int, dtype: torch.dtype | None, reverse: bool
) -> Any:
    arguments = (sources[0], sources[1] if len(sources) > 1 else None, operation, dim, dtype, reverse)
    return _scan_with_indices(*arguments) if operation in EXTREMES else (_scan(*arguments),)


def _fake(first: torch.Tensor, second: Any, operation: str, dim: int, dtype: Any, reverse: bool) -> Any:
    result = describe_traced(operation, first, dim, dtype)
    values = first.new_empty_strided(result.shape, result.strides, dtype=result.dtype)
    return (values, torch.empty_like(values, dtype=torch.int64)) if operation in EXTREMES else values


def remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Sequence[torch.Tensor]:
    """Sets up for `backward`, given an operator's arguments. Gives the tensors that it saved."""
    first, _, operation, dim, _, reverse = inputs
    results = output if isinstance(output, tuple) else (output,)
    ctx.call, ctx.source_dtype = derivatives.Call(operation, dim, results[0].dtype, reverse), first.dtype
    saved = derivatives.needed_later(operation, (first,), results)
    ctx.save_for_backward(*saved)
    ctx.mark_non_differentiable(*results[1:])
    return saved


def backward_with(scan: derivatives.Scan, ctx: Any, gradient: torch.Tensor | None) -> tuple[Any, ...]:
    """A gradient for each of an operator's arguments."""
    if gradient is None:
        return (None,) * 6
    found = derivatives.backward(scan, ctx.call, ctx.saved_tensors, gradient, ctx.source_dtype)
    return (*found, *[None] * (6 - len(found)))


for _operator in (_scan, _scan_with_indices):
    _operator.register_fake(_fake)
    _operator.register_autograd(
        lambda ctx, *gradients: backward_with(scan_operator, ctx, gradients[0]), setup_context=remember
    )
