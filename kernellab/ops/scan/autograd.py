"""Derivatives of the scans. They are made of scans, so they can be differentiated again.

A sum is linear: its gradient is the same sum backwards. Through any other scan a small change travels as

    dy[t] = slope[t] * dy[t - 1] + weight[t] * dx[t]

That recurrence is a scan, and its transpose is the same scan backwards. So a scan need only give its slopes
and weights, in `_LINEARISED`. Nothing is divided, so zeros need no care.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from kernellab.ops.differentiation import Derivatives, Forward, Kind, Tensors, as_tuple
from kernellab.ops.operation import Family
from kernellab.ops.scan.plan import Settings
from kernellab.ops.scan.rules import CHAIN_RULE, EXTREMES, RECURRENCE
from kernellab.runtime.compat.torch_state import is_plain_call

Recurrence = Callable[[Tensors, Settings], torch.Tensor]
"""Takes b, a and perhaps the initial state."""
Linearised = tuple[torch.Tensor, list[torch.Tensor | None]]
"""The slopes, and the weights of the input and of any gate. None stands for weights of 1."""


def derivatives(recurrence: Recurrence) -> Derivatives:
    backward, tangent = functools.partial(_backward, recurrence), functools.partial(_tangent, recurrence)
    return Derivatives(backward, tangent, _batched, _to_save)


def _to_save(inputs: Tensors, results: Tensors, settings: Settings) -> Tensors:
    if settings.name == "cumsum":
        return inputs[1:]
    if settings.name in EXTREMES:
        return results[1:]
    return (results[0], *inputs[1:]) if len(inputs) > 1 else (results[0], inputs[0])


def _backward(recurrence: Recurrence, forward: Forward, gradient: torch.Tensor) -> list[Any]:
    name, _, _, reverse, exclusive = forward.settings
    dim, inputs = _dim(forward), forward.inputs
    if name == "cumsum":
        # Going back, a sum starts just before each reset.
        resets = [_from_next_step(one, forward) for one in forward.saved]
        backwards = Settings(name, dim, forward.result.dtype, not reverse, exclusive)
        return [_like(forward.family.call((gradient, *resets), backwards), inputs[0]), *[None] * len(resets)]
    slopes, weights = _linearised(forward)
    backwards = Settings(CHAIN_RULE, dim, _wide(forward), not reverse)
    pulled = recurrence((gradient, _from_next_step(slopes, forward).conj()), backwards)
    found = [
        _like(pulled if weight is None else _weighted(weight.conj(), pulled, name), kind) if needed else None
        for weight, kind, needed in zip(weights, inputs, forward.needed, strict=False)
    ]
    if len(inputs) < 3 or not forward.needed[2]:
        return found + [None] * (len(inputs) - len(found))
    if not pulled.dim():
        return [*found, _like(slopes.conj() * pulled, inputs[2])]
    first = _first_step(slopes.expand_as(pulled), forward).conj() * _first_step(pulled, forward)
    return [*found, _like(first.sum(dim), inputs[2])]


def _tangent(recurrence: Recurrence, forward: Forward, tangents: Sequence[Any]) -> torch.Tensor:
    settings, wide = forward.settings._replace(dtype=forward.result.dtype), _wide(forward)
    if settings.name == "cumsum":
        return forward.family.call((tangents[0], *forward.saved), settings)
    slopes, weights = _linearised(forward)
    pushes = [
        _cast(tangent, wide) if weight is None else _weighted(_cast(tangent, wide), weight, settings.name)
        for weight, tangent in zip(weights, tangents, strict=False)
        if tangent is not None
    ]
    push = functools.reduce(torch.add, pushes or [slopes.new_zeros((), dtype=wide)])
    initial = [tangent for tangent in tangents[2:] if tangent is not None]
    rule = Settings(RECURRENCE if initial else CHAIN_RULE, settings.dim, wide, settings.reverse)
    return recurrence((push.expand(forward.result.shape), slopes, *initial), rule).to(forward.result.dtype)


def _batched(family: Family, tensors: Tensors, settings: Settings) -> Any:
    """The examples' dim stays in front, so those that a broadcast adds go after it."""
    rank = max(tensor.dim() for tensor in tensors[:2])
    # Examples that are single numbers become lines of one.
    ranks = (max(rank, 2), max(rank, 2), max(rank, 2) - 1)
    pairs = zip(tensors, ranks, strict=False)
    aligned = tuple(tensor[(slice(None), *[None] * (wanted - tensor.dim()))] for tensor, wanted in pairs)
    results = as_tuple(family.call(aligned, settings._replace(dim=1 + settings.dim % max(rank - 1, 1))))
    results = results if rank > 1 else tuple(result.squeeze(1) for result in results)
    return results if len(results) > 1 else results[0]


def _linearised(forward: Forward) -> Linearised:
    name = forward.settings.name
    if name not in _LINEARISED:
        raise NotImplementedError(
            f"{name}(): it has no derivative, as scan/autograd.py gives no slopes for it"
        )
    return _LINEARISED[name](forward)


def _of_product(forward: Forward) -> Linearised:
    """y[t] = y[t - 1] * x[t]"""
    result, input = _widened(forward)
    return input, [_delayed(result, forward, 1)]


def _of_extreme(forward: Forward) -> Linearised:
    """y[t] is x[t] where the index is t, and y[t - 1] elsewhere."""
    (indices,) = forward.saved
    positions: Any = 0
    if indices.dim():
        positions = torch.arange(indices.shape[_dim(forward)], device=indices.device)
        positions = positions.view(-1, *[1] * (-1 - _dim(forward)))
    taken = (indices == positions).to(_wide(forward))
    return 1 - taken, [taken]


def _of_logarithm(forward: Forward) -> Linearised:
    """exp(y[t]) = exp(y[t - 1]) + exp(x[t]). Where y is infinite, only a +inf that just came in counts."""
    result, input = _widened(forward)
    infinite, arrived = result.real.isinf(), (input.real == math.inf).to(result.dtype)

    def share(term: torch.Tensor) -> torch.Tensor:
        return torch.where(infinite, 0, term - result).exp()

    earlier = share(_delayed(result, forward, -math.inf))
    return earlier - arrived, [torch.where(infinite, arrived, share(input))]


def _of_recurrence(forward: Forward) -> Linearised:
    """h[t] = a[t] * h[t - 1] + b[t]"""
    result, a, *initial = forward.saved
    if forward.needed and not forward.needed[1]:
        return a, [None]
    if not (initial and result.numel()):
        return a, [None, _delayed(result, forward, 0)]
    if not result.dim():
        return a, [None, initial[0]]
    dim, reverse = _dim(forward), forward.settings.reverse
    start = initial[0].expand_as(result.select(dim, 0)).unsqueeze(dim).to(result.dtype)
    others = result.narrow(dim, int(reverse), result.shape[dim] - 1)
    return a, [None, torch.cat((others, start) if reverse else (start, others), dim)]


_LINEARISED: dict[str, Callable[[Forward], Linearised]] = {
    "cumprod": _of_product,
    "cummax": _of_extreme,
    "cummin": _of_extreme,
    "logcumsumexp": _of_logarithm,
    RECURRENCE: _of_recurrence,
    CHAIN_RULE: _of_recurrence,
}


def _dim(forward: Forward) -> int:
    """Counted from the back, so that it is the same for a tensor that is broadcast."""
    rank = max(len(forward.result.shape), 1)
    return forward.settings.dim % rank - rank


def _wide(forward: Forward) -> torch.dtype:
    return torch.promote_types(forward.result.dtype, torch.float32)


def _widened(forward: Forward) -> tuple[torch.Tensor, torch.Tensor]:
    """The result and the input. A result of a half type is too coarse, and is worked out again."""
    result, input = forward.saved
    input = _cast(input, result.dtype).to(_wide(forward))
    if result.dtype != input.dtype:
        result = forward.family.call((input,), forward.settings._replace(dtype=None))
    return result, input


def _first_step(tensor: torch.Tensor, forward: Forward) -> torch.Tensor:
    steps = slice(-1, None) if forward.settings.reverse else slice(1)
    return tensor[(..., steps, *[slice(None)] * (-1 - _dim(forward)))]


def _shifted(tensor: torch.Tensor, dim: int, towards_front: bool, fill: float) -> torch.Tensor:
    if tensor.dim() == 0 or tensor.numel() == 0:
        return torch.where(torch.zeros_like(tensor, dtype=torch.bool), tensor, fill)
    return torch.constant_pad_nd(tensor, [0, 0] * (-1 - dim) + ([-1, 1] if towards_front else [1, -1]), fill)


def _delayed(tensor: torch.Tensor, forward: Forward, first: float) -> torch.Tensor:
    """Each element's predecessor in the order of the scan."""
    return _shifted(tensor, _dim(forward), forward.settings.reverse, first)


def _from_next_step(gate: torch.Tensor, forward: Forward) -> torch.Tensor:
    """Each element's successor. The last step has none, and nothing for one to multiply."""
    if is_plain_call() and not (gate.requires_grad and torch.is_grad_enabled()) and 0 in gate.stride():
        gate = gate[tuple(slice(None) if stride else slice(1) for stride in gate.stride())]
    dim = _dim(forward)
    if gate.dim() < -dim or gate.shape[dim] <= 1:
        return gate
    return _shifted(gate, dim, not forward.settings.reverse, 0)


def _weighted(weight: torch.Tensor, change: torch.Tensor, name: str) -> torch.Tensor:
    """Their product. In torch's scans a zero weight beats a change that has overflowed, and in a loop not."""
    if name == RECURRENCE:
        return weight * change
    return weight * torch.where((weight == 0) & ~change.isfinite(), 0, change)


def _cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return (tensor if dtype.is_complex else tensor.real).to(dtype)


def _like(gradient: torch.Tensor, input: Kind) -> torch.Tensor:
    return _cast(gradient.sum_to_size(input.shape), input.dtype)
