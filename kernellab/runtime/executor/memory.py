"""Loads, stores and atomics. A pointer is a real address, and the program's watcher admits each access."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernellab.runtime.executor import dtypes
from kernellab.runtime.executor.dtypes import dtype, int1
from kernellab.runtime.executor.errors import CompilationError
from kernellab.runtime.executor.program import current
from kernellab.runtime.executor.tensors import broadcast_shape, cast, tensor, to_tensor

_ORDERS = ("acq_rel", "acquire", "release", "relaxed")


def _window(addresses: Any, width: int) -> tuple[Any, Any]:
    """An array with an element at every byte from the least address to the greatest, and indices into it."""
    first, last = int(addresses.min()), int(addresses.max())
    layout = {"data": (first, False), "shape": (last - first + 1,), "strides": (1,), "typestr": f"<u{width}"}
    return np.asarray(SimpleNamespace(__array_interface__=layout | {"version": 3})), addresses - first


def _read(addresses: Any, element: dtype) -> Any:
    if not len(addresses):
        return np.empty(0, element.array_type)
    window, places = _window(addresses, element.itemsize)
    return dtypes.from_bits(window[places], element)


def _write(addresses: Any, values: Any, element: dtype) -> bool:
    """Says whether memory has changed."""
    if not len(addresses):
        return False
    window, places = _window(addresses, element.itemsize)
    before = window[places]
    window[places] = dtypes.to_bits(values, element)
    return bool((window[places] != before).any())


def _lanes(function: str, pointer: Any, mask: Any, *operands: Any) -> tuple[dtype, Any, Any, list[Any]]:
    """The type pointed at, and in one shape the addresses, the mask and the operands in that type."""
    if not isinstance(pointer, tensor) or not isinstance(pointer.dtype, dtypes.pointer_type):
        got = pointer.described() if isinstance(pointer, tensor) else repr(pointer)
        if isinstance(pointer, tensor) and pointer.dtype is dtypes.int64:
            got += ". An address from a table becomes a pointer with .to(x.dtype), where x is a pointer"
        raise CompilationError(f"{function} takes pointers first, such as x + offsets, but got {got}")
    element, wanted = pointer.dtype.element_ty, to_tensor(True if mask is None else mask)
    if wanted.dtype is not int1:
        raise CompilationError(f"{function}'s mask must be a comparison, but got {wanted.described()}")
    values = [cast(operand, element) for operand in operands]
    shape = broadcast_shape(pointer, wanted, *values)
    # Only a load lets its block of pointers grow.
    if shape != pointer.shape and not (function == "tl.load" and pointer.shape):
        raise CompilationError(
            f"{function} has {pointer.described()}, but values or a mask of shape {shape}: "
            "give each value a pointer of its own"
        )
    addresses, admitted, *arrays = (np.broadcast_to(one.data, shape) for one in (pointer, wanted, *values))
    return element, addresses, admitted, arrays


def _admit(kind: str, addresses: Any, mask: Any, element: dtype, order: str = "") -> Any:
    lanes = current().watcher.admit(
        kind, np.atleast_1d(addresses), np.atleast_1d(mask), element.itemsize, order
    )
    return lanes.reshape(addresses.shape)


def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
) -> tensor:
    if mask is None and other is not None:
        raise CompilationError("tl.load takes `other` only together with `mask`")
    element, addresses, wanted, (filling,) = _lanes("tl.load", pointer, mask, 0 if other is None else other)
    watcher, values = current().watcher, filling.copy()
    if other is None and element.is_floating() and not wanted.all():
        values[...] = dtypes.converted(watcher.filler(values.shape or (1,)), element).reshape(values.shape)
    order = "uncached" if cache_modifier in (".cg", ".cv") else ""
    lanes = _admit("volatile read" if volatile else "read", addresses, wanted, element, order)
    values[lanes] = _read(addresses[lanes], element)
    watcher.done(False)
    return tensor(values, element)


def store(
    pointer: Any, value: Any, mask: Any = None, cache_modifier: str = "", eviction_policy: str = ""
) -> None:
    element, addresses, wanted, (values,) = _lanes("tl.store", pointer, mask, value)
    lanes = _admit("write", addresses, wanted, element)
    current().watcher.done(_write(addresses[lanes], values[lanes], element))


def _atomically(
    name: str, rule: Callable[..., Any], pointer: Any, mask: Any, sem: Any, scope: Any, *operands: Any
) -> tensor:
    element, addresses, wanted, arrays = _lanes(f"tl.atomic_{name}", pointer, mask, *operands)
    narrow = element.itemsize < 4 and not (element.itemsize == 2 and name in ("add", "cas"))
    if narrow or (element.is_floating() and name in ("and", "or", "xor")):
        raise CompilationError(f"tl.atomic_{name} does not take {element}")
    if sem not in (None, *_ORDERS):
        raise CompilationError(f"sem must be one of {', '.join(_ORDERS)}, but got {sem!r}")
    lanes = _admit("atomic", addresses, wanted, element, "relaxed" if scope == "cta" else sem or "acq_rel")
    found, waiting, changed = np.zeros(addresses.size, element.array_type), np.flatnonzero(lanes), False
    while len(waiting):  # Lanes that share an address take turns.
        places, firsts = np.unique(addresses.ravel()[waiting], return_index=True)
        turn, waiting = waiting[firsts], np.delete(waiting, firsts)
        found[turn] = _read(places, element)
        updated = rule(found[turn], *(array.ravel()[turn] for array in arrays))
        changed |= _write(places, dtypes.converted(updated, element), element)
    current().watcher.done(changed)
    return tensor(found.reshape(addresses.shape), element)


def _atomic(name: str, rule: Callable[..., Any]) -> Callable[..., tensor]:
    def apply(pointer: Any, val: Any, mask: Any = None, sem: Any = None, scope: Any = None) -> tensor:
        return _atomically(name, rule, pointer, mask, sem, scope, val)

    return apply


def atomic_cas(pointer: Any, cmp: Any, val: Any, sem: Any = None, scope: Any = None) -> tensor:
    def swap(old: Any, expected: Any, new: Any) -> Any:
        element = pointer.dtype.element_ty
        return np.where(dtypes.to_bits(old, element) == dtypes.to_bits(expected, element), new, old)

    return _atomically("cas", swap, pointer, None, sem, scope, cmp, val)


_RULES: dict[str, Any] = {"add": np.add, "max": np.fmax, "min": np.fmin, "xchg": lambda old, new: new}
_RULES |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
ATOMICS = {f"atomic_{name}": _atomic(name, rule) for name, rule in _RULES.items()} | {
    "atomic_cas": atomic_cas
}
