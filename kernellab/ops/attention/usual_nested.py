"""The two usual ways to store a strided nested batch, read with no plan and no copy.

Tokens come first where a projection was cut into heads. A contiguous batch has heads first, with no common
stride between them, so there each head counts as a sequence of its own. `nested.py` takes any other storage,
and gradients, but its NumPy calls cost more than a small batch's attention.
"""

from array import array
from itertools import accumulate
from typing import Any, NamedTuple

import torch

from kernellab.ops.attention.general import four_dims, run_unplanned
from kernellab.ops.attention.guards import FUSED_DTYPES, MOST_TOKENS, WIDEST_HEAD
from kernellab.ops.attention.operands import Geometry, Sizes, terms_of
from kernellab.ops.attention.problem import Options, Shape, Tensors, allows_tf32
from kernellab.runtime.backends import interpreting
from kernellab.runtime.compat import nested
from kernellab.runtime.compat.torch_state import current_device, is_plain_call, quick_empty
from kernellab.runtime.layout import ALIGNMENT
from kernellab.runtime.loading import load

_MOST_SEQUENCES = 256


class Side(NamedTuple):
    """The arguments of `as_strided` that show a batch as (heads, tokens, dim), and its sequences."""

    shape: Shape
    strides: Shape
    offset: int
    lengths: list[int]


class Usual(NamedTuple):
    sides: list[Side]
    """Of query, key and value."""
    result: nested.Parts
    """How a result with its tokens first is cut into components."""


def read_usual(inputs: Tensors) -> Usual | None:
    """None unless all three are stored in a usual way, with the same heads and dim, and need no gradient."""
    query, key, value = inputs
    if torch.is_grad_enabled() and (query.requires_grad or key.requires_grad or value.requires_grad):
        return None
    parts = [nested.parts(query), nested.parts(key), nested.parts(value)]
    count = parts[0].offsets.numel()
    if not (0 < count <= _MOST_SEQUENCES and query.dim() == key.dim() == value.dim() == 4):
        return None
    by_heads = query.is_contiguous()
    if by_heads and not (key.is_contiguous() and value.is_contiguous()):
        return None
    numbers = [(sizes.tolist(), strides.tolist(), offsets.tolist()) for sizes, strides, offsets in parts]
    heads, _, dim = numbers[0][0][0]
    sides: list[Any] = []
    for own in numbers:
        sides.append(
            sides[-1] if sides and own == numbers[len(sides) - 1] else _side(*own, heads, dim, by_heads)
        )
    if not all(sides) or sides[1].lengths != sides[2].lengths or len(numbers[1][2]) != count:
        return None
    if by_heads or (sides[0].strides, sides[0].offset) == ((dim, heads * dim, 1), 0):
        return Usual(sides, parts[0])
    starts = [heads * dim * before for before in accumulate(sides[0].lengths[:-1], initial=0)]
    return Usual(sides, nested.parts_from(parts[0].sizes, [[dim, heads * dim, 1]] * count, starts))


def _side(sizes: Any, strides: Any, offsets: Any, heads: int, dim: int, by_heads: bool) -> Side | None:
    lengths = [length for own, length, width in sizes if own == heads and width == dim and length]
    if not (heads and dim and 0 < len(lengths) == len(sizes)):
        return None
    if by_heads:
        repeated = [length for length in lengths for _ in range(heads)]
        return None if offsets[0] else Side((1, sum(repeated), dim), (0, dim, 1), 0, repeated)
    first, common = offsets[0], strides[0]
    starts = [first + common[1] * before for before in accumulate(lengths[:-1], initial=0)]
    if strides.count(common) != len(strides) or offsets != starts:
        return None
    return Side((heads, sum(lengths), dim), tuple(common), first, lengths)


def attend_usual(inputs: Tensors, options: Options) -> torch.Tensor | None:
    """Straight to the kernels, as `general.py` does for plain tensors; or None."""
    query, key, value = inputs
    if not is_plain_call() or options.dropout_p or interpreting.get():
        return None
    dtype, device = query.dtype, query.device
    is_usual = (
        type(query) is type(key) is type(value) is torch.Tensor
        and query.is_nested
        and key.is_nested
        and value.is_nested
        and dtype in FUSED_DTYPES
        and dtype is key.dtype is value.dtype
        and device == key.device == value.device
        and (query.is_cpu or (query.is_cuda and not torch.version.hip and device.index == current_device()))
        and not torch.is_autocast_enabled(device.type)
    )
    if not (is_usual and (usual := read_usual(inputs))):
        return None
    queries, keys, values = usual.sides
    (heads, tokens, dim), key_tokens, sequences = queries.shape, keys.shape[1], len(queries.lengths)
    if dim > WIDEST_HEAD or max(tokens, key_tokens) > MOST_TOKENS:
        return None
    addresses = [
        one.data_ptr() + side.offset * dtype.itemsize for one, side in zip(inputs, usual.sides, strict=True)
    ]
    strides: Shape = (0,) * 12
    for side in (queries, keys, values, queries._replace(strides=(dim, heads * dim, 1))):
        strides += four_dims(side.shape, side.strides, False)[1]
    geometry = Geometry(
        dtype,
        None,
        strides,
        (addresses[0] | addresses[1] | addresses[2]) % ALIGNMENT == 0,
        True,
        (1, 0) * 3,
        Sizes(tokens, key_tokens, key_tokens, dim, dim, heads, 1, sequences),
        True,
        max(queries.lengths),
        max(keys.lengths),
        terms_of(options, dim**-0.5 if options.scale is None else options.scale),
        allows_tf32(query),
    )
    offsets = array("i", [0, *accumulate(queries.lengths), 0, *accumulate(keys.lengths)])
    table = load("kernellab.runtime.gpu.upload").upload((offsets,), device)
    first, second = table.data_ptr(), table.data_ptr() + 4 * (sequences + 1)
    output = quick_empty(device)((heads * tokens * dim,), (1,), dtype)
    operands = (0, 0, 0, *addresses, output.data_ptr(), 0, 0, 0, 0, first, 0, second, 0, second, 0, 0, 0)
    return nested.view_of_buffer(output, *usual.result) if run_unplanned(geometry, operands, device) else None
