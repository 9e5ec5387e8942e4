"""Finding the tensors among a call's arguments, and copying them to where a stray access meets nothing."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

MARGIN = 4096
_ALIGNMENT = 64


def is_plain(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested


def named_tensors(value: Any, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Through lists, tuples and dicts. A nested tensor gives its parts."""
    if is_plain(value):
        yield name, value
    elif isinstance(value, torch.Tensor) and value.is_nested:
        yield name, value.values()
        if value.layout == torch.jagged:
            jagged: Any = value
            yield from named_tensors(
                {f"{name}.offsets": jagged.offsets(), f"{name}.lengths": jagged.lengths()}
            )
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from named_tensors(item, f"{name}[{key!r}]" if name else str(key))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from named_tensors(item, f"{name}[{index}]")


def by_name(
    function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    try:
        return dict(inspect.signature(function).bind_partial(*arguments, **keywords).arguments)
    except (TypeError, ValueError):
        return {"arguments": arguments, **keywords}


def span(tensor: torch.Tensor) -> tuple[int, int]:
    """The bytes of its storage from the first element to the end of the last."""
    first = int(tensor.storage_offset())
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return first * tensor.itemsize, (first + (reach + 1 if tensor.numel() else 0)) * tensor.itemsize


def storage_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def map_tensors(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: map_tensors(change, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_tensors(change, item) for item in value)
    return value


def isolated(value: Any) -> Any:
    """A copy on the CPU with the same strides, alignment and sharing, and free space round each storage."""
    spans: dict[int, tuple[int, int]] = {}
    for _, tensor in named_tensors(value):
        key, (low, high) = tensor.untyped_storage().data_ptr(), span(tensor)
        known = spans.get(key, (low, high))
        spans[key] = min(low - low % _ALIGNMENT, known[0]), max(high + -high % _ALIGNMENT, known[1])
    storages: dict[int, Any] = {}

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        if not is_plain(tensor):
            return tensor.cpu()
        if tensor.is_conj() or tensor.is_neg() or not tensor.numel():
            return tensor.to("cpu", copy=True)
        key = tensor.untyped_storage().data_ptr()
        low, high = spans[key]
        if key not in storages:
            storages[key] = _with_margins(storage_bytes(tensor)[low:high])
        first = int(tensor.storage_offset()) - low // tensor.itemsize
        twin = torch.empty(0, dtype=tensor.dtype).set_(storages[key], first, tensor.shape, tensor.stride())
        return twin.requires_grad_(tensor.requires_grad)

    return map_tensors(copy, value)


def _with_margins(content: torch.Tensor) -> Any:
    arena = np.empty(len(content) + 2 * MARGIN + _ALIGNMENT, np.uint8)
    start = MARGIN + -arena.ctypes.data % _ALIGNMENT
    return torch.from_numpy(arena[start : start + len(content)]).copy_(content).untyped_storage()
