"""Turning a call on nested tensors into one on packed tokens, and its result back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from kernellab.ops.attention.problem import ABSENT, NAMES, SDPA, Options, Tensors
from kernellab.ops.attention.storage import Integers, PackedView, packed_view
from kernellab.ops.cat.api import cat
from kernellab.runtime import nested
from kernellab.runtime.torch_state import is_plain_call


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
        return _pack_strided(inputs, options, dry)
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
        Options(*options[:5], tuple(bounds), parts[0].longest, parts[1].longest),
        lambda output: nested.jagged_like(inputs[0], output, watched),
    )


def _position(indices: list[torch.Tensor], index: torch.Tensor) -> int:
    """Where offsets or lengths stand among the call's tensors. Those not yet there are added."""
    for position, known in enumerate(indices):
        if known is index:
            return len(NAMES) + position
    indices.append(index)
    return len(NAMES) + len(indices) - 1


def _pack_strided(inputs: Tensors, options: Options, dry: bool) -> Packed:
    tokens, lengths, copied = [], [], []
    for name, tensor in zip(NAMES, inputs, strict=True):
        sizes, strides, offsets = _tokens_first(name, tensor)
        view = packed_view(sizes, strides, offsets)
        if view is None and dry:
            packed = tensor.values().new_empty((int(sizes[:, 0].sum()), *sizes[0, 1:]))
        elif view is None:
            packed = cat(_sequences(tensor))
        elif tensor.requires_grad and torch.is_grad_enabled():
            packed = _InPlace.apply(view, *_sequences(tensor))
        else:
            packed = tensor.values().as_strided(*view)
        copied += [name] * (view is None)
        tokens.append(packed.movedim(0, -2))
        lengths.append(sizes[:, 0])
    queries, keys, values = lengths
    if len(queries) != len(keys) or not np.array_equal(keys, values):
        came = ", ".join(np.array2string(each, threshold=12, separator=", ") for each in lengths)
        raise RuntimeError(
            f"{SDPA}(): query, key and value must have as many sequences, and the last two equal lengths, "
            f"but got lengths {came}"
        )
    edges = np.zeros((2, len(queries) + 1), np.int64)
    np.cumsum((queries, keys), axis=1, out=edges[:, 1:])
    return Packed(
        (*tokens, *_to_device(edges, inputs[0].device)),
        Options(*options[:5], (3, ABSENT, 4, ABSENT, 4, ABSENT), int(queries.max()), int(keys.max())),
        lambda output: _nest(output.movedim(-2, 0), queries),
        tuple(copied),
    )


def _tokens_first(name: str, tensor: torch.Tensor) -> tuple[Integers, Integers, Integers]:
    if tensor.dim() not in (3, 4):
        raise RuntimeError(
            f"{SDPA}(): a strided nested {name} must be (batch, heads, tokens, dim) or (batch, tokens, dim), "
            f"but got {tensor.dim()} dims"
        )
    sizes, strides, offsets = nested.components(tensor)
    if tensor.dim() == 4:
        sizes, strides = sizes[:, (1, 0, 2)], strides[:, (1, 0, 2)]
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


def _nest(tokens: torch.Tensor, lengths: Integers) -> torch.Tensor:
    result = nested.strided_nested(tokens.contiguous(), lengths)
    return result.transpose(1, 2) if tokens.dim() == 3 else result


def _to_device(edges: Integers, device: torch.device) -> torch.Tensor:
    if device.type != "cuda":
        return torch.from_numpy(edges).to(device)
    from kernellab.runtime.gpu.upload import upload

    with torch.cuda.device(device):
        return upload((edges,), device).view(torch.int64).view(edges.shape)
