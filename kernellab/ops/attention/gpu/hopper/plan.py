"""The tiles of Hopper's kernels, and the order in which their programs take them."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from kernellab.ops.attention.gpu.hopper.guards import WARP_SPECIALISED, is_for_hopper
from kernellab.ops.attention.gpu.plan import Cut, arguments_of, cut_into_tiles, stride_units
from kernellab.ops.attention.gpu.tile_sizes import ATTEND, KEY_GRADIENTS, QUERY_GRADIENTS, Card
from kernellab.ops.attention.operands import NO_LIMIT, Geometry

GROUP_ROWS = 64
"""Of the outer side, for one warp group: what one `wgmma` takes."""
_LAST_WAVES = 3


def _t(name, groups, inner, stages=2, **rest):
    return dict(name=name, groups=groups, inner=inner, stages=stages, **rest)


F, Q, K = ATTEND, QUERY_GRADIENTS, KEY_GRADIENTS
A = dict(across=True, outer_stages=2, prefetch=False, tma_store=True)
_TILES = {
    64: (_t(F, 2, 128, 3, **A), _t(Q, 2, 128, 3), _t(K, 2, 128, 3)),
    96: (_t(F, 2, 128, **A), _t(Q, 2, 128), _t(K, 2, 64, 4)),
    128: (_t(F, 2, 128, **A), _t(Q, 2, 64, 3), _t(K, 2, 64, 3)),
    160: (_t(F, 2, 128), _t(Q, 2, 64), _t(K, 2, 32, 4)),
    256: (_t(F, 2, 64), _t(Q, 2, 32), _t(K, 2, 32, for_value=False), _t(K, 2, 64, for_key=False)),
}


class Grid(NamedTuple):
    """A job is one slot of one plane."""

    together: Any
    """The last planes, which are taken side by side."""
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
    ping_pong: bool = False
    overlap: bool = True
    across: bool = False
    tma_store: bool = False
    prefetch: bool = True
    lead: int = 3
    vector: int = 8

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
    def sides(self) -> tuple[tuple[str, ...], ...]:
        """The operands that are loaded as outer tiles, and as inner ones."""
        if self.by_keys:
            return ("key", "value")[: 1 + self.for_key], ("query", "output_gradient"), ()
        return (
            ("query", "output_gradient")[: 1 + (self.name == QUERY_GRADIENTS)],
            ("key", "value"),
            ("output",) * self.tma_store,
        )

    def widths_of(self, operand: str) -> tuple[int, ...]:
        return self.widths if operand in ("query", "key") else self.value_widths


class Launch(NamedTuple):
    build: Build
    programs: int
    arguments: tuple[float, ...]
    """Those after the addresses."""
    listing: Cut | None
    draws_tickets: bool

    @property
    def detail(self) -> str:
        build = self.build
        detail = (
            f"{WARP_SPECIALISED}: a loader warp and {build.groups} warp groups, in tiles of {build.outer} "
        )
        detail += f"{'keys' if build.by_keys else 'queries'} by {build.inner}, "
        detail += f"{' + '.join(map(str, build.widths))} columns wide"
        detail += ", skipping those outside the window" * build.windowed
        return detail + "; a small launch before it lists them, longest sequence first" * bool(self.listing)


def plan_for_hopper(geometry: Geometry, card: Card) -> list[Launch] | None:
    if not is_for_hopper(geometry, card):
        return None
    sizes, terms = geometry.sizes, geometry.terms
    windowed = min(terms.left, terms.right) < NO_LIMIT
    builds = builds_for(geometry.is_backward, geometry.dtype, sizes.dim, sizes.value_dim, windowed)
    return [launch_of(build, geometry, card) for build in builds]


def pieces_of(dim: int) -> tuple[int, ...]:
    """The fewest columns that hold `dim` as one or two powers of two, of at least 16."""
    first = max(16, 1 << dim.bit_length() - 1)
    second = max(16, 1 << (dim - first - 1).bit_length())
    return (first,) if dim <= first else (2 * first,) if second == first else (first, second)


@functools.cache
def builds_for(
    is_backward: bool, dtype: torch.dtype, dim: int, value_dim: int, windowed: bool
) -> list[Build]:
    widths, value_widths = pieces_of(dim), pieces_of(value_dim)
    columns = min(most for most in _TILES if most >= max(sum(widths), sum(value_widths)))
    return [
        Build(dtype=dtype, widths=widths, value_widths=value_widths, windowed=windowed, **tile)
        for tile in _TILES[columns]
        if (tile["name"] != ATTEND) == is_backward
    ]


def launch_of(build: Build, geometry: Geometry, card: Card) -> Launch:
    *_, heads, group, sequences = geometry.sizes
    outer_heads = heads // group if build.by_keys else heads
    tiles, slots, listing = cut_into_tiles(geometry, build.by_keys, build.outer, 0, NO_LIMIT)
    slots, planes = (slots, outer_heads) if listing else (tiles, sequences * outer_heads)
    is_even = not (geometry.is_ragged or geometry.terms.causal or build.windowed)
    together = 1 if is_even else min(-(-_LAST_WAVES * card.processors // tiles), planes)
    grid = Grid(together, slots, planes, outer_heads, geometry.is_ragged)
    arguments = arguments_of(stride_units(build.vector), geometry, grid, geometry.is_ragged)
    jobs = slots * planes
    return Launch(
        build, min(jobs, card.processors), arguments, listing, jobs > card.processors and not is_even
    )
