"""Telling the torch functions that compute from those that allocate, clear or view."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from kernellab.lab.tracer.tensors import is_plain, named_tensors

_CHANGE_THE_VIEW = {"as_strided_", "detach_", "requires_grad_", "squeeze_", "t_", "transpose_", "unsqueeze_"}
_ASSIGNMENTS = {"__setitem__", *(f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "div", "pow"))}
_LEAVE_TORCH = {"tolist", "numpy", "item", "__array__", "__float__", "__int__", "__dlpack__"}


def written(function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    in_place = function.endswith("_") and not function.endswith("__") and function not in _CHANGE_THE_VIEW
    target = args[:1] if in_place or function in _ASSIGNMENTS else kwargs.get("out")
    return [tensor for _, tensor in named_tensors(target)]


def clears(function: str, args: Sequence[Any]) -> bool:
    """Whether it writes the value from which a sum, a maximum or a minimum starts."""
    if function in ("fill_", "__setitem__"):
        return isinstance(args[-1], int | float) and abs(args[-1]) in (0, math.inf)
    return function in ("zero_", "zeros")


def read(function: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> list[Any]:
    """The tensors whose values went into the result."""
    if function.startswith("new_") or function.endswith("_like"):
        return []
    takes_a_model = function == "to" or function.endswith("_as")
    given = [tensor for _, tensor in named_tensors(args[:1] if takes_a_model else [args, kwargs])]
    if function in _LEAVE_TORCH:
        return given
    if changed := written(function, args, kwargs):
        return [tensor for tensor in given if all(tensor is not one for one in changed)]
    made = {_storage(tensor) for _, tensor in named_tensors(result)}
    return given if made - set(map(_storage, given)) else []


def _storage(tensor: Any) -> int:
    return tensor.untyped_storage().data_ptr() if is_plain(tensor) else id(tensor)
