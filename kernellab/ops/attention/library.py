"""Attention as `torch.library` operators, for `torch.compile` and other tracers."""

from collections.abc import Sequence
from typing import Any

import torch

from kernellab.ops.attention.eager import run_pass
from kernellab.ops.attention.problem import Options, describe
from kernellab.ops.attention.walk import gradient_layouts, laid_out_like, statistics_layout
from kernellab.runtime.compat.torch_state import check_no_forward_gradients
from kernellab.runtime.layout import Layout

_OPTIONS = (
    "str operation, float dropout_p, bool is_causal, float? scale, bool enable_gqa, "
    "int[] bounds, SymInt? longest_query, SymInt? longest_key"
)


def _options(fields: Sequence[Any]) -> Options:
    options = Options(*fields)
    return options._replace(bounds=tuple(options.bounds))


@torch.library.custom_op(
    "kernellab::attention",
    mutates_args=(),
    schema=f"(Tensor[] tensors, Tensor? seed, {_OPTIONS}) -> (Tensor, Tensor)",
)
def attention_operator(tensors: Sequence[torch.Tensor], seed: Any, *fields: Any) -> Any:
    options = _options(fields)
    check_no_forward_gradients(options.operation)
    return tuple(run_pass(tuple(tensors), options, seed))


@torch.library.custom_op(
    "kernellab::attention_backward",
    mutates_args=(),
    schema=f"(Tensor[] tensors, Tensor[] saved, Tensor? seed, {_OPTIONS}) -> (Tensor, Tensor, Tensor)",
)
def backward_operator(
    tensors: Sequence[torch.Tensor], saved: Sequence[torch.Tensor], seed: Any, *fields: Any
) -> Any:
    return tuple(run_pass(tuple(tensors), _options(fields), seed, tuple(saved)))


def _layout(tensor: torch.Tensor) -> Layout:
    return Layout(tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.device)


def _empty(model: torch.Tensor, layout: Layout) -> torch.Tensor:
    return model.new_empty_strided(layout.shape, layout.strides, dtype=layout.dtype)


@attention_operator.register_fake
def _fake(tensors: Sequence[torch.Tensor], seed: Any, *fields: Any) -> Any:
    options, query = _options(fields), tensors[0]
    problem = describe(tuple(tensors), options)
    output = laid_out_like(_layout(query), problem.result_shape)
    return _empty(query, output), _empty(query, statistics_layout(problem, options))


@backward_operator.register_fake
def _fake_backward(tensors: Sequence[torch.Tensor], saved: Any, seed: Any, *fields: Any) -> Any:
    options = _options(fields)
    layouts = gradient_layouts(describe(tuple(tensors), options), options, [*map(_layout, tensors)])
    return tuple(
        _empty(input, layout).sum_to_size(input.shape)
        for input, layout in zip(tensors, layouts, strict=False)
    )


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    tensors, seed, *ctx.fields = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(seed, *output, *tensors)


def _backward(ctx: Any, gradient: torch.Tensor, _: Any) -> Any:
    seed, output, statistics, *tensors = ctx.saved_tensors
    gradients = backward_operator(tensors, [output, statistics, gradient], seed, *ctx.fields)
    # Torch takes an empty list, as a dense call's `bounds` is, for one of tensors.
    nothing: list[Any] = [[] if field == [] else None for field in ctx.fields]
    return [*gradients, *[None] * (len(tensors) - 3)], None, *nothing


def _no_second_derivative(ctx: Any, *gradients: torch.Tensor) -> Any:
    raise NotImplementedError(
        "kernellab's fused attention has no second derivative. Use float64 or torch.func, which take the "
        "unfused path, or leave this call to torch"
    )


backward_operator.register_autograd(_no_second_derivative)
attention_operator.register_autograd(_backward, setup_context=_setup_context)
