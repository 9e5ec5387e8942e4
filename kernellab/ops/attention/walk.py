"""What both back ends are told of a call: its operands, each as (batch, heads, tokens, dim)."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from kernellab.ops.attention.problem import ABSENT, Options, Problem, Shape, heads_first, mask_of
from kernellab.runtime.layout import Layout, dense_strides, merge_dims

QUERY, KEY, VALUE, MASK, OUTPUT, STATISTICS = range(6)
OUTPUT_GRADIENT, QUERY_GRADIENT, KEY_GRADIENT, VALUE_GRADIENT, ROW_TERMS = range(6, 11)
"""The operands. A forward pass has the first six.

`STATISTICS` holds two numbers a query, `peak` and `level`, from which a backward pass gets any weight again:
`exp2((score - peak) * log2(e) - level)`. Their sum would not do, as a huge peak would swallow the level.
`ROW_TERMS` is laid out alike, and passes two more from one backward kernel to the next.
"""

DROPOUT_BITS = 24
MIXERS = (0x85EBCA6B, 0xC2B2AE35)
"""MurmurHash3's multipliers. Dropout hashes a weight's position, so no pass has to store the mask."""

Run = Callable[[Sequence[int], Sequence[int], int, int], None]
"""Given the addresses of the operands, of the bounds and of the seed, and the first head's number."""


class Walk(NamedTuple):
    operands: tuple[Layout | None, ...]
    strides: tuple[Shape, ...]
    """Four for each operand, in elements; 0 where it is broadcast."""
    shifts: tuple[Shape, ...]
    """Batch dims that do not merge into one are looped over: the bytes added to each operand on each turn."""
    sequences: int
    steps: Shape
    """The stride of each of the six offsets and lengths, in 32-bit words. Only the low word is read."""
    longest_query: int
    longest_key: int
    drop_below: int
    boost: float
    """What dropout multiplies the weights that it keeps by."""

    @property
    def is_backward(self) -> bool:
        return len(self.operands) > OUTPUT_GRADIENT


def make_walk(problem: Problem, options: Options, inputs: Sequence[Layout], others: Sequence[Layout]) -> Walk:
    """`inputs` are the call's tensors, and `others` the operands from `OUTPUT` on."""
    mask = mask_of(inputs, options)
    operands = (*inputs[:3], mask, *others)
    rank = len(problem.batch) + 3
    strides = [_broadcast_strides(operand, options, rank) for operand in operands]
    dims = merge_dims(
        [(size, *(each[dim] for each in strides)) for dim, size in reversed(list(enumerate(problem.batch)))]
    )
    # A ragged call's sequences take the place of the batch.
    merged = dims.pop(0) if dims and problem.sequences is None else (1, *[0] * len(operands))
    itemsizes = [operand.dtype.itemsize if operand else 0 for operand in operands]
    shifts = tuple(
        tuple(
            itemsize * sum(index * dim[1 + at] for index, dim in zip(turn, reversed(dims), strict=True))
            for at, itemsize in enumerate(itemsizes)
        )
        for turn in itertools.product(*(range(dim[0]) for dim in reversed(dims)))
    )
    steps = [
        0 if at == ABSENT else inputs[at].strides[0] * inputs[at].dtype.itemsize // 4 for at in options.bounds
    ]
    queries, keys = problem.tokens[:2]
    return Walk(
        operands=operands,
        strides=tuple((merged[1 + at], *each[-3:]) for at, each in enumerate(strides)),
        shifts=shifts,
        sequences=merged[0] if problem.sequences is None else problem.sequences,
        steps=tuple(steps) or (0,) * 6,
        longest_query=queries if options.longest_query is None else min(options.longest_query, queries),
        longest_key=keys if options.longest_key is None else min(options.longest_key, keys),
        drop_below=math.ceil(options.dropout_p * 2**DROPOUT_BITS),
        boost=1 / (1 - options.dropout_p) if options.dropout_p < 1 else 0.0,
    )


def _broadcast_strides(operand: Layout | None, options: Options, rank: int) -> Shape:
    if operand is None:
        return (0,) * rank
    moving = [stride if size != 1 else 0 for size, stride in zip(operand.shape, operand.strides, strict=True)]
    strides = heads_first(moving, options, fill=0)
    return (0,) * (rank - len(strides)) + strides


def laid_out_like(model: Layout, shape: Shape) -> Layout:
    """A new tensor whose dims lie in memory in the order of the model's. Broadcast dims keep their place."""
    extra = len(shape) - len(model.shape)
    ranked: list[int] = []
    for dim, (size, stride) in enumerate(zip(model.shape, model.strides, strict=True)):
        if size != 1 and stride != 0:
            # Inserted by comparisons, which symbolic strides allow.
            ranked.insert(sum(bool(model.strides[other] >= stride) for other in ranked), dim)
    outermost = iter(ranked)
    order = [next(outermost) + extra if dim - extra in ranked else dim for dim in range(len(shape))]
    return _in_order(shape, order, model.dtype, model.device)


def statistics_layout(problem: Problem, options: Options) -> Layout:
    """Two planes, in each of which a head's queries are contiguous."""
    shape = (*problem.batch, problem.heads, problem.tokens[0], 2)
    last = len(shape) - 1
    planes = _in_order(shape, [last, *range(last)], torch.float32, problem.device)
    return planes._replace(shape=heads_first(shape, options), strides=heads_first(planes.strides, options))


def gradient_layouts(problem: Problem, options: Options, inputs: Sequence[Layout]) -> list[Layout]:
    """Of query, key and value, before their broadcast dims are summed."""
    heads = (problem.heads, problem.shared_heads, problem.shared_heads)
    dims = (problem.dim, problem.dim, problem.value_dim)
    return [
        laid_out_like(model, heads_first((*problem.batch, *sizes), options))
        for model, *sizes in zip(inputs, heads, problem.tokens, dims, strict=False)
    ]


def _in_order(shape: Shape, order: Sequence[int], dtype: torch.dtype, device: torch.device) -> Layout:
    from_outermost = dense_strides([shape[dim] for dim in order])
    return Layout(shape, tuple(from_outermost[order.index(dim)] for dim in range(len(shape))), dtype, device)
