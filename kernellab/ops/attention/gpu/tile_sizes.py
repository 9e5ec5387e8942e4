"""How large a tile each Triton kernel takes, by the length of the sequences and by what the card holds."""

import functools
from typing import Any, NamedTuple

import torch

from kernellab.ops.attention.walk import KEY, MASK, QUERY, VALUE, Walk

ATTEND, QUERY_GRADIENTS, KEY_GRADIENTS = "attend", "query_gradients", "key_gradients"
TINY, MEDIUM, LONG, HUGE = range(4)


class Card(NamedTuple):
    capability: int
    shared_bytes: int
    """The most that one program can have."""


H100 = Card(90, 227 << 10)


class Tile(NamedTuple):
    owned: int
    passing: int
    warps: int
    stages: int
    registers: int | None = None
    bulk: bool = False
    """Whether Hopper's copy engine loads the passing tiles. Setting it up pays only in long loops."""


# The fastest half-precision tiles on an H100, by kernel and columns: from `TINY` on, as far as they differ.
_TILES = {
    (ATTEND, 64): (Tile(16, 32, 1, 1), Tile(64, 32, 4, 3, 96), Tile(64, 64, 4, 3)),
    (ATTEND, 128): (
        Tile(32, 32, 2, 1),
        Tile(64, 32, 4, 3),
        Tile(64, 64, 4, 3),
        Tile(128, 128, 8, 3, bulk=True),
    ),
    (ATTEND, 256): (Tile(16, 32, 4, 1), Tile(128, 64, 8, 2)),
    (QUERY_GRADIENTS, 64): (Tile(16, 32, 1, 1), Tile(64, 32, 4, 3), Tile(64, 64, 4, 3)),
    (QUERY_GRADIENTS, 128): (Tile(32, 32, 2, 1), Tile(64, 16, 4, 3), Tile(128, 64, 8, 3)),
    (QUERY_GRADIENTS, 256): (Tile(16, 32, 4, 1), Tile(128, 32, 8, 2)),
    (KEY_GRADIENTS, 64): (Tile(32, 32, 2, 1), Tile(64, 32, 4, 1, 128), Tile(64, 32, 4, 3)),
    (KEY_GRADIENTS, 128): (Tile(32, 32, 4, 1), Tile(64, 16, 4, 3), Tile(64, 32, 4, 3)),
    (KEY_GRADIENTS, 256): (Tile(16, 32, 4, 1), Tile(64, 64, 8, 2)),
}
# By columns, for what takes many registers: float32, and single accesses.
_SMALL_TILES = {64: Tile(64, 32, 4, 1), 128: Tile(32, 32, 4, 1), 256: Tile(16, 16, 4, 1)}
_TINY_FLOAT32 = Tile(32, 32, 2, 1)
_LONG_FLOAT32 = Tile(128, 32, 8, 1)
_SPARE_SHARED_BYTES = 2 << 10


@functools.cache
def card_of(device: torch.device) -> Card:
    """The interpreter runs an H100's plans."""
    if device.type != "cuda":
        return H100
    card: Any = torch.cuda.get_device_properties(device)
    return Card(10 * card.major + card.minor, card.shared_memory_per_block_optin)


def choose_tile(kernel: str, size: int, columns: int, aligned: bool, walk: Walk, card: Card) -> Tile:
    itemsize, mask_itemsize = (
        operand.dtype.itemsize if operand else 0 for operand in (walk.operands[QUERY], walk.operands[MASK])
    )
    if card.capability < 80:
        # Without tensor cores a tile may have under 16 rows, and the widest needs that to fit 64 KiB.
        return Tile(8 if columns * itemsize > 512 else 16, 16, 4, 1)
    if aligned and itemsize == 2:
        as_tuned = card.capability == H100.capability and not mask_itemsize and not walk.drop_below
        can_copy_in_bulk = as_tuned and walk.strides[KEY][2] and walk.strides[VALUE][2]
        tile = _TILES[kernel, columns][: 1 + min(size, HUGE if can_copy_in_bulk else LONG)][-1]
        tile = tile if as_tuned else tile._replace(registers=None)
    elif aligned and (kernel, columns) == (ATTEND, 128) and size >= LONG and not mask_itemsize:
        tile = _LONG_FLOAT32
    else:
        tile = _TINY_FLOAT32 if aligned and (size, columns) == (TINY, 64) else _SMALL_TILES[columns]

    # A float32 factor is kept as two TF32 numbers.
    row = columns * itemsize * (2 if itemsize == 4 else 1)
    while True:
        owned = tile.owned * row * (1 if kernel == ATTEND else 2)
        passing = tile.passing * (2 * row + tile.owned * mask_itemsize)
        smaller = _shrunk(tile)
        if smaller is None or owned + tile.stages * passing + _SPARE_SHARED_BYTES <= card.shared_bytes:
            return tile
        tile = smaller


def _shrunk(tile: Tile) -> Tile | None:
    if tile.stages > 2:
        return tile._replace(stages=2)
    if tile.passing > 16 and 2 * tile.passing >= tile.owned:
        return tile._replace(passing=tile.passing // 2)
    if tile.owned > 16:
        return tile._replace(owned=tile.owned // 2, warps=min(tile.warps, 4))
    return None
