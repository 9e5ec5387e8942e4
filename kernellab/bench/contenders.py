"""Who can take part in a race, and how each is called."""

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from kernellab.bench.attention_peers import BACK_ENDS, FLEX, back_end, flex
from kernellab.ops.attention.problem import SDPA
from kernellab.ops.operation import Operation, UnsuitedError
from kernellab.ops.scan.reference import scan_by_torch
from kernellab.ops.scan.rules import RECURRENCE
from kernellab.workloads import Workload, fields
from kernellab.workloads.workload import tensor_specs

OURS = "kernellab"
TORCH = "torch"
COMPILED = "torch.compile"
FLAG_GEMS = "flag_gems"
DENSE, DECODE, HEADS = "dense", "decode", "heads"
"""The groups in which each of torch's back ends for attention races too."""

_MOST_COMPILED_INPUTS = 20
_OUR_KEYWORDS = frozenset(("reverse", "exclusive", "resets"))

Function = Callable[..., Any]
Entry = Callable[[Operation, Workload, torch.device], Function]
"""Gives the contender's function for one row. It has the operation's own signature."""


def choose_contenders(names: Sequence[str], extra: Mapping[str, Function]) -> dict[str, Entry]:
    names = fields.items("contenders", names)
    entries = {name: _BUILT_IN[fields.choice("contenders", name, _BUILT_IN)] for name in names}
    for name, function in fields.mapping("extra", extra).items():
        if name in entries or name in (OURS, TORCH, COMPILED, FLAG_GEMS):
            raise ValueError(f"extra: the name {name!r} belongs to a built-in contender")
        if not callable(function):
            fields.refuse(f"extra[{name!r}]", "a function", function)
        entries[name] = _always(function)
    if not entries:
        raise ValueError("contenders: there is nobody to time")
    return entries


def with_back_ends(entries: Mapping[str, Entry], workload: Workload) -> Mapping[str, Entry]:
    if TORCH not in entries or workload.op != SDPA or workload.group not in (DENSE, DECODE):
        return entries
    return {**entries, **{name: _BUILT_IN[name] for name in BACK_ENDS if name not in entries}}


def way_name(way: str) -> str:
    """The contender that is one of an operation's `torch_ways`."""
    return f"{TORCH}: {way}"


def _always(function: Function) -> Entry:
    return lambda operation, workload, device: function


def _by_torch(operation: Operation, workload: Workload, device: torch.device) -> Function:
    if operation.torch_names and not _OUR_KEYWORDS.isdisjoint(workload.kwargs):
        return functools.partial(scan_by_torch, operation.name)
    return operation.torch_function


def _compiled(operation: Operation, workload: Workload, device: torch.device) -> Function:
    if sum(spec.count for spec in tensor_specs(workload)) > _MOST_COMPILED_INPUTS:
        raise UnsuitedError(f"not tried above {_MOST_COMPILED_INPUTS} inputs")
    if workload.new_shapes:
        raise UnsuitedError("it is compiled for exact shapes")
    if operation.name == RECURRENCE:
        raise UnsuitedError("it would unroll the loop")
    # Each row gets a compilation of its own; without the reset, later rows would hit the recompile limit.
    torch.compiler.reset()
    function = _by_torch(operation, workload, device)
    return torch.compile(lambda *args, **kwargs: function(*args, **kwargs), fullgraph=True, dynamic=False)


def _flag_gems(operation: Operation, workload: Workload, device: torch.device) -> Function:
    # Its functions are called directly. `flag_gems.enable()` would replace torch's kernels for everyone.
    package = importlib.import_module(FLAG_GEMS)
    if package.device != device.type:
        raise UnsuitedError(f"FlagGems runs on {package.device} here")
    if not hasattr(package, operation.name) or not _OUR_KEYWORDS.isdisjoint(workload.kwargs):
        raise UnsuitedError(f"FlagGems has no such {operation.name}")
    function: Function = getattr(package, operation.name)
    return function


_BUILT_IN: dict[str, Entry] = {
    OURS: lambda operation, workload, device: operation.function,
    TORCH: _by_torch,
    COMPILED: _compiled,
    FLAG_GEMS: _flag_gems,
    FLEX: flex,
    **{name: functools.partial(back_end, name) for name in BACK_ENDS},
}
