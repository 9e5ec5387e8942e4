"""The general Triton kernel of `cat`: any strides, no plan, and one compiled variant for every dtype."""

import functools
import struct
from typing import Any

import torch

from kernellab.ops.cat.table import FIELDS, RANK, Copy, Dim, table_of
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.compat.torch_state import quick_empty
from kernellab.runtime.gpu.launch import unbound
from kernellab.runtime.gpu.variant import Variant
from kernellab.runtime.survey import Survey

_BLOCK = 512
_INPUTS = 8
"""Of one launch, which takes their layouts as kernel arguments."""
_LAUNCH_BYTES = _INPUTS * FIELDS * 8
_MOST_WORDS = 1 << 25
"""Past this, a tuned kernel saves more time than its plan takes."""
_pack_address = struct.Struct("q").pack


@triton.jit
def concatenate(target: tl.tensor, copies: tl.tuple, BLOCK: tl.constexpr) -> None:
    """A strided copy by index arithmetic. The grid's second axis picks an input, as in PyTorch's kernel.

    Word i of an input has the coordinates c[d] that i has as a number whose digits count up to the sizes:

        target[offset + sum(c[d] * target_stride[d])] = source[sum(c[d] * source_stride[d])]
    """
    copy = copies[0]
    for other in tl.static_range(1, len(copies)):
        if tl.program_id(1) == other:
            copy = copies[other]
    if tl.program_id(0) * BLOCK < copy.words:
        index = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]).to(tl.uint32)
        inside = index < copy.words.to(tl.uint32)
        source_at, target_at = index * 0, index * 0
        for dim in tl.static_range(len(copy.dims)):
            size = copy.dims[dim].size.to(tl.uint32)
            if size > 1:
                source_at += index % size * copy.dims[dim].source_stride.to(tl.uint32)
                target_at += index % size * copy.dims[dim].target_stride.to(tl.uint32)
                index //= size

        source, target_start = copy.source + source_at, target + copy.offset + target_at
        word = copy.dims[0].source_stride
        if word == 16:
            _move(source, target_start, inside, tl.int32, 4)
        elif word == 8:
            _move(source, target_start, inside, tl.int32, 2)
        elif word == 4:
            _move(source, target_start, inside, tl.int32, 1)
        elif word == 2:
            _move(source, target_start, inside, tl.int16, 1)
        else:
            _move(source, target_start, inside, tl.int8, 1)


@triton.jit
def _move(
    source: tl.tensor, target: tl.tensor, inside: tl.tensor, PART: tl.constexpr, PARTS: tl.constexpr
) -> None:
    """A word for each address. The compiler makes its parts one access only if it is told the alignment."""
    WORD: tl.constexpr = PARTS * PART.primitive_bitwidth // 8
    parts = tl.arange(0, PARTS)[None, :]
    values = tl.load(tl.multiple_of(source.to(tl.pointer_type(PART)), (WORD, WORD)) + parts, mask=inside)
    tl.store(tl.multiple_of(target.to(tl.pointer_type(PART)), (WORD, WORD)) + parts, values, mask=inside)


@functools.cache
def variant() -> Variant:
    copy = Copy("i64", "i64", "i64", (Dim("i64", "i64", "i64"),) * RANK)
    return Variant(concatenate, {"target": "i64", "copies": (copy,) * _INPUTS}, {"BLOCK": _BLOCK}, stages=1)


def run(tensors: tuple[torch.Tensor, ...], join: tuple[int, Any], found: Survey) -> Any:
    (dim, wanted), first = join, tensors[0]
    table = table_of(tensors, dim, found) if wanted in (None, first.dtype) else None
    if table is None or table.words > _MOST_WORDS:
        return None
    device = first.device
    result = quick_empty(device)(table.shape, table.strides, first.dtype)
    launch, target, rows = unbound(variant(), device), _pack_address(result.data_ptr()), bytes(table.rows)
    blocks = -(-table.most_words // _BLOCK)
    for start in range(0, len(rows), _LAUNCH_BYTES):
        copies = rows[start : start + _LAUNCH_BYTES]
        launch((blocks, len(copies) // (8 * FIELDS), 1), target + copies.ljust(_LAUNCH_BYTES, b"\0"))
    return result
