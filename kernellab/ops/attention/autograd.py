"""Choosing who runs a call: the kernels, autograd, a tracer's operator or the unfused path."""

from typing import Any

import torch

from kernellab.ops.attention.eager import Pass, check_all_strided, draw_seed, find_pass, plain, run_pass
from kernellab.ops.attention.guards import FUSED, choose_path
from kernellab.ops.attention.lengths import check_lengths
from kernellab.ops.attention.library import attention_operator, backward_operator
from kernellab.ops.attention.problem import Options, Tensors, describe, mask_of
from kernellab.ops.attention.unfused import attend_unfused
from kernellab.runtime.compat.torch_state import in_transform, is_batched_gradient, is_plain_call, is_traced


def attend(tensors: Tensors, options: Options) -> Any:
    found = find_pass(tensors, options) if is_plain_call() else None
    if found is None:
        return _attend_slowly(tensors, options)
    forward, addresses, tracked = found
    seed = draw_seed(options, forward.plan.problem.device)
    if tracked and torch.is_grad_enabled():
        return Attention.apply(forward, addresses, seed, *tensors)
    return forward(tensors, addresses, seed, 1)[0]


def _attend_slowly(tensors: Tensors, options: Options) -> Any:
    plain_call = is_plain_call()
    if plain_call:
        check_all_strided(tensors, options)
    problem = describe(tensors, options, in_transform())
    if choose_path(problem) != FUSED:
        if plain_call and options.bounds and problem.device.type == "cpu":
            check_lengths(tensors, options, problem)
        return attend_unfused(tensors, options, problem)
    if plain_call:
        return attend(tuple(map(plain, tensors)), options)
    if mask_of(tensors, options) is not None:
        tensors = (*tensors[:3], tensors[3].detach())
    return attention_operator(list(tensors), draw_seed(options, problem.device), *options)[0]


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, forward: Pass, addresses: list[int], seed: Any, *tensors: torch.Tensor) -> Any:
        output, statistics = forward(tensors, addresses, seed, 2)
        ctx.options = forward.plan.options
        ctx.save_for_backward(seed, output, statistics, *tensors)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        seed, output, statistics, *tensors = ctx.saved_tensors
        saved = (output, statistics, gradients[0])
        if in_transform() or is_batched_gradient(gradients[0]):
            results = _unfused_gradients(tuple(tensors), ctx.options, gradients[0])
        elif is_traced() or torch.is_grad_enabled():
            # The operator has no derivative, so a second one raises rather than come out as zero.
            results = backward_operator(tensors, saved, seed, *ctx.options)
        else:
            results = run_pass(tuple(tensors), ctx.options, seed, saved)
        return None, None, None, *results, *[None] * (len(tensors) - 3)


def _unfused_gradients(tensors: Tensors, options: Options, gradient: torch.Tensor) -> list[Any]:
    """For a transform that began after the fused forward pass, such as a batch of gradients."""
    if options.dropout_p:
        raise NotImplementedError(
            f"{options.operation}(): with dropout, the backward pass of a fused call cannot be batched or "
            "transformed; put the whole call inside the torch.func transform"
        )
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views tell the three apart, if one tensor was passed for several.
        inputs = tuple(tensor.view_as(tensor) for tensor in tensors[:3])
        output = attend_unfused(inputs + tensors[3:], options, describe(tensors, options, in_transform=True))
    tracked = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(torch.autograd.grad(output, tracked, gradient, create_graph=differentiable))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]
