"""The tiles of Hopper's kernels, and the order in which their programs take them."""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch

from kernellab.ops.attention.gpu.hopper.guards import WARP_SPECIALISED, is_for_hopper
from kernellab.ops.attention.gpu.plan import Cut, arguments_of, cut_into_tiles, stride_units
from kernellab.ops.attention.gpu.tile_sizes import ATTEND, KEY_GRADIENTS, QUERY_GRADIENTS, Card
from kernellab.ops.attention.operands import NO_LIMIT, Geometry

GROUPS, GROUP_ROWS = 2, 64
"""Each warp group holds as many rows of the outer side as one `wgmma` takes."""
REGISTERS = 240, 24
"""For a thread of a warp group, and for one of the other warps."""
_LAST_WAVES = 2
_PIECES = (32,), (32, 16), (64,), (64, 16), (64, 32), (128,), (64, 64, 32), (128, 64), (128, 128)
"""How a head dim is cut into powers of two. Equal pieces leave through one buffer, which saves room."""


class Tile(NamedTuple):
    inner: int
    stages: int
    outer_stages: int = 1


# The fastest on an H100 that fit, by columns: for the output, for dQ, and for dK and dV. From 192 columns
# on, the registers hold only one of the last two, so each has a launch of its own.
_TILES = {
    64: (Tile(128, 3, 2), Tile(128, 3, 2), Tile(64, 4, 2)),
    96: (Tile(128, 3, 2), Tile(128, 2), Tile(64, 4, 2)),
    128: (Tile(128, 2, 2), Tile(64, 3), Tile(64, 3)),
    160: (Tile(128, 2), Tile(64, 2), Tile(32, 4)),
    256: (Tile(64, 2), Tile(32, 2), Tile(32, 2), Tile(64, 2)),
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
    inner: int
    stages: int
    outer_stages: int
    for_key: bool = True
    """Like `for_value`: whether the keys' kernel finds this gradient."""
    for_value: bool = True
    overlap: bool = True
    """Whether the softmax runs beside a product. Only the course turns this off."""

    outer: ClassVar[int] = GROUPS * GROUP_ROWS
    vector: ClassVar[int] = 8

    @property
    def by_keys(self) -> bool:
        return self.name == KEY_GRADIENTS

    @property
    def value_columns(self) -> int:
        return sum(self.value_widths)

    @property
    def operands(self) -> tuple[tuple[str, ...], ...]:
        """Those that are loaded as outer tiles, those loaded as inner ones, and the results."""
        if self.name == ATTEND:
            return ("query",), ("key", "value"), ("output",)
        if self.name == QUERY_GRADIENTS:
            return ("query", "output_gradient"), ("key", "value"), ("query_gradient",)
        results = ("key_gradient",) * self.for_key + ("value_gradient",) * self.for_value
        return ("key", "value")[: 1 + self.for_key], ("query", "output_gradient"), results

    @property
    def result_widths(self) -> tuple[int, ...]:
        return tuple(width for result in self.operands[-1] for width in self.widths_of(result))

    def widths_of(self, operand: str) -> tuple[int, ...]:
        return self.widths if operand.startswith(("query", "key")) else self.value_widths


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
        detail = f"{WARP_SPECIALISED}: two warps feed {GROUPS} warp groups, in tiles of {build.outer} "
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
    return next(pieces for pieces in _PIECES if sum(pieces) >= dim)


@functools.cache
def builds_for(
    is_backward: bool, dtype: torch.dtype, dim: int, value_dim: int, windowed: bool
) -> list[Build]:
    widths = pieces_of(dim), pieces_of(value_dim)
    forward, queries, keys, *values = _TILES[min(most for most in _TILES if most >= max(map(sum, widths)))]
    kind = dtype, *widths, windowed
    if not is_backward:
        return [Build(ATTEND, *kind, *forward)]
    return [
        Build(QUERY_GRADIENTS, *kind, *queries),
        Build(KEY_GRADIENTS, *kind, *keys, for_value=not values),
        *(Build(KEY_GRADIENTS, *kind, *tile, for_key=False) for tile in values),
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
