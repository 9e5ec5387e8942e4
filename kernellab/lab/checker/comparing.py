"""How an answer differs from the right one, in words."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch

from kernellab.lab.checker.faults import Fault
from kernellab.lab.tracer.tensors import is_plain, named_tensors

Tolerance = tuple[float, float]
"""Relative and absolute."""


def mismatches(got: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance = (0, 0)) -> Any:
    """NaN matches only where NaN is expected."""
    got, expected = got.detach(), expected.detach()
    if not any(tensor.is_floating_point() or tensor.is_complex() for tensor in (got, expected)):
        return got != expected  # A float64 would lose the last bits of a large integer.
    wide = torch.complex128 if got.is_complex() or expected.is_complex() else torch.float64
    return ~torch.isclose(got.to(wide), expected.to(wide), *tolerance, equal_nan=True)


def changed_input(
    case: Mapping[str, Any], given: Mapping[str, Any], outputs: Collection[str]
) -> Fault | None:
    after = dict(named_tensors(given))
    for name, before in named_tensors(case):
        now = after.get(name)
        if name in outputs or now is None or now.shape != before.shape:
            continue
        if mismatches(now, before).any():
            return Fault(
                "changed input", f"{name} is an input, and it has changed.", values=(now, before, (0, 0))
            )
    return None


def difference(name: str, got: Any, expected: Any, tolerance: Tolerance) -> Fault | None:
    if isinstance(expected, list | tuple) and isinstance(got, list | tuple) and len(got) == len(expected):
        parts = enumerate(zip(got, expected, strict=True))
        return next(filter(None, (difference(f"{name}[{at}]", *pair, tolerance) for at, pair in parts)), None)
    if is_plain(expected) and is_plain(got) and got.shape == expected.shape:
        return _between_tensors(name, got, expected, tolerance)
    if isinstance(expected, float | int) and isinstance(got, torch.Tensor | np.ndarray):
        if math.prod(got.shape) == 1 and not difference(name, got.item(), expected, tolerance):
            return Fault(
                "wrong value",
                f"The number is right, but {name} is {_brief(got)}, and should be a plain "
                f"{type(expected).__name__}. Take the number out with .item().",
            )
    elif isinstance(expected, float | int) and isinstance(got, float | int | np.number | np.bool_):
        relative, absolute = tolerance if isinstance(expected, float) else (0, 0)
        if got == expected or abs(got - expected) <= absolute + relative * abs(expected) < math.inf:
            return None
    elif type(got) is type(expected) and not is_plain(got) and got == expected:
        return None
    cure = " Is a `return` missing? Printing a value does not return it." if got is None else ""
    return Fault("wrong value", f"Expected {name} to be {_brief(expected)}, but it is {_brief(got)}.{cure}")


def _between_tensors(name: str, got: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> Any:
    wrong = mismatches(got, expected, tolerance)
    if not wrong.any():
        return None
    at = tuple(wrong.nonzero()[0].tolist())
    yours, wanted = got[at].item(), expected[at].item()
    digits = next((count for count in (6, 9) if f"{yours:.{count}g}" != f"{wanted:.{count}g}"), 19)
    message = (
        f"{name}{list(at) or ''} is {yours:.{digits}g}, and should be {wanted:.{digits}g}. "
        f"Wrong: {int(wrong.sum()):,} of {wrong.numel():,}."
    )
    return Fault("wrong value", message, values=None if got.is_complex() else (got, expected, tolerance))


def _brief(value: Any) -> str:
    if not isinstance(value, torch.Tensor | np.ndarray):
        return repr(value)[:200]
    kind = "a tensor" if isinstance(value, torch.Tensor) else "an array"
    if math.prod(value.shape) == 1:
        return f"{kind} of shape {tuple(value.shape)} that holds {value.item()}"
    return f"{kind} of shape {tuple(value.shape)}"
