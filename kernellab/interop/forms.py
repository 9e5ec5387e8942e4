"""The ways in which a program can call one of our operations through torch, read from `OPERATIONS`."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from kernellab.ops import OPERATIONS
from kernellab.ops.operation import Operation

NAMESPACES = (torch, torch.Tensor, torch.nn.functional)
_BLOCKS = ("patch", "record")
# Torch also takes NumPy's names for arguments.
_SYNONYMS = {"axis": "dim", "x": "input", "a": "input"}


class Form(NamedTuple):
    name: str
    operation: Operation
    missing: str = ""
    """Why kernellab cannot serve this relative of the operation, if it cannot."""


@functools.cache
def find_forms() -> dict[Callable[..., Any], Form]:
    """Every function, method and alias, by the object that torch hands to a mode."""
    forms: dict[Callable[..., Any], Form] = {}
    for operation in OPERATIONS.values():
        for name in operation.torch_names:
            forms |= dict.fromkeys(_named(name), Form(operation.name, operation))
            if f"{name}_" not in OPERATIONS:
                in_place = Form(f"{name}_", operation, f"kernellab has no in-place {operation.name}")
                forms |= dict.fromkeys(_named(f"{name}_"), in_place)
    return forms


def choose_operations(caller: str, wanted: Iterable[Any]) -> frozenset[str]:
    """The operations meant by names or functions, with their in-place forms. None means all."""
    names = [operation_named(caller, one).name for one in wanted]
    return frozenset([*names, *(f"{name}_" for name in names)] or OPERATIONS)


def operation_named(caller: str, name: Any) -> Operation:
    known = _operation_names()
    if not (isinstance(name, str) or callable(name)) or name not in known:
        choices = ", ".join(dict.fromkeys(known.values()))
        hint = (
            f". As a decorator, write @kl.{caller}()"
            if inspect.isfunction(name) and caller in _BLOCKS
            else ""
        )
        raise ValueError(f"{caller}(): an operation must be one of {choices}, but got {name!r}{hint}")
    return OPERATIONS[known[name]]


def with_our_names(kwargs: dict[str, Any]) -> dict[str, Any]:
    if _SYNONYMS.keys().isdisjoint(kwargs):
        return kwargs
    return {_SYNONYMS.get(name, name): value for name, value in kwargs.items()}


def argument(args: tuple[Any, ...], kwargs: dict[str, Any], position: int, name: str) -> Any:
    return args[position] if position < len(args) else kwargs.get(name)


@functools.cache
def _operation_names() -> dict[Any, str]:
    known: dict[Any, str] = {}
    for function, (_, operation, missing) in find_forms().items():
        if not missing:
            known |= dict.fromkeys((function, operation.function, *operation.torch_names), operation.name)
    return known


def _named(name: str) -> list[Callable[..., Any]]:
    return [getattr(namespace, name) for namespace in NAMESPACES if hasattr(namespace, name)]
