"""Tensor descriptors and block pointers: two ways to name a tile, which come down to pointers and a mask."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernellab.runtime.executor import memory
from kernellab.runtime.executor.blocks import arange, full
from kernellab.runtime.executor.dtypes import dtype, int1, int64
from kernellab.runtime.executor.errors import CompilationError
from kernellab.runtime.executor.tensors import cast, checked_shape, tensor

_DESCRIPTOR_ALIGNMENT = 16


@dataclass(frozen=True, eq=False)
class tensor_descriptor:
    base: Any
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    block_shape: tuple[int, ...]
    padding: str = "zero"

    @property
    def dtype(self) -> dtype:
        return self.base.dtype.element_ty

    def lanes(self, offsets: Any, checked: Any = None) -> tuple[tensor, tensor]:
        """The tile's pointers, and which are inside the tensor along the `checked` axes, or along all."""
        pointers, inside = self.base, full(self.block_shape, True, int1)
        axes = range(len(self.block_shape))
        parts = zip(axes, self.block_shape, offsets, self.shape, self.strides, strict=True)
        for axis, length, offset, size, stride in parts:
            along = tuple(slice(None) if other == axis else None for other in axes)
            index = cast(arange(0, length) + offset, int64)[along]
            pointers += index * stride
            if checked is None or axis in checked:
                inside &= (index >= 0) & (index < size)
        return pointers, inside

    def load(self, offsets: Any) -> tensor:
        return memory.load(*self.lanes(offsets), np.nan if self.padding == "nan" else 0)

    def store(self, offsets: Any, value: Any) -> None:
        pointers, inside = self.lanes(offsets)
        memory.store(pointers, value, inside)

    def atomic_add(self, offsets: Any, value: Any) -> None:
        pointers, inside = self.lanes(offsets)
        memory.ATOMICS["atomic_add"](pointers, value, inside, "relaxed")


def make_tensor_descriptor(
    base: tensor, shape: Any, strides: Any, block_shape: Any, padding_option: str = "zero"
) -> tensor_descriptor:
    descriptor = tensor_descriptor(base, shape, strides, checked_shape(block_shape), padding_option)
    width = descriptor.dtype.itemsize
    if block_shape[-1] * width < _DESCRIPTOR_ALIGNMENT or strides[-1] != 1:
        raise CompilationError(
            "a descriptor's last axis needs a stride of 1, and 16 bytes or more in a block"
        )
    starts = [base.data, *(cast(stride, int64).data * width for stride in strides[:-1])]
    if any(start % _DESCRIPTOR_ALIGNMENT for start in starts):
        raise ValueError("a descriptor's base and its leading strides must be multiples of 16 bytes")
    return descriptor


@dataclass(frozen=True, eq=False)
class BlockPointer:
    tiles: tensor_descriptor
    offsets: tuple[Any, ...]

    @property
    def dtype(self) -> dtype:
        return self.tiles.base.dtype

    def advance(self, offsets: Any) -> "BlockPointer":
        return replace(self, offsets=tuple(at + step for at, step in zip(self.offsets, offsets, strict=True)))


def make_block_ptr(
    base: tensor, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any
) -> BlockPointer:
    parts = (part if isinstance(part, tuple) else (part,) for part in (shape, strides, block_shape, offsets))
    shape, strides, block_shape, offsets = parts
    return BlockPointer(tensor_descriptor(base, shape, strides, checked_shape(block_shape)), offsets)


def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: str = "",
    **options: Any,
) -> tensor:
    if isinstance(pointer, BlockPointer):
        other = {"zero": 0, "nan": np.nan}.get(padding_option)
        pointer, mask = pointer.tiles.lanes(pointer.offsets, np.ravel(boundary_check))
    return memory.load(pointer, mask, other, **options)


def store(pointer: Any, value: Any, mask: Any = None, boundary_check: Any = (), **options: Any) -> None:
    if isinstance(pointer, BlockPointer):
        pointer, mask = pointer.tiles.lanes(pointer.offsets, np.ravel(boundary_check))
    memory.store(pointer, value, mask, **options)
