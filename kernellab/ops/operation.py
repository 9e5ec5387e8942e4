"""What the rest of the package needs to know about an operation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from kernellab.runtime.explanation import Explanation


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
