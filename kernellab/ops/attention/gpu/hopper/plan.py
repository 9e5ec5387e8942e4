"""When Hopper's kernels are chosen, with which tiles, and what their tensor maps and their grid look like."""

import functools
import math
import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from kernellab.ops.attention.gpu.plan import Cut, cut_into_tiles
from kernellab.ops.attention.gpu.tile_sizes import ATTEND, KEY_GRADIENTS, QUERY_GRADIENTS, Card
from kernellab.ops.attention.operands import NO_LIMIT, Geometry, Operands, Strides

GROUP_ROWS = 64
"""Of the outer side, for one warp group: what one `wgmma` takes."""
VECTOR = 8
_STRIDES = 4 * len(Operands._fields)
_SECTION_BYTES = 32 << 20


class Grid(NamedTuple):
    """A job is one slot of one plane."""

    together: Any
    """The planes of a section."""
    slots: Any
    planes: Any
    """Each is one head of one sequence, or of all sequences if there is a listing."""
    heads: Any
    """Of the outer side."""
    is_ragged: Any


@dataclass(frozen=True)
class Build:
    """What a kernel is compiled for. Everything else is a run-time argument."""

    name: str
    dtype: Any
    """Torch's in a plan, and Triton's in a kernel."""
    widths: tuple[int, ...]
    """Of the pieces that the head dim is cut into."""
    value_widths: tuple[int, ...]
    windowed: bool
    groups: int
    inner: int
    stages: int = 2
    outer_stages: int = 1
    for_key: bool = True
    for_value: bool = True
    ping_pong: bool = True
    overlap: bool = True
    late_decay: bool = False
    in_registers: bool = False
    vector: int = VECTOR

    @property
    def by_keys(self) -> bool:
        return self.name == KEY_GRADIENTS

    @property
    def outer(self) -> int:
        return self.groups * GROUP_ROWS

    @property
    def group_registers(self) -> int:
        return 240 if self.groups == 2 else 160

    @property
    def loader_registers(self) -> int:
        return 24 if self.groups == 2 else 32

    @property
    def sides(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The operands that are loaded as outer tiles, and as inner ones."""
        if self.by_keys:
            return ("key", "value")[: 1 + self.for_key], ("query", "output_gradient")
        return ("query", "output_gradient")[: 1 + (self.name == QUERY_GRADIENTS)], ("key", "value")

    def widths_of(self, operand: str) -> tuple[int, ...]:
        return self.widths if operand in ("query", "key") else self.value_widths


class Launch(NamedTuple):
    build: Build
    programs: int
    arguments: tuple[float, ...]
    listing: Cut | None
    geometry: Geometry
    draws_tickets: bool


def pieces_of(dim: int) -> tuple[int, ...]:
    """The fewest columns that hold `dim` as one or two powers of two, of at least 16."""
    first = max(16, 1 << dim.bit_length() - 1)
    second = max(16, 1 << (dim - first - 1).bit_length())
    return (first,) if dim <= first else (2 * first,) if second == first else (first, second)


def launch_of(build: Build, geometry: Geometry, card: Card) -> Launch:
    queries, keys, value_rows, dim, value_dim, heads, group, sequences = geometry.sizes
    outer_heads = heads // group if build.by_keys else heads
    tiles, slots, listing = cut_into_tiles(geometry, build.by_keys, build.outer, 0, NO_LIMIT)
    slots, planes = (slots, outer_heads) if listing else (tiles, sequences * outer_heads)
    inner_rows = queries * group if build.by_keys else max(keys // group, 1)
    if geometry.is_ragged and not listing:
        inner_rows = -(-inner_rows // sequences)
    fitting = _SECTION_BYTES // (2 * (dim + value_dim) * inner_rows)
    together = min(1 << max(fitting.bit_length() - 1, 0), planes)
    units = (1,) * 12 + (VECTOR,) * (_STRIDES - 12)
    arguments = (
        *map(operator.floordiv, geometry.strides, units),
        *(0,) * (_STRIDES - len(geometry.strides)),
        *geometry.steps,
        *(queries, keys, value_rows, dim // VECTOR, value_dim // VECTOR, heads, group),
        sequences * geometry.is_ragged,
        *Grid(together, slots, planes, outer_heads, geometry.is_ragged),
        *geometry.terms,
    )
    jobs = slots * planes
    return Launch(build, min(jobs, 132), arguments, listing, geometry, jobs > 132)
