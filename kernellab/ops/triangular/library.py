"""`triu` and `tril` as `torch.library` operators, for `torch.compile` and other tracers."""

from typing import Any

import torch

from kernellab.ops.triangular.eager import prepare_in_place, triangle_new
from kernellab.ops.triangular.plan import describe_result, name_of
from kernellab.runtime.compat.torch_state import check_no_forward_gradients
from kernellab.runtime.layout import Layout


def describe_traced(operation: str, input: torch.Tensor) -> Layout:
    """The result for an input that may have no memory, and symbolic sizes."""
    return describe_result(operation, Layout(tuple(input.shape), (), input.dtype, input.device))


@torch.library.custom_op("kernellab::triangle", mutates_args=())
def triangle_operator(input: torch.Tensor, diagonal: int, upper: bool) -> torch.Tensor:
    check_no_forward_gradients(name_of(upper))
    return triangle_new(input, diagonal, upper)


@triangle_operator.register_fake
def _fake(input: torch.Tensor, diagonal: int, upper: bool) -> torch.Tensor:
    result = describe_traced(name_of(upper), input)
    return input.new_empty_strided(result.shape, result.strides)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.triangle = inputs[1:]


def _backward(ctx: Any, gradient: torch.Tensor) -> Any:
    return triangle_operator(gradient, *ctx.triangle), None, None


triangle_operator.register_autograd(_backward, setup_context=_setup_context)


@torch.library.custom_op("kernellab::triangle_", mutates_args=("input",))
def in_place_operator(input: torch.Tensor, diagonal: int, upper: bool) -> None:
    check_no_forward_gradients(name_of(upper, True))
    prepared, address = prepare_in_place(input, diagonal, upper)
    prepared.into(address, address)


@in_place_operator.register_fake
def _fake_in_place(input: torch.Tensor, diagonal: int, upper: bool) -> None:
    describe_traced(name_of(upper, True), input)
