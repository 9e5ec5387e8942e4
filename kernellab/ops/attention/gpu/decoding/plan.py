"""Which calls `decode` takes, with which tiles, and into how many parts it cuts their keys."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import torch

from kernellab.ops.attention.gpu.plan import Kernel, arguments_of, heads_together, kernel_for, needs_of
from kernellab.ops.attention.gpu.tile_sizes import ATTEND, LONG, Card, Needs, Tile, fitted, padded
from kernellab.ops.attention.operands import NO_LIMIT, Geometry

SPARE_WORDS = 4
"""After a part's output come its maximum and its sum, and padding to 16 bytes."""

_FEW_QUERIES = 32
_KEYS_PER_QUERY = 8
_FEWEST_KEYS = 33
_LONGEST_UNCUT = 512
_SHORTEST_PART = 128
_FULL_ENOUGH = 0.75
_WAVES = 2
_MOST_PARTIALS = 1 << 16
_FEWEST_ROWS = 16
_HOPPER = 90


class Tuning(NamedTuple):
    tile: Tile
    filling: int
    """The programs on each multiprocessor that keep the memory busy."""
    resident: int
    """Those that fit there."""


# The fastest half-precision tiles on an H100, by padded columns: for up to 16 rows, and for more.
_TUNINGS = {
    64: (Tuning(Tile(16, 64, 2, 3), 2, 6), Tuning(Tile(64, 64, 4, 3), 2, 3)),
    128: (Tuning(Tile(16, 32, 2, 3), 2, 6), Tuning(Tile(64, 64, 4, 3), 2, 2)),
    256: (Tuning(Tile(16, 32, 4, 3), 1, 3), Tuning(Tile(64, 32, 4, 3), 1, 1)),
}
# A mask is not loaded ahead, so there each turn waits, and longer turns are better.
_MASKED = {64: Tuning(Tile(16, 128, 4, 3), 2, 3), 128: Tuning(Tile(16, 64, 4, 3), 2, 3)}
# By columns, for float32 and for single accesses.
_SMALL_TILES = {64: Tile(16, 64, 4, 2), 128: Tile(16, 32, 4, 2), 256: Tile(16, 16, 4, 2)}


class Decoder(NamedTuple):
    kernel: Kernel
    filling: int
    """Like `resident`: as in `Tuning`, but for the whole card."""
    resident: int
    starts_early: bool


class Split(NamedTuple):
    rows: Any
    """The most queries of a sequence, times the heads of a group."""
    parts: Any
    """The most that a sequence's keys are cut into."""
    turns: Any
    """The tiles of keys that are worth a part."""


class Decoding(NamedTuple):
    decoder: Decoder
    programs: int
    arguments: tuple[float, ...]
    """Those after the addresses."""
    group: int
    parts: int
    merged_rows: int
    """The programs of `merge`: none if there is only one part."""

    @property
    def partial_words(self) -> int:
        return self.merged_rows * self.parts * (self.decoder.kernel.build.columns + SPARE_WORDS)

    @property
    def details(self) -> list[tuple[int, str]]:
        """Each launch's programs, and what they do."""
        detail = f"decoding, in {self.decoder.kernel.detail}"
        detail += f"; {self.group} heads share each read of their keys" * (self.group > 1)
        if self.parts == 1:
            return [(self.programs, detail)]
        return [
            (self.programs, f"{detail}; the keys are cut into {self.parts} parts"),
            (self.merged_rows, "the parts are merged in a fixed order"),
        ]


def plan_decoding(geometry: Geometry, card: Card) -> Decoding | None:
    """None for a call that `attend` serves better. `is_causal` lets few queries see only as few keys."""
    sizes, terms, queries = geometry.sizes, geometry.terms, geometry.longest_query
    seen = min(geometry.longest_key, terms.left + queries)
    if not (seen >= _FEWEST_KEYS and 0 < queries * _KEYS_PER_QUERY <= seen):
        return None
    if terms.causal or terms.drop_below or geometry.is_backward:
        return None
    # With more queries `attend` has full tiles, and is the better unless they leave half of the card idle.
    heads = sizes.sequences * sizes.heads
    if queries > _FEW_QUERIES and (
        2 * heads * -(-queries // 64) > card.processors or seen <= 2 * _LONGEST_UNCUT
    ):
        return None
    if heads * queries > NO_LIMIT:
        return None

    rows, key_heads = queries * sizes.group, sizes.heads // sizes.group
    # The alignment of a mask's rows changes with each token of a growing cache, so we do not count on it.
    decoder = decoder_for(needs_of(ATTEND, LONG, geometry, mask_is_aligned=False), rows > _FEWEST_ROWS, card)
    kernel = decoder.kernel
    tiles = -(-rows // kernel.tile.outer)
    uncut = sizes.sequences * key_heads * tiles
    parts = turns = 1
    if seen > _LONGEST_UNCUT:
        mean = min(seen, -(-sizes.keys // sizes.sequences)) if geometry.is_ragged else seen
        length = _part_length(uncut, mean, mean < seen, sizes.dim + sizes.value_dim, decoder)
        turns = -(-length // kernel.tile.inner)
        parts = max(1, min(-(-seen // (turns * kernel.tile.inner)), _MOST_PARTIALS // (heads * queries)))
    slots = tiles * parts
    grid = (heads_together(key_heads), sizes.sequences * slots, slots, 0, NO_LIMIT)
    arguments = (*arguments_of(kernel.units, geometry, grid, geometry.is_ragged), rows, parts, turns)
    return Decoding(decoder, uncut * parts, arguments, sizes.group, parts, heads * queries * (parts > 1))


def _part_length(uncut: int, keys: int, is_uneven: bool, width: int, decoder: Decoder) -> int:
    """Equal parts that all run at once end together. Others must be short, for the last to end soon."""
    parts = _WAVES * decoder.resident / uncut
    if uncut <= decoder.resident and not is_uneven:
        # Heads narrower than those it was tuned for keep fewer bytes on their way.
        filling = decoder.filling * 2 * padded(decoder.kernel.build.columns) // max(width, 1)
        parts = max(filling // uncut, math.ceil(_FULL_ENOUGH * filling / uncut))
        parts = min(parts, decoder.resident // uncut)
    return max(_SHORTEST_PART, math.ceil(keys / parts))


@functools.cache
def decoder_for(needs: Needs, is_tall: bool, card: Card) -> Decoder:
    """With the `Build` of `attend`, but for its tile. Memory sets the pace here, so being careful is free."""
    width = padded(needs.columns)
    # Rows under 64 columns arrive more slowly in two pieces than padded.
    plain = kernel_for(needs._replace(columns=max(needs.columns, 64)), card)
    tile, filling, resident = _TUNINGS[width][is_tall]
    if needs.mask and not is_tall and width in _MASKED:
        tile, filling, resident = _MASKED[width]
    if needs.vector == 1 or needs.dtype == torch.float32:
        tile, filling, resident = plain.tile if is_tall else _SMALL_TILES[width], 2, 2
    tile = (
        fitted(tile, needs._replace(columns=plain.build.columns), card)
        if card.has_tensor_cores
        else plain.tile
    )
    build = dataclasses.replace(plain.build, outer=tile.outer, inner=tile.inner, careful=True)
    early = card.capability >= _HOPPER and not card.is_interpreter
    return Decoder(
        Kernel("decode", build, tile), filling * card.processors, resident * card.processors, early
    )
