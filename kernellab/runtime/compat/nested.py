"""Taking nested tensors apart and putting them together. This module alone touches their private parts."""

import contextlib
import math
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch

from kernellab.runtime.compat import Missing, private
from kernellab.runtime.layout import dense_strides

_JAGGED, _STRIDED = "Attention on jagged tensors", "Attention on strided nested tensors"
_NestedTensor = private("torch.nested._internal.nested_tensor:NestedTensor", _JAGGED)
_watched_view = private(
    "torch.nested._internal.nested_tensor:nested_view_from_values_offsets_lengths", _JAGGED
)
_without_overrides = private("torch._C:DisableTorchFunctionSubclass") or contextlib.nullcontext
_sizes = private("torch:Tensor._nested_tensor_size", _STRIDED)
_strides = private("torch:Tensor._nested_tensor_strides", _STRIDED)
_offsets = private("torch:Tensor._nested_tensor_storage_offsets", _STRIDED)
view_of_buffer = private("torch:_nested_view_from_buffer", _STRIDED)

Integers = npt.NDArray[np.int64]
Components = tuple[Integers, Integers, Integers]


class Parts(NamedTuple):
    """Of a strided nested tensor, in host memory, with a row for each component."""

    sizes: torch.Tensor
    strides: torch.Tensor
    offsets: torch.Tensor


class Jagged(NamedTuple):
    values: torch.Tensor
    offsets: torch.Tensor
    lengths: torch.Tensor | None
    ragged_dim: int
    longest: int | None
    """None unless it is cached."""


def is_jagged(tensor: Any) -> bool:
    if _NestedTensor:
        return isinstance(tensor, _NestedTensor)
    return isinstance(tensor, torch.Tensor) and tensor.layout == torch.jagged


def any_requires_grad(first: Any, second: Any, third: Any) -> Any:
    """Without the detour through Python that a jagged tensor takes for every attribute."""
    with _without_overrides():
        return first.requires_grad or second.requires_grad or third.requires_grad


def open_jagged(tensor: Any, watched: bool) -> Jagged:
    """`watched` takes the much slower way that autograd and tracers can follow."""
    try:
        values = tensor.values() if watched else tensor._values
        return Jagged(values, tensor._offsets, tensor._lengths, tensor._ragged_idx, tensor._maybe_max_seqlen)
    except AttributeError as error:
        return Missing(f"torch.nested's {error.name}", _JAGGED)()


def jagged_like(model: Any, values: torch.Tensor, watched: bool) -> Any:
    """`values`, whose last dim but one holds the tokens, cut into the model's sequences."""
    offsets, lengths, dim = model._offsets, model._lengths, values.dim() - 1
    if watched:
        extremes = model._maybe_min_seqlen, model._maybe_max_seqlen
        return _watched_view(values, offsets, lengths, dim, *extremes)
    # Given lengths to cache, the constructor would mark them as dynamic again, which is most of its time.
    with _without_overrides():
        result = _NestedTensor(values, offsets, lengths=lengths, _ragged_idx=dim)
    result._metadata_cache = model._metadata_cache
    return result


def parts(tensor: torch.Tensor) -> Parts:
    return Parts(_sizes(tensor), _strides(tensor), _offsets(tensor))


def parts_from(sizes: torch.Tensor, strides: list[list[int]], offsets: list[int]) -> Parts:
    return Parts(sizes, *(torch.from_numpy(np.array(one, np.int64)) for one in (strides, offsets)))


def components(tensor: torch.Tensor) -> Components:
    """The sizes, the strides and the storage offset of each component of a strided nested tensor."""
    return (
        _sizes(tensor).numpy(),
        _strides(tensor).numpy(),
        _offsets(tensor).numpy(),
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


def view_as_nested(buffer: torch.Tensor, layout: Components) -> torch.Tensor:
    """For a flat buffer that needs no gradient."""
    return view_of_buffer(buffer, *map(torch.from_numpy, layout))


def strided_nested(tokens: torch.Tensor, lengths: Integers) -> torch.Tensor:
    """A contiguous tensor with its first dim cut into sequences: a view, unless it needs a gradient."""
    if tokens.requires_grad:
        # Torch's derivative of the view takes a gradient's buffer as it lies, whatever its strides.
        return torch.nested.as_nested_tensor(list(tokens.split(lengths.tolist())))
    return view_as_nested(tokens.view(-1), cut_into(lengths, tuple(tokens.shape[1:])))
