"""What the rest of the package needs to know about an operation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from kernellab.runtime.explanation import Explanation


class Form(NamedTuple):
    """Another way to hold a tensor's elements, such as padded or as a list."""

    convert: Callable[[torch.Tensor], Any]
    restore: Callable[[Any], torch.Tensor]


class Restated(NamedTuple):
    """A call as a function of its leading tensors alone, in other forms."""

    function: Callable[..., Any]
    forms: tuple[Form, ...]
    """One for each of those tensors, and then the result's."""


class UnsuitedError(Exception):
    """A way of computing the operation sits this call out, for the reason given."""


@dataclass(frozen=True)
class Operation:
    """A row of the table of operations. Every callable but `example` takes the operation's own arguments."""

    name: str
    function: Callable[..., Any]
    torch_function: Callable[..., Any]
    torch_names: tuple[str, ...]
    explain: Callable[..., Explanation]
    reference: Callable[..., Any]
    """The definition, written plainly, with the result's dtype. It ignores `out=` but for its dtype."""
    tolerance: Callable[..., tuple[float, float]]
    """The relative and absolute error allowed against the reference."""
    least_bytes: Callable[..., int]
    """The fewest bytes that any implementation must read and write."""
    example: Callable[[torch.device], tuple[Any, ...]]
    """Arguments of a small call on the given device."""
    torch_ways: Mapping[str, Callable[..., Restated]] = field(default_factory=dict, hash=False)
    """Where torch has no one function for the operation: the ways in which its users get the result."""
