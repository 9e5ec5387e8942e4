"""What happens to a value on its way from an input to the result.

Kernels know real numbers only. A complex number that must change is moved as two real ones, unless
it can be made as one word.
"""

import enum
import functools
from typing import NamedTuple

import torch

WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
"""The types in which bits are moved unchanged, by size in bytes."""

_CONVERTIBLE = {
    *(torch.bool, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex32, torch.complex64, torch.complex128),
}


class Action(enum.IntEnum):
    KEEP = 0
    NEGATE = 1
    TRUTH = 2
    """Any byte but zero is one."""
    ZERO = 3
    COMPLEX = 4
    """A complex64 as one word: the bits of a float32, and zeros above them."""


class Conversion(NamedTuple):
    source: torch.dtype
    target: torch.dtype
    action: Action = Action.KEEP
    source_skip: int = 0
    """Bytes from the start of an element to the part that is moved."""
    target_skip: int = 0

    @property
    def is_plain(self) -> bool:
        """Whether bits stay as they are, so that elements can be regrouped into wider words."""
        return self.source == self.target and self.action == Action.KEEP and self.source in WORDS.values()

    def __str__(self) -> str:
        if self.is_plain:
            return "bits unchanged"
        source, target = (str(dtype).removeprefix("torch.") for dtype in (self.source, self.target))
        if self.action == Action.ZERO:
            return f"{target} zeros"
        if self.action == Action.COMPLEX:
            return f"{source} to complex64"
        return f"{'negated ' if self.action == Action.NEGATE else ''}{source} to {target}"


@functools.cache
def conversions(
    source: torch.dtype, target: torch.dtype, conjugate: bool, negate: bool
) -> tuple[Conversion, ...]:
    if source == target and not conjugate and not negate:
        word = WORDS[min(source.itemsize, 8)]
        return (Conversion(word, word),)
    if not {source, target} <= _CONVERTIBLE or (negate and source == torch.bool):
        raise NotImplementedError(
            f"cat(): cannot turn {'negated ' if negate else ''}{source} into {target}; "
            "convert the input with .to() first"
        )
    source_part, target_part = (dtype.to_real() if dtype.is_complex else dtype for dtype in (source, target))
    action = Action.TRUTH if source == torch.bool else Action(negate)
    real = Conversion(source_part, target_part, action)
    if not target.is_complex:
        return (real,)
    if not source.is_complex and target == torch.complex64 and action == Action.KEEP:
        return (Conversion(source, torch.int64, Action.COMPLEX),)
    if not source.is_complex:
        return real, Conversion(source_part, target_part, Action.ZERO, 0, target_part.itemsize)
    return real, Conversion(
        source_part, target_part, Action(negate != conjugate), source_part.itemsize, target_part.itemsize
    )
