"""Turns a call's real arguments into a workload, which holds layouts and no tensor."""

import functools
import inspect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any

import torch

from kernellab.ops.operation import Operation
from kernellab.runtime.arguments import check_strided
from kernellab.runtime.compat.nested import open_jagged
from kernellab.runtime.layout import ALIGNMENT, dense_strides
from kernellab.workloads import Sequences, TensorSpec, Workload
from kernellab.workloads.workload import DEVICE_TYPES

# A mask's data is not recorded. In its place, nine keys in ten are visible.
_VALUES = {"attn_mask": ("mask", 0.9)}
_NUMBERS = ("dim", "diagonal", "dropout_p", "scale")


def describe(
    operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any], respell: bool = True
) -> Workload:
    """The call, labelled with its device. Calls that differ only in spelling or addresses come out equal.

    Without `respell`, positional arguments stay positional, for a function that may name them differently.
    Raises `NotImplementedError`, `TypeError` or `ValueError` for arguments that a workload cannot hold.
    """
    signature = _signature(operation)
    given = signature.bind(*args, **kwargs).arguments
    # Torch takes a 0-dim tensor for a number, and a replay would fill it at random.
    given |= {
        name: value.item()
        for name, value in given.items()
        if isinstance(value, torch.Tensor) and name in _NUMBERS
    }
    if isinstance(given.get("dtype"), type):  # Python's own, such as int.
        given["dtype"] = torch.empty(0, dtype=given["dtype"]).dtype
    tensors = list(tensors_in(list(given.values())))
    if not tensors or tensors[0].device.type not in DEVICE_TYPES:
        raise NotImplementedError("its tensors are neither on the CPU nor on a CUDA device")
    # A replay's inputs are leaves, which autograd lets nobody change in place.
    differentiable = torch.is_grad_enabled() and not operation.name.endswith("_")
    backward = differentiable and any(tensor.requires_grad for tensor in tensors)
    with torch.no_grad():
        describer = _Describer(operation.name, tensors, backward)
    positional, named = [], {}
    for name, value in given.items():
        default = signature.parameters[name].default
        described = describer.argument(name, value)
        required = default is inspect.Parameter.empty
        if (required and name != "dim") if respell else name not in kwargs:
            positional.append(described)
        elif described != default:
            named[name] = described
    labels = {"device": tensors[0].device.type}
    return Workload(
        operation.name, positional, named, sequences=describer.sequences, backward=backward, labels=labels
    )


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


@functools.cache
def _signature(operation: Operation) -> inspect.Signature:
    return inspect.signature(operation.function)


class _Describer:
    """Hands out the tensors' descriptions in the order of the call."""

    def __init__(self, op: str, tensors: list[torch.Tensor], backward: bool) -> None:
        self.sequences: dict[str, Sequences] = {}
        views, shapes = zip(*map(self._flat, tensors), strict=True)
        for view in views:
            check_strided(op, "each argument", view)
        places = _places(views)
        self._specs = (
            TensorSpec(
                shape,
                view.dtype,
                strides=None if view.stride() == dense_strides(view.shape) else view.stride(),
                offset=offset,
                storage=storage,
                conj=view.is_conj(),
                neg=view.is_neg(),
                nested=("jagged" if tensor.layout == torch.jagged else "strided")
                if tensor.is_nested
                else None,
                requires_grad=backward and tensor.requires_grad,
            )
            for tensor, view, shape, (storage, offset) in zip(tensors, views, shapes, places, strict=True)
        )

    def argument(self, name: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            spec = next(self._specs)
            return replace(spec, values=_VALUES[name]) if name in _VALUES else spec
        if isinstance(value, tuple | list):
            runs = [
                (item, len(list(run))) for item, run in groupby(self.argument(name, one) for one in value)
            ]
            return [replace(item, count=count) if count > 1 else item for item, count in runs]
        return value

    def _flat(self, tensor: torch.Tensor) -> tuple[torch.Tensor, tuple[int | str, ...]]:
        """A dense view of all its tokens, and that view's shape with a name for a ragged dim."""
        if not tensor.is_nested:
            return tensor, tuple(tensor.shape)
        tokens, dim, sequences = (_jagged_parts if tensor.layout == torch.jagged else _strided_parts)(tensor)
        fresh = f"batch{len(self.sequences)}"
        name = next((name for name, known in self.sequences.items() if known == sequences), fresh)
        self.sequences[name] = sequences
        return tokens, (*tokens.shape[:dim], name, *tokens.shape[dim + 1 :])


def _places(views: tuple[torch.Tensor, ...]) -> list[tuple[str | None, int]]:
    """Each view's shared buffer, if any, and its offset: the least that keeps alignments and distances."""
    sharers = defaultdict(list)
    for index, view in enumerate(views):
        if view.numel():
            sharers[view.untyped_storage().data_ptr(), view.dtype].append(index)
    places: list[tuple[str | None, int]] = [(None, 0)] * len(views)
    for number, indices in enumerate(sharers.values()):
        start = min(views[index].data_ptr() for index in indices) // ALIGNMENT * ALIGNMENT
        storage = f"buffer{number}" if len(indices) > 1 else None
        for index in indices:
            places[index] = storage, (views[index].data_ptr() - start) // views[index].itemsize
    return places


def _jagged_parts(tensor: Any) -> tuple[torch.Tensor, int, Sequences]:
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        raise NotImplementedError("a jagged tensor's lengths cannot be read while a CUDA graph is captured")
    jagged = open_jagged(tensor, watched=False)
    rooms = [end - start for start, end in pairwise(jagged.offsets.tolist())]
    lengths = rooms if jagged.lengths is None else jagged.lengths.tolist()
    return jagged.values, jagged.ragged_dim - 1, _sequences(lengths, rooms, jagged.longest is not None)


def _strided_parts(tensor: torch.Tensor) -> tuple[torch.Tensor, int, Sequences]:
    parts = tensor.detach().unbind()
    model = max(parts, key=torch.numel)
    # Where all have one shape, any dim could be the ragged one: take the outermost in memory.
    ragged = [dim for dim in range(model.ndim) if any(part.shape[dim] != model.shape[dim] for part in parts)]
    dim = ragged[0] if ragged else max(range(model.ndim), key=model.stride)
    step = model.stride(dim) or 1
    distances = [int(after.storage_offset() - part.storage_offset()) for part, after in pairwise(parts)]
    strided_alike = all(part.stride() == model.stride() for part in parts if part.numel())
    if len(ragged) > 1 or not strided_alike or any(distance % step for distance in distances):
        raise NotImplementedError("the components of a strided nested tensor are not slices of one tensor")
    lengths = [part.shape[dim] for part in parts]
    rooms = [*(distance // step for distance in distances), lengths[-1]]
    shape = (*model.shape[:dim], sum(rooms), *model.shape[dim + 1 :])
    tokens = model.as_strided(shape, model.stride(), parts[0].storage_offset())
    return tokens, dim, _sequences(lengths, rooms, True)


def _sequences(lengths: list[int], rooms: list[int], longest_known: bool) -> Sequences:
    gaps = [room - length for room, length in zip(rooms, lengths, strict=True)]
    return Sequences(lengths, gaps=gaps if any(gaps) else 0, longest_known=longest_known)
