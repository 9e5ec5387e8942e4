"""The description of a ragged batch, and of the arguments that follow from its lengths."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import torch

from kernellab.workloads import fields


@dataclass(frozen=True)
class Sequences:
    """The lengths of a ragged batch: listed, or `count` of them drawn from an inclusive range."""

    lengths: Sequence[int] | None = None
    _: KW_ONLY
    count: int | None = None
    uniform: tuple[int, int] | None = None
    log_uniform: tuple[int, int] | None = None
    gaps: int | Sequence[int] = 0
    """Unused tokens after each sequence."""
    longest_known: bool = True
    """Whether a jagged tensor is told its longest length, or must ask the device for it."""

    def __post_init__(self) -> None:
        ways = [way for way in (self.lengths, self.uniform, self.log_uniform) if way is not None]
        if len(ways) != 1 or (self.lengths is None) == (self.count is None):
            raise ValueError("give either lengths, or count with one of uniform and log_uniform")
        if self.lengths is not None:
            fields.settle(self, lengths=fields.integers("lengths", self.lengths))
            count = fields.integer("the number of lengths", len(self.lengths), 1)
        else:
            count = fields.integer("count", self.count, 1, fields.MOST_TENSORS)
            name, least = ("uniform", 0) if self.uniform is not None else ("log_uniform", 1)
            fields.settle(self, count=count, **{name: fields.interval(name, ways[0], least)})
        if isinstance(self.gaps, list | tuple):
            if len(self.gaps) != count:
                fields.refuse("gaps", f"one number, or one for each of the {count} sequences", self.gaps)
            fields.settle(self, gaps=fields.integers("gaps", self.gaps))
        else:
            fields.settle(self, gaps=fields.integer("gaps", self.gaps))
        fields.flag("longest_known", self.longest_known)


@dataclass(frozen=True)
class Offsets:
    """An argument such as `cu_seqlens_q`: where each of the named sequences starts, then the total."""

    offsets_of: str
    dtype: str | torch.dtype = "int32"

    def __post_init__(self) -> None:
        fields.text("offsets_of", self.offsets_of)
        name = fields.dtype_name("dtype", self.dtype)
        fields.settle(self, dtype=fields.choice("dtype", name, ("int32", "int64")))


@dataclass(frozen=True)
class Longest:
    """An argument such as `max_seqlen_q`: the greatest length among the named sequences."""

    longest_of: str

    def __post_init__(self) -> None:
        fields.text("longest_of", self.longest_of)
