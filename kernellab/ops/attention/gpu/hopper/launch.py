"""Launches Hopper's kernels, and describes their operands to the copy engine."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from kernellab.ops.attention.gpu.hopper import backward, forward
from kernellab.ops.attention.gpu.hopper.guards import MOST_TOKENS
from kernellab.ops.attention.gpu.hopper.plan import GROUP_ROWS, Build, Grid, Launch
from kernellab.ops.attention.gpu.launch import KINDS, all_of, in_turn
from kernellab.ops.attention.gpu.tile_sizes import ATTEND, KEY_GRADIENTS, QUERY_GRADIENTS
from kernellab.ops.attention.operands import Geometry, Operands, Run, Strides
from kernellab.runtime.gpu import tensor_maps
from kernellab.runtime.gpu.scratch import zeroed_words
from kernellab.runtime.gpu.tensor_maps import TensorMap
from kernellab.runtime.gpu.variant import Variant, triton_dtype

_KERNELS = {
    ATTEND: forward.attend_on_hopper,
    QUERY_GRADIENTS: backward.query_gradients_on_hopper,
    KEY_GRADIENTS: backward.key_gradients_on_hopper,
}
_REGISTERS = 64 << 10


class Maps(NamedTuple):
    """For each side, for each of its operands, a tensor map for each piece."""

    outer: Any
    inner: Any
    results: Any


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


def _warps(build: Build) -> int:
    """Registers are handed out to four warps at a time, so the loader counts as a group."""
    return 4 * (build.groups + 1)


@functools.cache
def variant_of(build: Build) -> Variant:
    maps = Maps._make(
        tuple(
            tuple(tensor_maps.kind_of(build.dtype, rows, width) for width in build.widths_of(operand))
            for operand in operands
        )
        for operands, rows in zip(build.sides, (GROUP_ROWS, build.inner, GROUP_ROWS), strict=True)
    )
    call = Call(maps, "i64", **{**KINDS, "grid": all_of(Grid, "i32")})
    constants = {"BUILD": dataclasses.replace(build, dtype=triton_dtype(build.dtype))}
    registers = _REGISTERS // (32 * _warps(build)) // 8 * 8
    return Variant(_KERNELS[build.name], {"call": call}, constants, registers=registers)


def map_of(operand: str, geometry: Geometry, rows: int, columns: int) -> TensorMap:
    """As (column, token, head, sequence, wrap).

    One map serves all sequences of a ragged call, and still ends each one's rows where the sequence ends: the
    trick of `triton.tools.ragged_tma`. With N = `MOST_TOKENS`, row r is token N - length + r, which is outside
    the map from r = length on. The fourth dim then goes start + length tokens further, and N steps of the
    fifth go N tokens back, as addresses wrap around at 2**64.
    """
    sizes, at = geometry.sizes, 4 * Operands._fields.index(operand)
    strides = Strides._make(2 * stride for stride in geometry.strides[at : at + 4])
    tokens = {"key": sizes.keys, "value": sizes.value_rows}.get(operand, sizes.queries)
    heads = sizes.heads // sizes.group if operand in ("key", "value") else sizes.heads
    dim = sizes.dim if operand in ("query", "key") else sizes.value_dim
    dense = (dim, tokens, heads, sizes.sequences, 1), (strides.token, strides.head, strides.sequence, 0)
    back = 2**64 // MOST_TOKENS - strides.token
    ragged = (
        (dim, MOST_TOKENS, heads, tokens + 1, MOST_TOKENS + 1),
        (strides.token, strides.head, strides.token, back),
    )
    span = (
        2 * dim
        + (tokens - 1) * strides.token
        + (heads - 1) * strides.head
        + (sizes.sequences - 1) * strides.sequence
    )
    return TensorMap(*(ragged if geometry.is_ragged else dense), span, rows, columns)


def bind(launches: Sequence[Launch], geometry: Geometry, device: torch.device) -> Run:
    starts = [_bind(launch, geometry, device) for launch in launches]
    return in_turn(starts, [launch.listing for launch in launches], geometry.steps, device)


def _bind(launch: Launch, geometry: Geometry, device: torch.device) -> Callable[..., None]:
    build, maps, sources = launch.build, [], []
    for operands, rows in zip(build.sides, (GROUP_ROWS, build.inner, GROUP_ROWS), strict=True):
        for operand in operands:
            for width in build.widths_of(operand):
                maps.append(map_of(operand, geometry, rows, width))
                sources.append(Operands._fields.index(operand))
    start = tensor_maps.bind(
        variant_of(build), launch.programs, _warps(build), maps, launch.arguments, device
    )
    new_counter = zeroed_words(1, device)

    def run(*addresses: int) -> None:
        counter = new_counter() if launch.draws_tickets else None
        start([addresses[at] for at in sources], 0 if counter is None else counter.data_ptr(), *addresses)

    return run
