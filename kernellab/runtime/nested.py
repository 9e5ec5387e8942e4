"""Taking nested tensors apart and putting them together. This module alone touches their private parts."""

import math
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch.nested._internal.nested_tensor import NestedTensor, nested_view_from_values_offsets_lengths

from kernellab.runtime.layout import dense_strides

Integers = npt.NDArray[np.int64]
Components = tuple[Integers, Integers, Integers]


class Jagged(NamedTuple):
    values: torch.Tensor
    offsets: torch.Tensor
    lengths: torch.Tensor | None
    ragged_dim: int
    longest: int | None
    """None unless it is cached."""


def is_jagged(tensor: Any) -> bool:
    return isinstance(tensor, NestedTensor)


def any_requires_grad(first: Any, second: Any, third: Any) -> Any:
    """Without the detour through Python that a jagged tensor takes for every attribute."""
    with torch._C.DisableTorchFunctionSubclass():
        return first.requires_grad or second.requires_grad or third.requires_grad


def open_jagged(tensor: Any, watched: bool) -> Jagged:
    """`watched` takes the much slower way that autograd and tracers can follow."""
    values = tensor.values() if watched else tensor._values
    return Jagged(values, tensor._offsets, tensor._lengths, tensor._ragged_idx, tensor._maybe_max_seqlen)


def jagged_like(model: Any, values: torch.Tensor, watched: bool) -> Any:
    """`values`, whose last dim but one holds the tokens, cut into the model's sequences."""
    offsets, lengths, dim = model._offsets, model._lengths, values.dim() - 1
    if watched:
        extremes = model._maybe_min_seqlen, model._maybe_max_seqlen
        return nested_view_from_values_offsets_lengths(values, offsets, lengths, dim, *extremes)
    # Given lengths to cache, the constructor would mark them as dynamic again, which is most of its time.
    with torch._C.DisableTorchFunctionSubclass():
        result = NestedTensor(values, offsets, lengths=lengths, _ragged_idx=dim)
    result._metadata_cache = model._metadata_cache
    return result


def components(tensor: torch.Tensor) -> Components:
    """The sizes, the strides and the storage offset of each component of a strided nested tensor."""
    return (
        tensor._nested_tensor_size().numpy(),
        tensor._nested_tensor_strides().numpy(),
        tensor._nested_tensor_storage_offsets().numpy(),
    )


def fingerprint(tensor: torch.Tensor) -> tuple[int, bytes, bytes, bytes]:
    """Equal for strided nested tensors whose components lie alike."""
    sizes, strides, offsets = components(tensor)
    return len(offsets), sizes.tobytes(), strides.tobytes(), offsets.tobytes()


def cut_into(lengths: Integers, token: tuple[int, ...]) -> Components:
    """The components of contiguous tokens of that shape, as sequences of those lengths."""
    sizes, strides = np.empty((2, len(lengths), 1 + len(token)), np.int64)
    sizes[:, 0], sizes[:, 1:], strides[:] = lengths, token, dense_strides((1, *token))
    return sizes, strides, (lengths.cumsum() - lengths) * math.prod(token)


def view_as_nested(buffer: torch.Tensor, parts: Components) -> torch.Tensor:
    """For a flat buffer that needs no gradient."""
    return torch._nested_view_from_buffer(buffer, *map(torch.from_numpy, parts))


def strided_nested(tokens: torch.Tensor, lengths: Integers) -> torch.Tensor:
    """A contiguous tensor with its first dim cut into sequences: a view, unless it needs a gradient."""
    if tokens.requires_grad:
        # Torch's derivative of the view takes a gradient's buffer as it lies, whatever its strides.
        return torch.nested.as_nested_tensor(list(tokens.split(lengths.tolist())))
    return view_as_nested(tokens.view(-1), cut_into(lengths, tuple(tokens.shape[1:])))
