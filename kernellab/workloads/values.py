"""The distributions that fill a workload's tensors."""

import math
from typing import Any

import torch

from kernellab.workloads import fields

Distribution = tuple[Any, ...]
"""A name and its parameters, such as `("uniform", 0, 1)`."""

_PARAMETERS = {
    "normal": ("mean", "deviation"),
    "log_normal": ("mean", "deviation"),
    "uniform": ("low", "high"),
    "bernoulli": ("probability",),
    "mask": ("probability",),
}
# Bounds the scratch memory of a draw, and keeps each launch within 32-bit indexing.
_CHUNK = 2**24


def check_distribution(parts: Distribution) -> None:
    kind = fields.choice("values", parts[0] if parts else None, _PARAMETERS)
    names = _PARAMETERS[kind]
    if len(parts) != 1 + len(names):
        fields.refuse("values", f"[{kind!r}, {', '.join(names)}]", parts)
    given = {
        name: fields.number(f"values: {name}", part) for name, part in zip(names, parts[1:], strict=True)
    }
    fields.number("values: deviation", given.get("deviation", 0), least=0)
    fields.number("values: high", given.get("high", 0), least=given.get("low", 0))
    if not 0 <= given.get("probability", 0) <= 1:
        fields.refuse("values: probability", "a number from 0 to 1", given["probability"])


def default_distribution(op: str, dtype: torch.dtype, shape: tuple[int, ...]) -> Distribution:
    """Values that make a wrong result visible."""
    if dtype == torch.bool:
        return ("bernoulli", 0.5)
    if op == "cumprod":
        # Any wider, and a long product would end in zeros or infinities, which check nothing.
        return ("log_normal", 0, 1 / math.sqrt(max((1, *shape))))
    if dtype.is_floating_point or dtype.is_complex:
        return ("normal", 0, 1)
    return ("uniform", -100 if dtype.is_signed else 0, 100)


def fill(buffer: torch.Tensor, distribution: Distribution, generator: torch.Generator) -> None:
    """Draw every element of a flat buffer, on its own device."""
    if buffer.is_complex():
        buffer = torch.view_as_real(buffer).view(-1)
    # Not every dtype has random numbers of its own, so most are drawn as floats and converted.
    drawn_as = torch.float64 if buffer.element_size() == 8 else torch.float32
    for start in range(0, buffer.numel(), _CHUNK):
        chunk = buffer[start : start + _CHUNK]
        drawn = chunk if chunk.dtype == drawn_as else torch.empty_like(chunk, dtype=drawn_as)
        _draw(drawn, distribution, generator)
        if not chunk.is_floating_point():
            drawn.round_()
        elif distribution[0] == "mask":
            drawn.log_()  # An additive mask: 0 where visible, -inf where not.
        if drawn is not chunk:
            chunk.copy_(drawn)


def _draw(target: torch.Tensor, distribution: Distribution, generator: torch.Generator) -> None:
    kind, *parameters = distribution
    if kind == "uniform":
        target.uniform_(*parameters, generator=generator)
    elif kind in ("bernoulli", "mask"):
        target.bernoulli_(parameters[0], generator=generator)
    else:
        target.normal_(*parameters, generator=generator)
        if kind == "log_normal":
            target.exp_()
