"""What a failed attempt changed is put back, so that the next one starts where the first did."""

import copy
from collections.abc import Callable, Iterable, MutableMapping
from typing import Any

import torch
from torch import Tensor, nn


def with_same_random_numbers(call: Callable[[], Any]) -> Callable[[], Any]:
    """So that a failed attempt does not change what dropout draws in the next."""
    generators = [torch.default_generator, *torch.cuda.default_generators]
    states: list[torch.Tensor] = []

    def repeatable() -> Any:
        for generator, state in zip(generators, states, strict=False):
            generator.set_state(state)
        states[:] = states or [generator.get_state() for generator in generators]
        return call()

    return repeatable


def with_same_state(
    call: Callable[..., Any], arguments: tuple[Any, ...], modules: Iterable[nn.Module]
) -> Callable[[], Any]:
    """A program's own forward may write to its arguments, count its calls or update a running mean."""
    pristine = _copied(arguments, {})
    tables = [(table, dict(table)) for module in modules for table in (vars(module), module._buffers)]
    buffers = [
        (one, one.detach().clone())
        for table, _ in tables
        for one in table.values()
        if isinstance(one, Tensor) and not nn.parameter.is_lazy(one)
    ]
    is_first = True

    def repeatable() -> Any:
        nonlocal is_first
        if is_first:
            is_first = False
            return call(*arguments)
        for table, before in tables:
            table.update(before)
        for buffer, values in buffers:
            if buffer.layout == torch.strided and not torch.equal(buffer, values):
                buffer.data.copy_(values)  # Past the version counter: an earlier call's graph may hold it.
        return call(*_copied(pristine, {}))

    return repeatable


def _copied(value: Any, done: dict[int, Tensor]) -> Any:
    """Unlike `deepcopy`, it keeps gradients flowing to the originals."""
    if isinstance(value, Tensor):
        if id(value) not in done:
            done[id(value)] = value.clone()
        return done[id(value)]
    if type(value) in (tuple, list):
        return type(value)(_copied(part, done) for part in value)
    if isinstance(value, MutableMapping):
        duplicate = copy.copy(value)
        for key, part in value.items():
            duplicate[key] = _copied(part, done)
        return duplicate
    return value
