"""The description of a tensor argument."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import torch

from kernellab.workloads import fields
from kernellab.workloads.fields import Count, DType, Natural
from kernellab.workloads.records import Record
from kernellab.workloads.sequences import Range, check_range
from kernellab.workloads.values import Distribution, check_distribution

Size = Natural | Range | str


@dataclass(frozen=True)
class TensorSpec(Record):
    """A tensor, or `count` tensors of one kind, without data. It is contiguous unless told otherwise."""

    shape: Sequence[Size]
    """Each size is a number, a pair to draw from per tensor, or the name of the workload's `Sequences`."""
    dtype: DType = "float32"
    _: KW_ONLY
    count: Count = 1
    permute: Sequence[Natural] | None = None
    """The order of the dims in memory, outermost first."""
    pad_last: Natural = 0
    """The tensor is a leading slice of one whose last dim is this much longer."""
    expand: Sequence[Natural] = ()
    """The dims of stride 0."""
    strides: Sequence[Natural] | None = None
    """Exact strides, in place of `permute`, `pad_last` and `expand`."""
    offset: Natural = 0
    storage: str | None = None
    """Tensors that give the same name here are views of one buffer."""
    conj: bool = False
    neg: bool = False
    nested: Literal["jagged", "strided", "contiguous"] | None = None
    """Makes a nested tensor with one component per sequence."""
    requires_grad: bool = False
    values: Distribution | None = None

    def __post_init__(self) -> None:
        fields.settle(self, dtype=fields.dtype_name("dtype", self.dtype))
        super().__post_init__()
        if self.values is not None:
            check_distribution(self.values)
        self._check_layout()
        self._check_kind()

    def _check_layout(self) -> None:
        rank = len(self.shape)
        for size in self.shape:
            check_range("shape", size)
        if self.pad_last and not rank:
            fields.refuse("pad_last", "a shape with a last dim", self.shape)
        for dim in self.expand:
            fields.integer("expand", dim, most=rank - 1)
        if self.permute is not None and sorted(self.permute) != list(range(rank)):
            fields.refuse("permute", f"each of the {rank} dims once", self.permute)
        if self.strides is not None:
            if len(self.strides) != rank:
                fields.refuse("strides", f"one stride for each of the {rank} dims", self.strides)
            if self.permute is not None or self.pad_last or self.expand:
                raise ValueError("strides: give either strides, or permute, pad_last and expand")

    def _check_kind(self) -> None:
        dtype = dtype_of(self)
        if self.conj and not dtype.is_complex:
            fields.refuse("conj", "a complex dtype", self.dtype)
        if self.requires_grad and not (dtype.is_floating_point or dtype.is_complex):
            fields.refuse("requires_grad", "a floating-point or complex dtype", self.dtype)
        if self.nested is not None:
            if sum(isinstance(size, str) for size in self.shape) != 1:
                fields.refuse("nested", "a shape in which one size names the sequences", self.shape)
            if self.conj or self.neg:
                raise ValueError("nested: a nested tensor cannot be a conjugate or negative view")


def dtype_of(spec: TensorSpec) -> torch.dtype:
    return fields.DTYPES[str(spec.dtype)]
