"""Names for calls that stand side by side: each says what sets its call apart."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from kernellab.lab.tracer.functions import name_of
from kernellab.lab.tracer.tensors import by_name, named_tensors
from kernellab.lab.views.recordings import Call

Arguments = dict[str, tuple[str, ...]]
"""By name, each as its traits: the most telling comes first."""


def described_arguments(call: Call) -> Arguments:
    named = by_name(call.function, call.arguments, call.keywords)
    return {name: _traits(value) for name, value in named.items()}


def _traits(value: Any) -> tuple[str, ...]:
    tensors = [tensor for _, tensor in named_tensors(value)]
    if not tensors:
        plain = value is None or isinstance(value, int | float | str | tuple | torch.dtype)
        return (f"= {value!r}" if plain else f"= {name_of(value)}",)
    first = tensors[0]
    return (
        str(first.dtype).removeprefix("torch."),
        f"of {len(tensors)} tensors",
        "×".join(map(str, first.shape)),
        f"with strides {first.stride()}",
        f"at offset {first.storage_offset()}",
    )


def distinct_names(calls: Sequence[tuple[str, Arguments]]) -> list[str]:
    """Namesakes gain the first trait in which they differ. If some are still alike, all are numbered."""
    names = [name + _difference(own, [each for other, each in calls if other == name]) for name, own in calls]
    if max(Counter(names).values()) > 1:
        return [f"{number}. {name}" for number, name in enumerate(names, 1)]
    return names


def _difference(own: Arguments, namesakes: Sequence[Arguments]) -> str:
    for name, traits in own.items():
        for place, trait in enumerate(traits):
            if any(other.get(name, ())[place : place + 1] != (trait,) for other in namesakes):
                return f": {name} {trait}"
    return ""
