"""Attention's two passes on the shared skeleton: who runs a call, its derivative, and its count of FLOPs."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from kernellab.ops.attention.general import attend_unplanned
from kernellab.ops.attention.guards import FUSED, NotFusedError, choose_path, describe_watched
from kernellab.ops.attention.lengths import check_lengths
from kernellab.ops.attention.plan import describe_gradients, describe_output, plan_backward, plan_forward
from kernellab.ops.attention.problem import (
    NAMES,
    Options,
    Tensors,
    allows_tf32,
    bounds_of,
    check_all_strided,
    describe,
)
from kernellab.ops.attention.unfused import attend_unfused
from kernellab.ops.differentiation import Derivatives, Forward, describe_traced
from kernellab.ops.operation import Family, Runner
from kernellab.runtime.compat.flops import has_values, teach_flop_counters
from kernellab.runtime.compat.torch_state import in_transform, is_batched_gradient, is_plain_call, is_traced
from kernellab.runtime.survey import Survey, survey_in_python

_SIGNATURE = (
    "(Tensor[] tensors, str name, float dropout_p, bool is_causal, float? scale, bool enable_gqa, "
    "bool has_mask, int[] window, int[] bounds, SymInt? longest_query, SymInt? longest_key, "
    "bool keeps_statistics, bool has_gaps, bool tf32)"
)


def attend(tensors: Tensors, options: Options) -> Any:
    """By the fused kernels, unless a guard refuses them."""
    is_plain = is_plain_call()
    if is_plain and not (options.has_mask and tensors[3].requires_grad and torch.is_grad_enabled()):
        try:
            if torch.is_grad_enabled() and (
                tensors[0].requires_grad or tensors[1].requires_grad or tensors[2].requires_grad
            ):
                return FORWARD.call(_seeded(tensors, options), options._replace(keeps_statistics=True))[0]
            return FORWARD.run(_seeded(tensors, options), options)
        except NotFusedError:
            pass
    if is_plain:
        check_all_strided(tensors, options)
    problem = describe_watched(tensors, options)
    if choose_path(problem) != FUSED:
        return attend_unfused(tensors, options, problem)
    if not torch.compiler.is_dynamo_compiling():
        teach_flop_counters(_FLOP_FORMULAS)
    if options.has_mask:
        tensors = (*tensors[:3], tensors[3].detach())
    # A graph may be differentiated later, whatever it is traced with.
    return FORWARD.call(_seeded(tensors, options), options._replace(keeps_statistics=True))[0]


def _seeded(tensors: Tensors, options: Options) -> Tensors:
    """The seed stays on the device, so that the host does not wait and a CUDA graph draws anew each time."""
    if not options.dropout_p:
        return tensors
    return *tensors, torch.randint(2**63 - 1, (1,), device=tensors[0].device)


def settled(tensors: Tensors, options: Options) -> Options:
    """With what only the moment of running tells. It raises for bad offsets in host memory."""
    query = tensors[0]
    if allows_tf32(query):
        return options._replace(tf32=True)
    if options.bounds and query.is_cpu and not check_lengths(tensors, options):
        return options._replace(has_gaps=True)
    return options


class _ForwardPass(Family):
    def run(self, tensors: Tensors, settings: Options, found: Survey | None = None) -> Any:
        found = found or survey_in_python(tensors)
        if found is None:
            check_all_strided(tensors, settings)
        return super().run(tensors, settled(tensors, settings), found)


def _backward(forward: Forward, gradient: torch.Tensor) -> list[Any]:
    options, (*tensors, output, statistics) = forward.settings, forward.saved
    if in_transform() or is_batched_gradient(gradient):
        results = _unfused_gradients(tuple(tensors), options, gradient, forward.needed)
    elif is_traced() or torch.is_grad_enabled():
        teach_flop_counters(_FLOP_FORMULAS)
        # The operator has no derivative, so a second one raises rather than come out as zero.
        results = _backward_operator([*tensors, output, statistics, gradient], *options)
    else:
        results = _gradients((*tensors, output, statistics, gradient), options)
    return [*results, *[None] * (len(tensors) - 3)]


def _gradients(tensors: Tensors, options: Options) -> Any:
    if tensors[-1].is_cuda and 0 in tensors[-1].stride():
        # As after `sum()` or `mean()`. The copy is linear in the tokens, and lets whole rows be loaded.
        tensors = (*tensors[:-1], tensors[-1].contiguous())
    return _summed(BACKWARD.run(tensors, settled(tensors, options)), tensors)


def _summed(gradients: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]) -> Tensors:
    """Over the dims along which each input was broadcast."""
    return tuple([gradients[side].sum_to_size(inputs[side].shape) for side in range(3)])


def _unfused_gradients(
    tensors: Tensors, options: Options, gradient: torch.Tensor, needed: Sequence[bool]
) -> Any:
    """For a transform that began after the fused forward pass, such as a batch of gradients."""
    if options.dropout_p:
        raise NotImplementedError(
            f"{options.name}(): with dropout, the backward pass of a fused call cannot be batched or "
            "transformed; put the whole call inside the torch.func transform"
        )
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views tell the three apart, if one tensor was passed for several.
        inputs = tuple(tensor.view_as(tensor) for tensor in tensors[:3])
        output = attend_unfused(
            inputs + tensors[3:], options, describe(tensors, options)._replace(in_transform=True)
        )
    tracked = [tensor for tensor, wanted in zip(inputs, needed, strict=False) if wanted]
    found = iter(torch.autograd.grad(output, tracked, gradient, create_graph=differentiable))
    return [next(found) if wanted else None for wanted in needed[:3]]


def _name_input(index: int) -> str:
    return NAMES[index] if index < len(NAMES) else "a mask, an offset or a gradient"


FORWARD = _ForwardPass(
    describe=describe_output,
    plan=plan_forward,
    general=attend_unplanned,
    name_input=_name_input,
    takes_lazy_views=False,
    schema=f"attention{_SIGNATURE} -> (Tensor, Tensor)",
    settings=Options,
    derivatives=Derivatives(_backward, to_save=lambda inputs, results, options: (*inputs, *results)),
)
BACKWARD = Runner(
    settings=Options,
    describe=describe_gradients,
    plan=plan_backward,
    name_input=_name_input,
    takes_lazy_views=False,
)


def _options(fields: Sequence[Any]) -> Options:
    return Options._make(tuple(field) if isinstance(field, list) else field for field in fields)


# Not a `Family`, whose later results count as constants: a second derivative through those would be zero.
@torch.library.custom_op(
    "kernellab::attention_backward", mutates_args=(), schema=f"{_SIGNATURE} -> (Tensor, Tensor, Tensor)"
)
def _backward_operator(tensors: Sequence[torch.Tensor], *fields: Any) -> Any:
    return _gradients(tuple(tensors), _options(fields))


@_backward_operator.register_fake
def _fake_gradients(tensors: Sequence[torch.Tensor], *fields: Any) -> Any:
    layouts = describe_traced(BACKWARD, tensors, _options(fields))[:3]
    return _summed([tensors[0].new_empty_strided(one.shape, one.strides) for one in layouts], tensors)


def _no_second_derivative(ctx: Any, *gradients: torch.Tensor) -> Any:
    raise NotImplementedError(
        "kernellab's fused attention has no second derivative. Use float64 or torch.func, which take the "
        "unfused path, or leave this call to torch"
    )


_backward_operator.register_autograd(_no_second_derivative)


def _flops(tensors: Sequence[torch.Tensor], fields: Sequence[Any], dims: int, value_dims: int) -> int:
    """Of so many products along each head dim. As for torch's kernels, hidden scores count too."""
    options = _options(fields)
    problem = describe(tensors, options)
    pairs = problem.tokens[0] * problem.tokens[1]
    if problem.sequences is not None:
        sides = [bounds_of(tensors, options, side) for side in (0, 1)]
        if has_values(sides[0][0]):
            queries, keys = (
                (offsets.diff() if given is None else given).tolist() for offsets, given in sides
            )
            pairs = sum(count * other for count, other in zip(queries, keys, strict=True))
        elif options.longest_query is not None and options.longest_key is not None:
            pairs = problem.sequences * options.longest_query * options.longest_key
    columns = dims * problem.dim + value_dims * problem.value_dim
    return 2 * math.prod(problem.batch) * problem.heads * pairs * columns


_FLOP_FORMULAS = {
    # S = Q @ K.T and O = P @ V; then S again, dQ and dK, and dP and dV.
    torch.ops.kernellab.attention: lambda tensors, *fields, out_val: _flops(tensors, fields, 1, 1),
    torch.ops.kernellab.attention_backward: lambda tensors, *fields, out_val: _flops(tensors, fields, 3, 2),
}
teach_flop_counters(_FLOP_FORMULAS)
