"""The description of a tensor argument."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch

from kernellab.workloads import fields
from kernellab.workloads.values import Distribution, checked_distribution

Size = int | tuple[int, int] | str


@dataclass(frozen=True)
class TensorSpec:
    """A tensor, or `count` tensors of one kind, without data. It is contiguous unless told otherwise."""

    shape: Sequence[Size]
    """Each size is a number, a pair to draw from per tensor, or the name of the workload's `Sequences`."""
    dtype: str | torch.dtype = "float32"
    _: KW_ONLY
    count: int = 1
    permute: Sequence[int] | None = None
    """The order of the dims in memory, outermost first."""
    pad_last: int = 0
    """The tensor is a leading slice of one whose last dim is this much longer."""
    expand: Sequence[int] = ()
    """The dims of stride 0."""
    strides: Sequence[int] | None = None
    """Exact strides, in place of `permute`, `pad_last` and `expand`."""
    offset: int = 0
    storage: str | None = None
    """Tensors that give the same name here are views of one buffer."""
    conj: bool = False
    neg: bool = False
    nested: str | None = None
    """"jagged", "strided" or "contiguous" makes a nested tensor with one component per sequence."""
    requires_grad: bool = False
    values: Distribution | None = None

    def __post_init__(self) -> None:
        shape = tuple(_checked_size(size) for size in fields.items("shape", self.shape))
        fields.settle(
            self,
            shape=shape,
            dtype=fields.dtype_name("dtype", self.dtype),
            count=fields.integer("count", self.count, 1, fields.MOST_TENSORS),
            permute=None if self.permute is None else fields.integers("permute", self.permute),
            pad_last=fields.integer("pad_last", self.pad_last, most=fields.LARGEST if shape else 0),
            expand=fields.integers("expand", self.expand, most=len(shape) - 1),
            strides=None if self.strides is None else fields.integers("strides", self.strides),
            offset=fields.integer("offset", self.offset),
            values=None if self.values is None else checked_distribution(self.values),
        )
        for name in ("conj", "neg", "requires_grad"):
            fields.flag(name, getattr(self, name))
        if self.storage is not None:
            fields.text("storage", self.storage)
        self._check_layout()
        self._check_kind()

    def _check_layout(self) -> None:
        rank = len(self.shape)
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
            fields.choice("nested", self.nested, ("jagged", "strided", "contiguous"))
            if sum(isinstance(size, str) for size in self.shape) != 1:
                fields.refuse("nested", "a shape in which one size names the sequences", self.shape)
            if self.conj or self.neg:
                raise ValueError("nested: a nested tensor cannot be a conjugate or negative view")


def dtype_of(spec: TensorSpec) -> torch.dtype:
    return fields.DTYPES[str(spec.dtype)]


def _checked_size(size: Any) -> Size:
    if isinstance(size, str):
        return size
    return fields.interval("shape", size) if isinstance(size, list | tuple) else fields.integer("shape", size)
