"""A shortcut through planning for the commonest new layouts: a few inputs that are made of contiguous runs.

A cache that grows brings new layouts with every token, and on so few inputs the general planner spends its
time calling NumPy. This works out the very same numbers in plain Python, and a test holds the two together.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from kernellab.ops.cat import plan_cpu, plan_gpu
from kernellab.ops.cat.conversion import Conversion, conversions
from kernellab.ops.cat.moves import Copy
from kernellab.ops.cat.plan import plan_cat
from kernellab.runtime.arguments import check_strided
from kernellab.runtime.backends import backend_name
from kernellab.runtime.explanation import Explanation
from kernellab.runtime.layout import Layout, dense_strides, suggests_channels_last

Fields = tuple[int, tuple[int, ...], tuple[int, ...]]
"""An input's misalignment, sizes and strides."""

_kinds: dict[bytes, tuple[torch.dtype, torch.device, Conversion] | None] = {}


class RunsPlan(NamedTuple):
    backend: str
    target: Layout
    dim: int
    inputs: Sequence[Fields]
    work: plan_cpu.RunsLoop | plan_gpu.RunsLaunch

    def explain(self, notes: tuple[str, ...] = ()) -> Explanation:
        layouts = [
            self.target._replace(shape=shape, strides=strides, misalignment=misalignment)
            for misalignment, shape, strides in self.inputs
        ]
        return plan_cat(layouts, self.dim).explain(notes)


def plan_runs(first: torch.Tensor, fingerprint: bytes, dim: int) -> RunsPlan | None:
    """None for any other call, and for a wrong one: the general planner says what is wrong with it."""
    kind, inputs = _splitter()(fingerprint)
    if kind not in _kinds:
        _kinds[kind] = _describe_kind(first)
    described = _kinds[kind]
    _, model, strides = inputs[0]
    if described is None or not -len(model) <= dim < len(model) or suggests_channels_last(model, strides):
        return None
    dtype, device, conversion = described
    dim %= len(model)
    before, after = model[:dim], model[dim + 1 :]
    length = 0
    for misalignment, shape, _ in inputs:
        if misalignment < 0 or 0 in shape or shape[:dim] != before or shape[dim + 1 :] != after:
            return None
        length += shape[dim]
    shape = (*before, length, *after)
    target = Layout(shape, dense_strides(shape), dtype, device)
    copies = _copies(inputs, dim, target.strides, dtype.itemsize)
    if copies is None:
        return None
    backend = backend_name(device)
    if backend == "cpu":
        loop = plan_cpu.plan_runs(copies, dtype.itemsize)
        return loop and RunsPlan(backend, target, dim, inputs, loop)
    launch = plan_gpu.plan_runs(copies, conversion)
    return launch and RunsPlan(backend, target, dim, inputs, launch)


@functools.cache
def _splitter() -> Callable[[bytes], tuple[bytes, list[Fields]]]:
    from kernellab.runtime.compat.tensor_fields import split

    return split


def _describe_kind(tensor: torch.Tensor) -> tuple[torch.dtype, torch.device, Conversion] | None:
    check_strided("cat", "tensors[0]", tensor)
    if tensor.is_conj() or tensor.is_neg() or tensor.is_meta or tensor.itemsize > 8:
        return None
    return tensor.dtype, tensor.device, conversions(tensor.dtype, tensor.dtype, False, False)[0]


def _copies(
    inputs: Sequence[Fields], dim: int, target_strides: Sequence[int], word: int
) -> list[Copy] | None:
    """What `moves_of` gives, if every input is read and written in runs."""
    copies = []
    offset = 0
    outwards = target_strides[::-1]
    for misalignment, shape, strides in inputs:
        sizes, sources, targets = [1], [word], [word]
        for size, source, target in zip(shape[::-1], strides[::-1], outwards, strict=True):
            if size == 1:
                continue
            if source * word == sizes[-1] * sources[-1] and target * word == sizes[-1] * targets[-1]:
                sizes[-1] *= size
            else:
                sizes.append(size)
                sources.append(source * word)
                targets.append(target * word)
        # A single element is a run only as one column of the result. Otherwise it has gaps, or is transposed.
        if sizes[0] == 1 and len(sizes) > 1 and (len(sizes) > 2 or targets[1] == word):
            return None
        copies.append(Copy(misalignment, offset, sizes, sources, targets))
        offset += shape[dim] * target_strides[dim] * word
    rank = max(2, *[len(copy.sizes) for copy in copies])
    for copy in copies:
        copy.pad(rank)
    return copies
