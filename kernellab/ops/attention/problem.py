"""The one form that every call of attention takes inside, and the checks of its shapes.

A call is a flat tuple of tensors and its `Options`. The tensors are query, key and value, and then a dense
call's mask, or the offsets and lengths that cut a ragged call's tokens into sequences. The fused kernels also
get dropout's seed after these.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from kernellab.runtime.arguments import check_same_device, check_strided

SDPA = "scaled_dot_product_attention"
VARLEN = "varlen_attention"
NAMES = ("query", "key", "value")
ABSENT = -1
NO_WINDOW = (-1, -1)
# Where the offsets stand after query, key and value: one tensor for all three, or one for the queries alone.
SHARED_BOUNDS = (3, ABSENT) * 3
SEPARATE_BOUNDS = (3, ABSENT, 4, ABSENT, 4, ABSENT)

Tensors = tuple[torch.Tensor, ...]
Shape = tuple[int, ...]

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Options(NamedTuple):
    name: str
    """`SDPA` has tensors of (..., heads, tokens, dim), and `VARLEN` of (tokens, heads, dim)."""
    dropout_p: float
    is_causal: bool
    scale: float | None
    enable_gqa: bool
    has_mask: bool = False
    window: tuple[int, ...] = NO_WINDOW
    bounds: tuple[int, ...] = ()
    """For query, key and value in turn: where its offsets and its lengths stand among the tensors."""
    longest_query: int | None = None
    longest_key: int | None = None
    keeps_statistics: bool = False
    """Whether there is a second result, for a backward pass."""
    has_gaps: bool = False
    """Whether offsets in host memory leave tokens out. Like `tf32`, it is settled as the kernels start."""
    tf32: bool = False


class Problem(NamedTuple):
    """What the shapes and dtypes of a valid call say."""

    dtype: torch.dtype
    device: torch.device
    batch: Shape
    """The dims before the heads, broadcast."""
    heads: int
    key_heads: int
    value_heads: int
    tokens: Shape
    """Of query, key and value: in each sequence of a dense call, and in all of a ragged one."""
    dim: int
    value_dim: int
    sequences: int | None
    """None for a dense call."""
    scale: float
    result_shape: Shape
    mask_needs_gradient: bool = False
    in_transform: bool = False

    @property
    def shared_heads(self) -> int:
        """The heads of key and value, once a single one is broadcast."""
        return self.value_heads if self.key_heads == 1 else self.key_heads


def mask_of(tensors: Sequence[Any], options: Options) -> Any:
    return tensors[3] if options.has_mask else None


def bounds_of(tensors: Sequence[Any], options: Options, side: int) -> tuple[Any, Any]:
    """The offsets of query (0), key (1) or value (2), and its lengths or None."""
    offsets, lengths = options.bounds[2 * side : 2 * side + 2]
    return tensors[offsets], None if lengths == ABSENT else tensors[lengths]


def heads_first(sizes: Sequence[int], options: Options, fill: int = 1) -> Shape:
    """A shape or strides as (..., heads, tokens, dim). Given that, it gives the caller's order back."""
    if options.name == VARLEN:
        return sizes[1], sizes[0], sizes[2]
    return (fill,) * (3 - len(sizes)) + tuple(sizes)


def allows_tf32(query: torch.Tensor) -> bool:
    return (
        query.dtype is torch.float32 and query.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32"
    )


def describe(tensors: Sequence[Any], options: Options) -> Problem:
    """Raise unless the call is valid. It takes tensors or their layouts, whose sizes may be symbolic."""
    operation = options.name
    _check_kinds(tensors, options)
    query, key, value = (heads_first(tensor.shape, options) for tensor in tensors[:3])
    if query[-1] != key[-1]:
        raise RuntimeError(
            f"{operation}(): query and key must have the same head dim, but got {query[-1]} and {key[-1]}"
        )
    # Key and value may be laid out with different gaps, if each has offsets of its own.
    if key[-2] != value[-2] and options.bounds[2:4] == options.bounds[4:6]:
        raise RuntimeError(
            f"{operation}(): key and value must have as many tokens, but got {key[-2]} and {value[-2]}"
        )
    batch = _broadcast(operation, "batch dims", query[:-3], key[:-3], value[:-3])
    heads = _heads(options, query[-3], key[-3], value[-3])
    rank = max(len(tensor.shape) for tensor in tensors[:3])
    mask = mask_of(tensors, options)
    if mask is not None:
        _check_mask(mask, tensors[0].dtype, (*batch, heads, query[-2], key[-2])[-rank:])
    return Problem(
        dtype=tensors[0].dtype,
        device=tensors[0].device,
        batch=batch,
        heads=heads,
        key_heads=key[-3],
        value_heads=value[-3],
        tokens=(query[-2], key[-2], value[-2]),
        dim=query[-1],
        value_dim=value[-1],
        sequences=_count_sequences(tensors, options) if options.bounds else None,
        scale=(query[-1] ** -0.5 if query[-1] else 1.0) if options.scale is None else options.scale,
        result_shape=heads_first((*batch, heads, query[-2], value[-1]), options)[-rank:],
    )


def tensor_name(options: Options, position: int) -> str:
    if position < len(NAMES):
        return NAMES[position]
    if position not in options.bounds:
        return "attn_mask" if options.has_mask and position == len(NAMES) else "a saved tensor"
    side, is_lengths = divmod(options.bounds.index(position), 2)
    if options.name == VARLEN:
        return "cu_seqlens_k" if side else "cu_seqlens_q"
    return f"{NAMES[side]}.{'lengths' if is_lengths else 'offsets'}()"


def check_all_strided(tensors: Tensors, options: Options) -> None:
    for position, tensor in enumerate(tensors):
        check_strided(options.name, tensor_name(options, position), tensor)


def _check_kinds(tensors: Sequence[Any], options: Options) -> None:
    operation, query = options.name, tensors[0]
    if query.dtype not in _FLOATS:
        raise RuntimeError(
            f"{operation}(): query must be float16, bfloat16, float32 or float64, but got {query.dtype}"
        )
    for position, tensor in enumerate(tensors):
        if tensor.device != query.device:
            check_same_device(operation, tensor_name(options, position), tensor.device, "query", query.device)
    for name, tensor in zip(NAMES, tensors, strict=False):
        if tensor.dtype != query.dtype:
            raise RuntimeError(
                f"{operation}(): Expected query, key, and value to have the same dtype, "
                f"but {name} is {tensor.dtype} and query is {query.dtype}"
            )
        if len(tensor.shape) != 3 if operation == VARLEN else len(tensor.shape) < 2:
            expected = "(tokens, heads, dim)" if operation == VARLEN else "(..., tokens, dim)"
            raise RuntimeError(f"{operation}(): {name} must be {expected}, but got {tuple(tensor.shape)}")


def _broadcast(operation: str, what: str, *shapes: Shape) -> Shape:
    rank = max(len(shape) for shape in shapes)
    result = [1] * rank
    for shape in shapes:
        for place, size in enumerate(shape, rank - len(shape)):
            if result[place] == 1:
                result[place] = size
            elif size != 1 and size != result[place]:
                raise RuntimeError(
                    f"{operation}(): the {what} of query, key and value must be equal or 1, "
                    f"but got {shapes[0]}, {shapes[1]} and {shapes[2]}"
                )
    return tuple(result)


def _heads(options: Options, query: int, key: int, value: int) -> int:
    if not options.enable_gqa:
        return _broadcast(options.name, "heads, without enable_gqa,", (query,), (key,), (value,))[0]
    for name, heads in (("key", key), ("value", value)):
        if heads != query and (heads == 0 or query % heads != 0):
            raise RuntimeError(
                f"{options.name}(): the heads of {name} must divide those of query, "
                f"but got {heads} and {query}"
            )
    return query


def _check_mask(mask: torch.Tensor, dtype: torch.dtype, scores: Shape) -> None:
    if mask.dtype not in (torch.bool, torch.float32, dtype):
        raise RuntimeError(
            f"{SDPA}(): attn_mask must be bool, float32 or query's dtype, {dtype}, but got {mask.dtype}"
        )
    pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
    if len(mask.shape) > len(scores) or any(size != 1 and size != wanted for size, wanted in pairs):
        raise RuntimeError(f"{SDPA}(): attn_mask must broadcast to {scores}, but got {tuple(mask.shape)}")


def _count_sequences(tensors: Sequence[Any], options: Options) -> int:
    first = tensors[options.bounds[0]]
    for place, position in enumerate(options.bounds):
        if position == ABSENT:
            continue
        tensor = tensors[position]
        if tensor.dtype not in (torch.int32, torch.int64) or len(tensor.shape) != 1 or first.shape[0] == 0:
            raise RuntimeError(
                f"{options.name}(): {tensor_name(options, position)} must be an int32 or int64 vector "
                f"that is not empty, but got {tensor.dtype} of shape {tuple(tensor.shape)}"
            )
        sequences = tensor.shape[0] - 1 + place % 2
        if sequences != first.shape[0] - 1:
            raise RuntimeError(
                f"{options.name}(): {tensor_name(options, position)} must describe as many sequences "
                f"as query has, {first.shape[0] - 1}, but got {sequences}"
            )
    return first.shape[0] - 1
