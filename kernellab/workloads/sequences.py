"""The description of a ragged batch, and of the arguments that follow from its lengths."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from msgspec import Meta

from kernellab.workloads import fields
from kernellab.workloads.fields import Count, DType, Natural
from kernellab.workloads.records import Record

_PAIR = "a pair [low, high] with 0 <= low <= high"
# No `tuple[int, int]`: in a union with a bounded int, that corrupts memory in msgspec 0.23.
Range = Annotated[tuple[Natural, ...], Meta(min_length=2, max_length=2, description=_PAIR)]


def check_range(field: str, value: object) -> None:
    if isinstance(value, tuple) and value[0] > value[1]:
        fields.refuse(field, _PAIR, value)


@dataclass(frozen=True)
class Sequences(Record):
    """The lengths of a ragged batch: listed, or `count` of them drawn from an inclusive range."""

    lengths: Sequence[Natural] | None = None
    _: KW_ONLY
    count: Count | None = None
    uniform: Range | None = None
    log_uniform: Range | None = None
    gaps: Natural | Sequence[Natural] = 0
    """Unused tokens after each sequence."""
    longest_known: bool = True
    """Whether a jagged tensor is told its longest length, or must ask the device for it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        ways = [way for way in (self.lengths, self.uniform, self.log_uniform) if way is not None]
        if len(ways) != 1 or (self.lengths is None) == (self.count is None):
            raise ValueError("give either lengths, or count with one of uniform and log_uniform")
        count = fields.integer("the number of lengths", self.count or len(ways[0]), 1)
        check_range("uniform", self.uniform)
        if self.log_uniform is not None:
            check_range("log_uniform", self.log_uniform)
            fields.integer("log_uniform", self.log_uniform[0], 1)
        if isinstance(self.gaps, tuple) and len(self.gaps) != count:
            fields.refuse("gaps", f"one number, or one for each of the {count} sequences", self.gaps)


@dataclass(frozen=True)
class Offsets(Record):
    """An argument such as `cu_seqlens_q`: where each of the named sequences starts, then the total."""

    offsets_of: str
    dtype: DType = "int32"

    def __post_init__(self) -> None:
        name = fields.dtype_name("dtype", self.dtype)
        fields.settle(self, dtype=fields.choice("dtype", name, ("int32", "int64")))
        super().__post_init__()


@dataclass(frozen=True)
class Longest(Record):
    """An argument such as `max_seqlen_q`: the greatest length among the named sequences."""

    longest_of: str
