"""Triton's interpreter works out the same types for every operation of every program. We remember them.

A type is known by its name, which includes its shape.
"""

from collections.abc import Callable
from typing import Any

from kernellab.runtime.compat.triton_internals import Patches

Original = Callable[..., Any]

_known: dict[tuple[Any, ...], Any] = {}


def patch_shortcuts(patches: Patches) -> None:
    patches.wrap("numpy_dtype", _numpy_dtype)
    patches.wrap("promote", _promote)
    patches.wrap("broadcast", _broadcast)
    patches.wrap("make_block_type", _make_block_type)
    patches.wrap("make_tensor", _make_tensor)


def _numpy_dtype(original: Original, kind: Any) -> Any:
    if (key := ("numpy", kind.name)) not in _known:
        _known[key] = original(kind)
    return _known[key]


def _promote(original: Original, semantic: Any, left: Any, is_number: bool, right: Any, *flags: bool) -> Any:
    if (key := ("promoted", left.name, is_number, right.name, flags)) not in _known:
        _known[key] = original(semantic, left, is_number, right, *flags)
    return _known[key]


def _broadcast(original: Original, semantic: Any, left: Any, right: Any) -> Any:
    if left.type.is_block() and right.type.is_block() and left.type.shape.values == right.type.shape.values:
        return left, right
    return original(semantic, left, right)


def _make_block_type(original: Original, block: Any, element_ty: Any, shape: Any) -> None:
    if (key := ("block", element_ty.name, *getattr(shape, "values", shape))) not in _known:
        original(block, element_ty, shape)
        _known[key] = vars(block).copy()
    vars(block).update(_known[key], element_ty=element_ty)


def _make_tensor(original: Original, tensor: Any, handle: Any, type: Any) -> None:
    if (key := ("tensor", type.name)) not in _known:
        original(tensor, handle, type)
        _known[key] = vars(tensor) | {"handle": None}
    vars(tensor).update(_known[key], handle=handle, type=type, dtype=type.scalar)
