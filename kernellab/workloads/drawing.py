"""Turns a workload's compact forms into exact lengths, shapes and strides. Allocates nothing."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

from kernellab.workloads.sequences import Sequences
from kernellab.workloads.tensors import Size, TensorSpec
from kernellab.workloads.workload import Workload, tensor_specs

_MOST_MISSES = 100


@dataclass(frozen=True)
class Batch:
    lengths: tuple[int, ...]
    offsets: tuple[int, ...]
    """Where each sequence starts, then the number of tokens, gaps included."""
    longest_known: bool


@dataclass(frozen=True)
class View:
    spec: TensorSpec
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    buffer: int | str
    """Equal for views of one storage."""

    @property
    def extent(self) -> int:
        """The elements that its buffer must hold."""
        if 0 in self.shape:
            return self.spec.offset
        reach = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self.spec.offset + reach + 1


@dataclass(frozen=True)
class Drawing:
    batches: dict[str, Batch]
    views: list[View]
    """One per tensor, in the order of the call."""
    extents: dict[int | str, int]
    """The elements in each buffer."""


def draw(workload: Workload) -> Drawing:
    # Files promise the same sizes for ever: the order of these draws is part of the format.
    generator = random.Random(workload.seed)
    batches = {name: _draw_batch(sequences, generator) for name, sequences in workload.sequences.items()}
    views: list[View] = []
    extents: dict[int | str, int] = {}
    for spec in tensor_specs(workload):
        for _ in range(spec.count):
            shape = tuple(_draw_size(size, batches, generator) for size in spec.shape)
            view = View(
                spec, shape, _strides(spec, shape), len(views) if spec.storage is None else spec.storage
            )
            views.append(view)
            extents[view.buffer] = max(extents.get(view.buffer, 0), view.extent)
    return Drawing(batches, views, extents)


def redraw(workload: Workload) -> Iterator[Workload]:
    """The workload under one seed after another, but for those that repeat its shapes, until they run out."""
    seeds = random.Random(workload.seed)
    seen: set[object] = set()
    misses = 0
    while misses < _MOST_MISSES:
        variant = replace(workload, seed=seeds.getrandbits(62))
        drawing = draw(variant)
        shapes = *drawing.batches.values(), *(view.shape for view in drawing.views)
        misses = misses + 1 if shapes in seen else 0
        if not misses:
            seen.add(shapes)
            yield variant


def _draw_batch(sequences: Sequences, generator: random.Random) -> Batch:
    draws = range(sequences.count or 0)
    if sequences.uniform is not None:
        lengths = tuple(generator.randint(*sequences.uniform) for _ in draws)
    elif sequences.log_uniform is not None:
        low, high = map(math.log, sequences.log_uniform)
        lengths = tuple(round(math.exp(generator.uniform(low, high))) for _ in draws)
    else:
        lengths = tuple(sequences.lengths or ())
    gaps = [sequences.gaps] * len(lengths) if isinstance(sequences.gaps, int) else sequences.gaps
    offsets = accumulate((length + gap for length, gap in zip(lengths, gaps, strict=True)), initial=0)
    return Batch(lengths, tuple(offsets), sequences.longest_known)


def _draw_size(size: Size, batches: dict[str, Batch], generator: random.Random) -> int:
    if isinstance(size, str):
        return batches[size].offsets[-1]
    return size if isinstance(size, int) else generator.randint(*size)


def _strides(spec: TensorSpec, shape: tuple[int, ...]) -> tuple[int, ...]:
    if spec.strides is not None:
        return tuple(spec.strides)
    strides = [0] * len(shape)
    step = 1
    for dim in reversed(spec.permute or range(len(shape))):
        if dim not in spec.expand:
            strides[dim] = step
            step *= max(1, shape[dim] + (spec.pad_last if dim == len(shape) - 1 else 0))
    return tuple(strides)
