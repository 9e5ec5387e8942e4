"""The launches of the Triton kernels, and the order in which their programs take tiles.

A program holds one outer tile, of one head of one sequence, and loops over the inner tiles of the other side.
The outer side is the queries in the forward pass and for the query's gradient, and else the keys.
"""

import functools
import itertools
import math
import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from kernellab.ops.attention.gpu.tile_sizes import (
    ATTEND,
    HUGE,
    KEY_GRADIENTS,
    LONG,
    MEDIUM,
    PIECES,
    QUERY_GRADIENTS,
    TINY,
    Card,
    Needs,
    Tile,
    choose_tile,
    columns_for,
    suited_to,
)
from kernellab.ops.attention.operands import FIRST_MATRIX, NO_LIMIT, Geometry, Operands
from kernellab.runtime.layout import ALIGNMENT

SEQUENCES_PER_LISTER = 32
_TINY_LENGTH = 32
_MEDIUM_LENGTH = 256
_HUGE_MEAN_LENGTH = 2048
_LARGEST_OUTER_TILE = 128
_NEARLY_ALL = 0.9
_WORTH_A_LAUNCH = 2048
_MOST_HEADS_TOGETHER = 16
_FARTHEST_NEAR_STRIDE = 2**22
_STRIDES = 4 * len(Operands._fields)


class Extras(NamedTuple):
    seed: Any
    first_head: Any
    """Dropout's number for the launch's first head."""
    listing: Any
    """What `list_tiles` wrote, or 0."""


class Grid(NamedTuple):
    """A program is one slot of one head."""

    together: Any
    """Heads that run side by side."""
    slots: Any
    tiles: Any
    """Slots to a sequence, where there is no listing."""
    shortest: Any
    """With `longest`, the sequences that this launch takes, by the length of their longer side."""
    longest: Any


class Cut(NamedTuple):
    """How `list_tiles` cuts sequences into outer tiles."""

    queries: Any
    keys: Any
    sequences: Any
    by_keys: Any
    rows: Any
    shortest: Any
    slots: Any


@dataclass(frozen=True)
class Build:
    """What a kernel is compiled for. Everything else is a run-time argument."""

    outer: int
    inner: int
    widths: tuple[int, ...]
    """Of the pieces that the head dim is cut into."""
    dtype: Any
    vector: int
    """Rows start at multiples of this many elements, and are contiguous if it is above 1."""
    mask: Any
    """The mask's dtype, or None. Both dtypes are torch's in a plan, and Triton's in a kernel."""
    mask_vector: int
    dropout: bool
    windowed: bool
    precision: str
    widen: bool
    """Whether products are taken in float32, as neither the interpreter nor sm_75 has them for bfloat16."""
    careful: bool
    """Whether to subtract the row maximum before scaling: one operation more, safe for huge scores."""
    once: bool
    """Whether one inner tile holds a whole sequence. Without the loop, half the registers will do."""
    grouped: bool
    """Whether a key's gradient is summed over several heads."""
    tma: bool

    @property
    def edges(self) -> tuple[int, ...]:
        """Piece i holds the columns from `edges[i]` up to `edges[i + 1]`."""
        return tuple(itertools.accumulate(self.widths, initial=0))

    @property
    def columns(self) -> int:
        return sum(self.widths)


@dataclass(frozen=True, eq=False)
class Kernel:
    """There is one object for each, so that it is quick to look up."""

    name: str
    build: Build
    tile: Tile

    @functools.cached_property
    def units(self) -> tuple[int, ...]:
        return stride_units(self.build.vector, self.build.mask_vector)

    @property
    def detail(self) -> str:
        build, side = self.build, "keys" if self.name == KEY_GRADIENTS else "queries"
        detail = f"tiles of {build.outer} {side} by {build.inner}"
        detail += f", {' + '.join(map(str, build.widths))} columns wide"
        detail += ", with 16-byte accesses" if build.vector > 1 else ", element by element"
        detail += " by the copy engine" * build.tma
        return detail + ", skipping those outside the window" * build.windowed


class Launch(NamedTuple):
    kernel: Kernel
    programs: int
    arguments: tuple[float, ...]
    """Those after the addresses."""
    listing: Cut | None
    """Given if `list_tiles` runs first, to tell the programs their tiles."""
    shortest: int
    longest: int

    @property
    def detail(self) -> str:
        detail = self.kernel.detail
        if self.shortest or self.longest != NO_LIMIT:
            detail += f", for lengths {'above' if self.shortest else 'up to'} {_TINY_LENGTH}"
        return detail + "; a small launch before it lists them, longest sequence first" * bool(self.listing)


def stride_units(vector: int, mask_vector: int = 1) -> tuple[int, ...]:
    """The elements to a unit of each stride."""
    return (mask_vector,) * 4 + (1,) * 4 * (FIRST_MATRIX - 1) + (vector,) * (_STRIDES - 4 * FIRST_MATRIX)


def plan_launches(geometry: Geometry, card: Card) -> list[Launch]:
    if geometry.is_backward:
        return _launches(QUERY_GRADIENTS, geometry, card) + _launches(KEY_GRADIENTS, geometry, card)
    return _launches(ATTEND, geometry, card)


def _launches(name: str, geometry: Geometry, card: Card) -> list[Launch]:
    sizes, terms = geometry.sizes, geometry.terms
    longest = geometry.longest_query, geometry.longest_key
    if max(longest) <= _TINY_LENGTH:
        # Tiny tiles let more programs run at once. Until the card is full, that is worth no compilation.
        size = TINY if fills(card, sizes.sequences * sizes.heads) else MEDIUM
        return [_launch(_choose_kernel(name, size, geometry, card), geometry, 0, NO_LIMIT)]
    # A query's loop over the keys is no longer than its window.
    reach = terms.left + (0 if terms.causal else terms.right)
    size = MEDIUM if min(*longest, reach) <= _MEDIUM_LENGTH * (2 if name == ATTEND else 1) else LONG
    mean = min(sizes.queries, sizes.keys) // (sizes.sequences if geometry.is_ragged else 1)
    largest_tiles = sizes.sequences * sizes.heads * mean // _LARGEST_OUTER_TILE
    if min(mean, reach) >= _HUGE_MEAN_LENGTH and fills(card, largest_tiles):
        size = HUGE
    kernel = _choose_kernel(name, size, geometry, card)
    mostly_tiny = (
        geometry.is_ragged
        and max(sizes.queries, sizes.keys) <= 2 * _TINY_LENGTH * sizes.sequences
        and min(longest) > 4 * _TINY_LENGTH
        and sizes.sequences * sizes.heads >= _WORTH_A_LAUNCH
    )
    if mostly_tiny:
        return [
            _launch(kernel, geometry, _TINY_LENGTH + 1, NO_LIMIT),
            _launch(_choose_kernel(name, TINY, geometry, card), geometry, 0, _TINY_LENGTH),
        ]
    return [_launch(kernel, geometry, 0, NO_LIMIT)]


def fills(card: Card, programs: int) -> bool:
    """Whether nearly every multiprocessor gets a program."""
    return programs >= _NEARLY_ALL * card.processors


def cut_into_tiles(
    geometry: Geometry, by_keys: bool, rows: int, shortest: int, longest: int
) -> tuple[int, int, Cut | None]:
    """The longest sequence's tiles, the slots of all sequences, and a listing if that saves many slots."""
    queries, keys, sequences = geometry.sizes.queries, geometry.sizes.keys, geometry.sizes.sequences
    tiles = -(-min(longest, geometry.longest_key if by_keys else geometry.longest_query) // rows) or 1
    if geometry.is_ragged and tiles > 2:
        # A sequence fills all of its tiles but the last.
        filled = (keys if by_keys else queries) // rows + min(sequences, (queries + keys) // (shortest or 1))
        if sequences * tiles > 1.5 * filled:
            return tiles, filled, Cut(queries, keys, sequences, by_keys, rows, shortest, filled)
    return tiles, sequences * tiles, None


def _launch(kernel: Kernel, geometry: Geometry, shortest: int, longest: int) -> Launch:
    by_keys, sizes = kernel.name == KEY_GRADIENTS, geometry.sizes
    outer_heads = sizes.heads // sizes.group if by_keys else sizes.heads
    tiles, slots, listing = cut_into_tiles(geometry, by_keys, kernel.tile.outer, shortest, longest)
    if slots * outer_heads > NO_LIMIT:
        raise NotImplementedError(f"attention: {slots * outer_heads:,} tiles do not fit one grid")
    grid = (heads_together(outer_heads), slots, tiles, shortest, longest)
    arguments = arguments_of(kernel.units, geometry, grid, geometry.is_ragged and not shortest)
    return Launch(kernel, slots * outer_heads, arguments, listing, shortest, longest)


def arguments_of(
    units: tuple[int, ...], geometry: Geometry, grid: tuple[int, ...], margins: bool
) -> tuple[float, ...]:
    """One launch zeroes the `margins`, the tokens outside all sequences. Others are told of no sequences."""
    queries, keys, value_rows, dim, value_dim, heads, group, sequences = geometry.sizes
    vector = units[-1]
    return (
        *map(operator.floordiv, geometry.strides, units),
        *(0,) * (_STRIDES - len(geometry.strides)),
        *geometry.steps,
        *(queries, keys, value_rows, dim // vector, value_dim // vector, heads, group, sequences * margins),
        *grid,
        *geometry.terms,
    )


@functools.lru_cache(256)
def heads_together(heads: int) -> int:
    return max(count for count in range(1, _MOST_HEADS_TOGETHER + 1) if heads % count == 0)


def vector_of(strides: tuple[int, ...], columns: int, dtype: torch.dtype) -> int:
    """How many elements one access may take, of operands that start at aligned addresses."""
    vector, rows = ALIGNMENT // dtype.itemsize, strides[2::4]
    aligned = math.gcd(columns, *strides[0::4], *strides[1::4], *rows) % vector == 0
    return (
        vector if aligned and strides[3::4].count(1) == len(rows) and max(rows) < _FARTHEST_NEAR_STRIDE else 1
    )


def _choose_kernel(name: str, size: int, geometry: Geometry, card: Card) -> Kernel:
    return kernel_for(needs_of(name, size, geometry, geometry.mask_is_aligned), card)


def needs_of(name: str, size: int, geometry: Geometry, mask_is_aligned: bool) -> Needs:
    dtype, mask, strides, is_aligned, _, _, sizes, _, _, _, terms, tf32, _ = geometry
    matrices = strides[4 * FIRST_MATRIX :]
    # The copy engine takes no empty or broadcast rows.
    if size == HUGE and 0 in (sizes.dim, *matrices[2::4]):
        size = LONG
    vector = vector_of(matrices, math.gcd(sizes.dim, sizes.value_dim), dtype) if is_aligned else 1
    return Needs(
        name,
        size,
        columns_for(max(sizes.dim, sizes.value_dim), vector > 1),
        dtype,
        vector,
        mask,
        vector_of(strides[:4], sizes.keys, mask) if mask and mask_is_aligned else 1,
        terms.drop_below > 0,
        terms.left < NO_LIMIT or terms.right < NO_LIMIT,
        name == KEY_GRADIENTS and sizes.group > 1,
        tf32,
    )


@functools.cache
def kernel_for(needs: Needs, card: Card) -> Kernel:
    needs = suited_to(card, needs)
    tile, is_float32 = choose_tile(needs, card), needs.dtype == torch.float32
    # Three TF32 products of the factors' high and low halves are as accurate as one in float32.
    precision = ("tf32" if needs.tf32 else "tf32x3") if is_float32 and card.has_tensor_cores else "ieee"
    build = Build(
        outer=tile.outer,
        inner=tile.inner,
        widths=PIECES[needs.columns],
        dtype=needs.dtype,
        vector=needs.vector,
        mask=needs.mask,
        mask_vector=needs.mask_vector,
        dropout=needs.dropout,
        windowed=needs.windowed,
        precision=precision,
        widen=needs.dtype == torch.bfloat16 and (card.is_interpreter or not card.has_tensor_cores),
        careful=needs.mask is not None or is_float32,
        once=needs.size == TINY and tile.inner >= _TINY_LENGTH and needs.vector > 1,
        grouped=needs.grouped,
        tma=tile.tma,
    )
    return _one_kernel(needs.kernel, build, tile)


_one_kernel = functools.cache(Kernel)
