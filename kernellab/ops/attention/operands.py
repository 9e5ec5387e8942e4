"""What the kernels of both back ends are told of a call: each operand as (sequence, head, token, column).

The kernels read their arguments by these field names. The host passes them flattened, in the same order.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from kernellab.ops.attention.problem import Options, Problem, Shape, heads_first
from kernellab.runtime.layout import Layout, dense_strides

NO_LIMIT = 2**31 - 1
DROPOUT_BITS = 24
MIXERS = (0x85EBCA6B, 0xC2B2AE35)
"""MurmurHash3's multipliers. Dropout hashes a weight's position, so no pass has to store the mask."""


class Operands(NamedTuple):
    """Something about each operand. A forward pass has none after `output`."""

    mask: Any
    statistics: Any
    """A query's log-sum-exp in two parts, `row_max` and `log_sum`, from which a backward pass gets a weight
    again: `exp2((score - row_max) * log2(e) - log_sum)`. Added up, a huge maximum would swallow the other."""
    row_terms: Any
    """A query's `delta` and `log_sum`, on their way from one backward kernel of a GPU to the next."""
    query: Any
    key: Any
    value: Any
    output: Any
    output_gradient: Any
    query_gradient: Any
    key_gradient: Any
    value_gradient: Any


class Strides(NamedTuple):
    sequence: Any
    head: Any
    token: Any
    column: Any


class Sides(NamedTuple):
    query: Any
    key: Any
    value: Any


class Bounds(NamedTuple):
    """What cuts one side's tokens into sequences. Without `lengths`, each ends where the next begins."""

    offsets: Any
    lengths: Any


class Sizes(NamedTuple):
    queries: Any
    """Like `keys` and `value_rows`: in each sequence of a dense call, and in all of a ragged one."""
    keys: Any
    value_rows: Any
    dim: Any
    value_dim: Any
    heads: Any
    group: Any
    """The query heads that share a head of key and value."""
    sequences: Any


class Terms(NamedTuple):
    causal: Any
    left: Any
    """Like `right`: the window's reach, or `NO_LIMIT`."""
    right: Any
    drop_below: Any
    scale: Any
    boost: Any
    """What dropout multiplies the weights that it keeps by."""


class Band(NamedTuple):
    """Query i sees key j if `lowest <= j - i <= highest`. That covers causal attention and windows alike."""

    lowest: Any
    highest: Any


class Geometry(NamedTuple):
    """All that a back end's planner needs."""

    dtype: torch.dtype
    mask: torch.dtype | None
    strides: Shape
    """Four for each of the pass's `Operands`, in elements; 0 where it is broadcast or absent."""
    is_aligned: bool
    """Whether every operand from `query` on starts at a multiple of 16 bytes."""
    mask_is_aligned: bool
    steps: Shape
    """The strides of each side's `Bounds`, in 32-bit words. Only the low word of an offset is read."""
    sizes: Sizes
    is_ragged: bool
    longest_query: int
    longest_key: int
    terms: Terms
    tf32: bool
    values_apart: bool = False
    """Whether the value has `Bounds` of its own, so that its sequences may start elsewhere than the key's."""

    @property
    def is_backward(self) -> bool:
        return len(self.strides) > 4 * FORWARD_OPERANDS


Run = Callable[[Sequence[int]], None]
"""Takes the addresses of the `Operands`, of each side's `Bounds` and of the seed, and a head's number."""

FORWARD_OPERANDS = Operands._fields.index("output") + 1
FIRST_MATRIX = Operands._fields.index("query")


def terms_of(options: Options, scale: float) -> Terms:
    (left, right), chance = options.window, options.dropout_p
    return Terms(
        options.is_causal,
        left if 0 <= left < NO_LIMIT else NO_LIMIT,
        right if 0 <= right < NO_LIMIT else NO_LIMIT,
        math.ceil(chance * 2**DROPOUT_BITS),
        scale,
        1 / (1 - chance) if chance < 1 else 0.0,
    )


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
