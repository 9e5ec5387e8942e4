"""The scans in float64, with the error that is allowed, for tests and benchmarks to compare with."""

import math
from collections.abc import Callable
from typing import Any

import torch

from kernellab.ops.operation import UnsuitedError
from kernellab.ops.scan.rules import EXTREMES, promoted, result_dtype
from kernellab.runtime.layout import stored_elements

_LONGEST_LOOP = 1 << 14

BY_TORCH: dict[str, Callable[[torch.Tensor, int], torch.Tensor]] = {}
"""For a scan that torch lacks: its definition in torch's operations, given the input and the dim."""


def by_torch(name: str) -> Callable[..., Any]:
    return BY_TORCH.get(name) or getattr(torch, name)


def _dtype_of(name: str, input: torch.Tensor, dtype: Any = None, out: Any = None, **_: Any) -> torch.dtype:
    return result_dtype(name, [input.dtype], out.dtype if isinstance(out, torch.Tensor) else dtype)


def _widest(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else torch.int64


def _flipping(tensor: torch.Tensor, dim: int, reverse: bool) -> Callable[[torch.Tensor], torch.Tensor]:
    """A reversed scan runs between two flips."""
    return (lambda one: one.flip(dim)) if reverse and tensor.dim() else (lambda one: one)


def scan_reference(
    name: str,
    /,
    input: torch.Tensor,
    dim: int,
    *,
    reverse: bool = False,
    exclusive: bool = False,
    resets: torch.Tensor | None = None,
    **keywords: Any,
) -> Any:
    """Torch's own scan, in the widest type of the result's kind."""
    dtype, flipped = _dtype_of(name, input, **keywords), _flipping(input, dim, reverse)
    source = flipped((input if dtype.is_complex else input.real).to(dtype).to(_widest(dtype)))
    if exclusive or resets is not None:
        resets = flipped(
            (source.new_zeros((), dtype=torch.bool) if resets is None else resets).expand_as(input)
        )
        return flipped(_sums_with_resets(source, dim, exclusive, resets).to(dtype))
    result = by_torch(name)(source, dim)
    if name not in EXTREMES:
        return flipped(result.to(dtype))
    indices = input.shape[dim] - 1 - flipped(result.indices) if reverse and input.dim() else result.indices
    return flipped(result.values.to(dtype)), indices


def scan_by_torch(
    name: str,
    /,
    input: torch.Tensor,
    dim: int,
    *,
    reverse: bool = False,
    exclusive: bool = False,
    resets: torch.Tensor | None = None,
    **keywords: Any,
) -> Any:
    """What a user of torch writes for the keywords that it lacks: flips, and differences of running sums."""
    if name in EXTREMES and reverse:
        values, indices = by_torch(name)(input.flip(dim), dim)
        return values.flip(dim), input.size(dim) - 1 - indices.flip(dim)
    flipped = _flipping(input, dim, reverse)
    terms = flipped(input)
    result = by_torch(name)(terms, dim, **keywords)
    if exclusive or resets is not None:
        before = result - terms.to(result.dtype)
        result = before if exclusive else result
    if resets is not None:
        steps = torch.arange(input.size(dim), device=input.device).view(-1, *[1] * (~dim % input.dim()))
        result = result - before.gather(dim, (flipped(resets.expand_as(input)) * steps).cummax(dim).values)
    return flipped(result)


def _sums_with_resets(terms: torch.Tensor, dim: int, exclusive: bool, resets: torch.Tensor) -> torch.Tensor:
    """Each round adds the sum that ends `gap` steps earlier, unless a reset lies between."""
    if not terms.numel():
        return terms.clone()
    sums, cut = (torch.atleast_1d(one).movedim(dim, 0) for one in (terms, resets))
    if exclusive:
        sums = torch.where(cut, 0, torch.cat([torch.zeros_like(sums[:1]), sums[:-1]]))
    for gap in _gaps(len(sums)):
        sums = torch.cat([sums[:gap], torch.where(cut[gap:], sums[gap:], sums[:-gap] + sums[gap:])])
        cut = torch.cat([cut[:gap], cut[:-gap] | cut[gap:]])
    return sums.movedim(0, dim).reshape(terms.shape)


def _gaps(length: int) -> list[int]:
    """Of Hillis and Steele's scan, which takes a round for each doubling where a loop takes one a step."""
    return [1 << level for level in range(max(length - 1, 0).bit_length())]


def tolerance(name: str, /, input: torch.Tensor, dim: int, **keywords: Any) -> tuple[float, float]:
    """The result's rounding, and the accumulator's: on a sum of magnitudes, or over a product's factors."""
    dtype = _dtype_of(name, input, **keywords)
    if name in EXTREMES or not input.numel() or not (dtype.is_floating_point or dtype.is_complex):
        return 0.0, 0.0
    result, step = torch.finfo(dtype), torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    smallest = result.smallest_normal * result.eps
    # In float64 the reference has an error of its own.
    drift = math.sqrt(input.shape[dim] if input.dim() else 1)
    if name == "cumprod":
        return result.eps + step * (8 + 4 * drift), smallest
    if input.dim() and not input.stride(dim):
        # Equal terms round the same way, so a sequential sum's error reaches its bound of length * eps / 2.
        drift = max(drift, input.shape[dim] / 16)
    spread = 8 * step * (drift if dtype.to_real() == torch.float64 else 1)
    if name == "logcumsumexp":
        return result.eps + spread, spread
    magnitudes = (input.detach() * 1.0).abs().nan_to_num(0, 0)
    if keywords.get("resets") is None:
        return result.eps, spread * float(magnitudes.sum(dim, dtype=torch.float64).max()) + smallest
    within = {key: keywords[key] for key in ("resets", "reverse") if key in keywords}
    return result.eps, spread * float(
        scan_reference(name, magnitudes.double(), dim, **within).max()
    ) + smallest


def least_bytes(name: str, /, input: torch.Tensor, dim: int, resets: Any = None, **keywords: Any) -> int:
    """The inputs read once, however often they are expanded, and the results written."""
    written = _dtype_of(name, input, **keywords).itemsize + 8 * (name in EXTREMES)
    return _stored_bytes(input, resets) + input.numel() * written


def _stored_bytes(*operands: Any) -> int:
    return sum(stored_elements(one) * one.itemsize for one in operands if isinstance(one, torch.Tensor))


def recurrence_by_loop(
    a: Any, b: torch.Tensor, dim: int, *, initial: Any = None, reverse: bool = False
) -> Any:
    """The definition, and what a user of torch writes."""
    shape = torch.broadcast_shapes(getattr(a, "shape", ()), b.shape)
    if shape and shape[dim] > _LONGEST_LOOP:
        raise UnsuitedError(f"torch has only a Python loop, which is not tried above {_LONGEST_LOOP:,} steps")
    state = 0 if initial is None else initial
    if not shape or not shape[dim]:
        return a * (state if not shape else 0) + b
    terms = b.expand(shape).unbind(dim)
    gates = a.expand(shape).unbind(dim) if isinstance(a, torch.Tensor) else [a] * len(terms)
    order, states = -1 if reverse else 1, []
    for gate, term in zip(gates[::order], terms[::order], strict=True):
        state = gate * state + term
        states.append(state)
    return torch.stack(states[::order], dim)


def recurrence_reference(a: Any, b: Any, dim: int, *, initial: Any = None, reverse: bool = False) -> Any:
    """The loop in the widest type. Long lines go by doubling: (c, d) after (a, b) is (c a, c b + d)."""
    dtype = promoted(b, a, 0 if initial is None else initial)
    a, b, initial = (_wide(one, dtype, b.device) for one in (a, b, 0 if initial is None else initial))
    a, b = torch.broadcast_tensors(a, b)
    if not b.dim() or b.shape[dim] <= 64:
        return recurrence_by_loop(a, b, dim, initial=initial, reverse=reverse).to(dtype)
    flipped = _flipping(b, dim, reverse)
    a, b = flipped(a).movedim(dim, 0), flipped(b).movedim(dim, 0)
    b = torch.cat([a[:1] * initial + b[:1], b[1:]])
    for gap in _gaps(len(b)):
        b = torch.cat([b[:gap], a[gap:] * b[:-gap] + b[gap:]])
        a = torch.cat([a[:gap], a[gap:] * a[:-gap]])
    return flipped(b.movedim(0, dim).to(dtype))


def _wide(operand: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    if isinstance(operand, torch.Tensor):
        return operand.to(_widest(dtype))
    return torch.full((), operand, dtype=_widest(dtype), device=device)


def recurrence_tolerance(a: Any, b: Any, dim: int, *, initial: Any = None, reverse: bool = False) -> Any:
    """Each step rounds a state of the size that |a| and |b| would give, and later gates pass the error on."""
    dtype = promoted(b, a, 0 if initial is None else initial)
    if not (dtype.is_floating_point or dtype.is_complex):
        return 0.0, 0.0
    operands = (a, b, 0 if initial is None else initial)
    a, b, initial = (_wide(one, dtype, b.device).detach().abs().nan_to_num(0, 0) for one in operands)
    sizes = recurrence_reference(a, b, dim, initial=initial, reverse=reverse)
    errors = recurrence_reference(a, sizes, dim, reverse=reverse) + 4 * sizes
    result, step = torch.finfo(dtype), torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    return result.eps, step * float(
        errors.max() if errors.numel() else 0
    ) + result.smallest_normal * result.eps


def recurrence_bytes(a: Any, b: torch.Tensor, dim: int, *, initial: Any = None, reverse: bool = False) -> int:
    count = math.prod(torch.broadcast_shapes(getattr(a, "shape", ()), b.shape))
    return _stored_bytes(a, b, initial) + count * promoted(b, a, 0 if initial is None else initial).itemsize
