"""Turning a call on nested tensors into one on packed tokens, and its result back."""

from collections.abc import Callable, Hashable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch

from kernellab.ops.attention.problem import (
    ABSENT,
    NAMES,
    SDPA,
    SEPARATE_BOUNDS,
    SHARED_BOUNDS,
    Options,
    Tensors,
)
from kernellab.ops.attention.storage import Integers, PackedView, packed_view
from kernellab.ops.attention.usual_nested import read_usual
from kernellab.ops.cat.api import cat
from kernellab.runtime.cache import PlanCache
from kernellab.runtime.compat import nested
from kernellab.runtime.compat.torch_state import current_device, is_plain_call
from kernellab.runtime.loading import load


class Packed(NamedTuple):
    tensors: Tensors
    options: Options
    wrap: Callable[[torch.Tensor], torch.Tensor]
    """Makes the caller's kind of tensor from the packed result."""
    copied: tuple[str, ...] = ()


def pack(inputs: Tensors, mask: Any, options: Options, dry: bool = False) -> Packed:
    """`dry` allocates what would be copied, but leaves it unwritten."""
    if mask is not None:
        raise ValueError(f"{SDPA}(): attn_mask must be None with nested tensors, but got a tensor")
    if all(map(nested.is_jagged, inputs)):
        return _pack_jagged(inputs, options)
    if all(tensor.is_nested and tensor.layout == torch.strided for tensor in inputs):
        return _pack_usual(inputs, options) or _pack_strided(inputs, options, dry)
    came = ", ".join(f"nested {tensor.layout}" if tensor.is_nested else "dense" for tensor in inputs)
    raise ValueError(f"{SDPA}(): query, key and value must all be dense or all nested alike, but got {came}")


def _pack_jagged(inputs: Tensors, options: Options) -> Packed:
    """A jagged tensor's values are such a view already, whatever their strides and gaps."""
    watched = not is_plain_call() or (torch.is_grad_enabled() and nested.any_requires_grad(*inputs))
    tokens: list[torch.Tensor] = []
    indices: list[torch.Tensor] = []
    bounds: list[int] = []
    parts = [nested.open_jagged(tensor, watched) for tensor in inputs]
    for name, (values, offsets, lengths, ragged_dim, _) in zip(NAMES, parts, strict=True):
        if ragged_dim != values.dim() - 1:
            raise ValueError(
                f"{SDPA}(): {name} must be (batch, ..., tokens, dim) with ragged tokens, "
                f"but its dim {ragged_dim} of {values.dim() + 1} is ragged"
            )
        tokens.append(values)
        bounds += _position(indices, offsets), ABSENT if lengths is None else _position(indices, lengths)
    return Packed(
        (*tokens, *indices),
        Options(*options[:7], tuple(bounds), parts[0].longest, parts[1].longest),
        lambda output: nested.jagged_like(inputs[0], output, watched),
    )


def _position(indices: list[torch.Tensor], index: torch.Tensor) -> int:
    """Where offsets or lengths stand among the call's tensors. Those not yet there are added."""
    for position, known in enumerate(indices):
        if known is index:
            return len(NAMES) + position
    indices.append(index)
    return len(NAMES) + len(indices) - 1


def _pack_usual(inputs: Tensors, options: Options) -> Packed | None:
    if not (usual := read_usual(inputs)):
        return None
    queries, keys, _ = usual.sides
    edges = np.array([[0, *accumulate(side.lengths)] for side in (queries, keys)], np.int64)
    tokens = [one.values().as_strided(*side[:3]) for one, side in zip(inputs, usual.sides, strict=True)]
    return Packed(
        (*tokens, *_to_device(edges, inputs[0].device)),
        Options(*options[:7], SEPARATE_BOUNDS, max(queries.lengths), max(keys.lengths)),
        lambda output: nested.view_of_buffer(output.transpose(0, 1).reshape(-1), *usual.result),
    )


class _Stored(NamedTuple):
    """How one strided nested tensor holds its tokens."""

    lengths: Integers
    shape: tuple[int, ...]
    """Of all its tokens, one after another."""
    view: PackedView | None
    heads_first: PackedView | None
    """The same view with the tokens in the last dim but one, as the kernels take them."""


class _Batch(NamedTuple):
    """All that follows from the layouts of three strided nested tensors. A model's layers share it."""

    stored: tuple[_Stored, ...]
    edges: Integers
    """A row for the queries, and one for the keys unless it would be the same."""
    longest: tuple[int, int]
    result: nested.Components


_batches: PlanCache[_Batch] = PlanCache()


def _pack_strided(inputs: Tensors, options: Options, dry: bool) -> Packed:
    key = tuple(map(nested.fingerprint, inputs))
    batch = _batches.get(key)
    if batch is None:
        batch = _plan_batch(inputs, key)
        _batches.put(key, batch, len(batch.stored[0].lengths))
    edges = _to_device(batch.edges, inputs[0].device)
    return Packed(
        (
            *[_tokens(tensor, stored, dry) for tensor, stored in zip(inputs, batch.stored, strict=True)],
            *edges,
        ),
        Options(*options[:7], SHARED_BOUNDS if len(edges) == 1 else SEPARATE_BOUNDS, *batch.longest),
        lambda output: _laid_out_like(inputs[0], _nest(output, batch)),
        tuple(name for name, stored in zip(NAMES, batch.stored, strict=True) if stored.view is None),
    )


def _plan_batch(inputs: Tensors, fingerprints: tuple[Hashable, ...]) -> _Batch:
    stored: list[_Stored] = []
    for at, (name, tensor) in enumerate(zip(NAMES, inputs, strict=True)):
        alike = fingerprints.index(fingerprints[at])
        stored.append(stored[alike] if alike < at else _read_storage(name, tensor))
    queries, keys, values = lengths = [each.lengths for each in stored]
    if len(queries) != len(keys) or keys.tobytes() != values.tobytes():
        came = ", ".join(np.array2string(each, threshold=12, separator=", ") for each in lengths)
        raise RuntimeError(
            f"{SDPA}(): query, key and value must have as many sequences, and the last two equal lengths, "
            f"but got lengths {came}"
        )
    sides = (queries,) if queries.tobytes() == keys.tobytes() else (queries, keys)
    edges = np.zeros((len(sides), len(queries) + 1), np.int64)
    np.cumsum(sides, axis=1, out=edges[:, 1:])
    token = (*stored[0].shape[1:-1], stored[2].shape[-1])
    sizes, strides, offsets = nested.cut_into(queries, token)
    result = _swap_heads_and_tokens(sizes), _swap_heads_and_tokens(strides), offsets
    return _Batch(tuple(stored), edges, (int(queries.max()), int(keys.max())), result)


def _read_storage(name: str, tensor: torch.Tensor) -> _Stored:
    sizes, strides, offsets = _tokens_first(name, tensor)
    lengths, view = sizes[:, 0].copy(), packed_view(sizes, strides, offsets)
    if view is None:
        return _Stored(lengths, (int(lengths.sum()), *sizes[0, 1:].tolist()), None, None)
    shape, steps = ((*each[1:-1], each[0], each[-1]) for each in view[:2])
    return _Stored(lengths, view.shape, view, PackedView(shape, steps, view.offset))


def _tokens(tensor: torch.Tensor, stored: _Stored, dry: bool) -> torch.Tensor:
    if stored.heads_first is None:
        packed = tensor.values().new_empty(stored.shape) if dry else cat(_sequences(tensor))
    elif tensor.requires_grad and torch.is_grad_enabled():
        packed = _InPlace.apply(stored.view, *_sequences(tensor))
    else:
        return tensor.values().as_strided(*stored.heads_first)
    return packed.movedim(0, -2)


def _swap_heads_and_tokens(numbers: Integers) -> Integers:
    return numbers.take((1, 0, 2), 1) if numbers.shape[1] == 3 else numbers


def _tokens_first(name: str, tensor: torch.Tensor) -> nested.Components:
    if tensor.dim() not in (3, 4):
        raise RuntimeError(
            f"{SDPA}(): a strided nested {name} must be (batch, heads, tokens, dim) or (batch, tokens, dim), "
            f"but got {tensor.dim()} dims"
        )
    sizes, strides, offsets = nested.components(tensor)
    sizes, strides = _swap_heads_and_tokens(sizes), _swap_heads_and_tokens(strides)
    if (sizes[:, 1:] != sizes[0, 1:]).any():
        raise RuntimeError(f"{SDPA}(): only the tokens of {name} may be ragged, but its heads or its dim are")
    return sizes, strides, offsets


def _sequences(tensor: torch.Tensor) -> Tensors:
    return (tensor.transpose(1, 2) if tensor.dim() == 4 else tensor).unbind()


class _InPlace(torch.autograd.Function):
    """The packed view. Torch's own derivative would give gradients with gaps, which it cannot go on with."""

    @staticmethod
    def forward(ctx: Any, view: PackedView, *sequences: torch.Tensor) -> torch.Tensor:
        ctx.lengths = [len(sequence) for sequence in sequences]
        return sequences[0].as_strided(*view)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        return None, *gradients[0].split(ctx.lengths)


def _nest(output: torch.Tensor, batch: _Batch) -> torch.Tensor:
    tokens = output.movedim(-2, 0).contiguous()
    if not tokens.requires_grad and tokens.shape[:-1] == batch.stored[0].shape[:-1]:
        return nested.view_as_nested(tokens.view(-1), batch.result)
    result = nested.strided_nested(tokens, batch.stored[0].lengths)
    return result.transpose(1, 2) if tokens.dim() == 3 else result


def _laid_out_like(query: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """Few of torch's operations take a strided nested tensor that is not contiguous."""
    return result.contiguous() if query.is_contiguous() else result


def _to_device(edges: Integers, device: torch.device) -> Tensors:
    """Each call uploads its own, which suits any stream and any graph."""
    if device.type != "cuda":
        return tuple(torch.from_numpy(row).to(device) for row in edges)
    if device.index != current_device():
        with torch.cuda.device(device):
            return _to_device(edges, device)
    table = load("kernellab.runtime.gpu.upload").upload((edges,), device).view(torch.int64)
    return (table,) if len(edges) == 1 else table.chunk(2)
