"""Launches Hopper's kernels, and describes their operands to the copy engine."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from kernellab.ops.attention.gpu.hopper import backward, forward
from kernellab.ops.attention.gpu.hopper.guards import MOST_TOKENS
from kernellab.ops.attention.gpu.hopper.plan import GROUP_ROWS, GROUPS, REGISTERS, Build, Grid, Launch
from kernellab.ops.attention.gpu.launch import KINDS, all_of, in_turn
from kernellab.ops.attention.gpu.tile_sizes import ATTEND, KEY_GRADIENTS, QUERY_GRADIENTS
from kernellab.ops.attention.operands import Geometry, Operands, Run
from kernellab.runtime.gpu import tensor_maps
from kernellab.runtime.gpu.scratch import zeroed_words
from kernellab.runtime.gpu.tensor_maps import TensorMap
from kernellab.runtime.gpu.variant import Variant, triton_dtype
from kernellab.runtime.tuples import leaves, map_leaves

_KERNELS = {
    ATTEND: forward.attend_on_hopper,
    QUERY_GRADIENTS: backward.query_gradients_on_hopper,
    KEY_GRADIENTS: backward.key_gradients_on_hopper,
}
_WARPS = 4 * (GROUPS + 1)
"""Registers are handed out to four warps at a time, so the two lone warps count as a group."""


@dataclasses.dataclass(frozen=True)
class _Box:
    operand: str
    rows: int
    columns: int


class Maps(NamedTuple):
    """For each side, for each of its operands, a tensor map for each piece."""

    outer: Any
    inner: Any
    results: Any
    """The pieces of all results, in a row."""


class Call(NamedTuple):
    """The plain kernels' arguments as one, which is handed on to each kind of warp, and two more."""

    maps: Any
    tickets: Any
    """The address of a zeroed counter. If it is 0, jobs are dealt out in turn."""
    addresses: Any
    bounds: Any
    extras: Any
    strides: Any
    steps: Any
    sizes: Any
    grid: Any
    terms: Any


def _boxes(build: Build) -> Maps:
    """As `Maps`, with each piece's `_Box`."""
    outer, inner, results = (
        tuple(tuple(_Box(operand, rows, width) for width in build.widths_of(operand)) for operand in operands)
        for operands, rows in zip(build.operands, (GROUP_ROWS, build.inner, GROUP_ROWS), strict=True)
    )
    return Maps(outer, inner, sum(results, ()))


@functools.cache
def variant_of(build: Build) -> Variant:
    maps = map_leaves(lambda box: tensor_maps.kind_of(build.dtype, box.rows, box.columns), _boxes(build))
    call = Call(maps, "i64", **{**KINDS, "grid": all_of(Grid, "i32")})
    constants = {"BUILD": dataclasses.replace(build, dtype=triton_dtype(build.dtype))}
    # All warps begin with the same number of registers, and then trade them.
    registers = (GROUPS * REGISTERS[0] + REGISTERS[1]) // (GROUPS + 1)
    return Variant(_KERNELS[build.name], {"call": call}, constants, registers=registers)


def map_of(operand: str, geometry: Geometry, rows: int, columns: int) -> TensorMap:
    """As (column, token, head, sequence, wrap).

    One map serves all sequences of a ragged call, and still ends each one's rows where the sequence ends: the
    trick of `triton.tools.ragged_tma`. With N = `MOST_TOKENS`, row r is token N - length + r, which is
    outside the map from r = length on. The fourth dim then goes start + length tokens further, and N steps of
    the fifth go N tokens back, as addresses wrap around at 2**64. Moving the map's own address back instead
    would fault: the engine touches that address even for a box that lies elsewhere.
    """
    sizes, at = geometry.sizes, 4 * Operands._fields.index(operand)
    sequence, head, token = (2 * stride for stride in geometry.strides[at : at + 3])
    side = operand.removesuffix("_gradient")
    tokens = {"key": sizes.keys, "value": sizes.value_rows}.get(side, sizes.queries)
    heads = sizes.heads // sizes.group if side in ("key", "value") else sizes.heads
    dim = sizes.dim if side in ("query", "key") else sizes.value_dim
    span = 2 * dim + (tokens - 1) * token + (heads - 1) * head + (sizes.sequences - 1) * sequence
    if geometry.is_ragged:
        shape, back = (dim, MOST_TOKENS, heads, tokens + 1, MOST_TOKENS + 1), 2**64 // MOST_TOKENS - token
        return TensorMap(shape, (token, head, token, back), span, rows, columns)
    return TensorMap(
        (dim, tokens, heads, sizes.sequences, 1), (token, head, sequence, 0), span, rows, columns
    )


def bind(launches: Sequence[Launch], geometry: Geometry, device: torch.device) -> Run:
    starts = [_bind(launch, geometry, device) for launch in launches]
    return in_turn(starts, [launch.listing for launch in launches], geometry.steps, device)


def _bind(launch: Launch, geometry: Geometry, device: torch.device) -> Callable[..., None]:
    boxes, variant = leaves(_boxes(launch.build)), variant_of(launch.build)
    maps = [map_of(box.operand, geometry, box.rows, box.columns) for box in boxes]
    sources = [Operands._fields.index(box.operand) for box in boxes]
    start = tensor_maps.bind(variant, launch.programs, _WARPS, maps, launch.arguments, device)
    new_counter = zeroed_words(1, device)

    def run(*addresses: int) -> None:
        counter = new_counter() if launch.draws_tickets else None
        start([addresses[at] for at in sources], 0 if counter is None else counter.data_ptr(), *addresses)

    return run
