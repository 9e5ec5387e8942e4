"""`cat` as a `torch.library` operator, for `torch.compile` and other tracers. Eager calls bypass it."""

from collections.abc import Sequence
from typing import Any

import torch

from kernellab.ops.cat.eager import cat_new
from kernellab.ops.cat.grad import remember, split_gradient
from kernellab.ops.cat.result import describe_result
from kernellab.runtime.compat.torch_state import check_no_forward_gradients
from kernellab.runtime.layout import Layout
from kernellab.runtime.out import check_no_gradient, check_out_dtype, copy_traced


@torch.library.custom_op("kernellab::cat", mutates_args=())
def cat_operator(tensors: list[torch.Tensor], dim: int, dtype: torch.dtype | None) -> torch.Tensor:
    check_no_forward_gradients("cat")
    return cat_new(tuple(tensors), dim, dtype)


@cat_operator.register_fake
def _fake(tensors: list[torch.Tensor], dim: int, dtype: torch.dtype | None) -> torch.Tensor:
    result, _ = describe_result([Layout(tuple(t.shape), t.stride(), t.dtype, t.device) for t in tensors], dim)
    check_out_dtype("cat", result.dtype, dtype or result.dtype)
    return tensors[0].new_empty_strided(result.shape, result.strides, dtype=dtype or result.dtype)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    remember(ctx, inputs[0], inputs[1])


def _backward(ctx: Any, gradient: torch.Tensor) -> Any:
    return split_gradient(ctx, gradient, ctx.needs_input_grad[0]), None, None


cat_operator.register_autograd(_backward, setup_context=_setup_context)


def cat_traced(tensors: Sequence[torch.Tensor], dim: int, out: torch.Tensor | None) -> torch.Tensor:
    if out is None:
        return torch.ops.kernellab.cat(list(tensors), dim, None)
    check_no_gradient("cat", (*tensors, out))
    return copy_traced("cat", torch.ops.kernellab.cat(list(tensors), dim, out.dtype), out)
