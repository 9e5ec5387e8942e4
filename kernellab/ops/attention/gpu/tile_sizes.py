"""How large a tile each Triton kernel takes, by the length of the sequences and by what the card holds."""

import functools
from typing import Any, NamedTuple

import torch

ATTEND, QUERY_GRADIENTS, KEY_GRADIENTS = "attend", "query_gradients", "key_gradients"
TINY, MEDIUM, LONG, HUGE = range(4)
PIECES = {48: (32, 16), 64: (64,), 80: (64, 16), 96: (64, 32), 128: (128,), 160: (128, 32), 256: (256,)}
"""The columns that a tile can have, and the powers of two that they are cut into."""


class Card(NamedTuple):
    capability: int
    shared_bytes: int
    """The most that one program can have."""
    is_interpreter: bool = False
    processors: int = 132

    @property
    def has_tensor_cores(self) -> bool:
        """That `tl.dot` uses. A T4's are of an older kind."""
        return self.capability >= 80

    @property
    def is_hopper(self) -> bool:
        return self.capability == 90


H100 = Card(90, 227 << 10)


class Needs(NamedTuple):
    """All about a call that decides which kernel is compiled."""

    kernel: str
    size: int
    columns: int
    dtype: torch.dtype
    vector: int
    mask: torch.dtype | None
    mask_vector: int
    dropout: bool
    windowed: bool
    grouped: bool
    tf32: bool


class Tile(NamedTuple):
    outer: int
    inner: int
    warps: int
    stages: int
    registers: int | None = None
    tma: bool = False
    """Whether Hopper's copy engine loads the inner tiles, in one piece. That pays only in long loops."""


# The fastest tiles on an H100, by kernel and columns: from `TINY` on, as far as they differ.
_HALF_TILES = {
    ATTEND: {
        48: (Tile(16, 32, 1, 1), Tile(64, 32, 4, 3, 96)),
        64: (Tile(16, 32, 1, 1), Tile(64, 32, 4, 3, 96), Tile(64, 64, 4, 3)),
        80: (Tile(16, 32, 1, 1), Tile(64, 32, 4, 3, 128), Tile(64, 32, 4, 3, 128), Tile(64, 64, 4, 3)),
        96: (Tile(16, 32, 1, 1), Tile(64, 32, 4, 3, 128)),
        128: (Tile(32, 32, 2, 1), Tile(64, 32, 4, 3), Tile(64, 64, 4, 3), Tile(128, 128, 8, 3, tma=True)),
        160: (Tile(16, 32, 2, 1), Tile(64, 32, 4, 3), Tile(64, 32, 4, 3), Tile(128, 64, 8, 3)),
        256: (Tile(16, 32, 4, 1), Tile(128, 32, 8, 3), Tile(128, 32, 8, 3), Tile(128, 64, 8, 2)),
    },
    QUERY_GRADIENTS: {
        48: (Tile(16, 32, 1, 1), Tile(64, 32, 4, 3)),
        64: (Tile(16, 32, 1, 1), Tile(64, 32, 4, 3), Tile(64, 64, 4, 3)),
        80: (Tile(16, 32, 1, 1), Tile(64, 32, 4, 3)),
        96: (Tile(16, 32, 1, 1), Tile(64, 32, 4, 3)),
        128: (Tile(32, 32, 2, 1), Tile(64, 16, 4, 3), Tile(128, 64, 8, 3)),
        160: (Tile(16, 32, 2, 1), Tile(64, 32, 4, 3)),
        256: (Tile(16, 32, 4, 1), Tile(128, 32, 8, 3)),
    },
    KEY_GRADIENTS: {
        48: (Tile(16, 32, 1, 1), Tile(64, 32, 4, 1, 128), Tile(64, 32, 4, 3, 128)),
        64: (Tile(32, 32, 2, 1), Tile(64, 32, 4, 1, 128), Tile(64, 32, 4, 3)),
        80: (Tile(16, 32, 1, 1), Tile(64, 16, 4, 3), Tile(64, 32, 4, 3, 168)),
        96: (Tile(16, 32, 2, 1), Tile(64, 32, 4, 3)),
        128: (Tile(32, 32, 4, 1), Tile(64, 16, 4, 3), Tile(64, 32, 4, 3)),
        160: (Tile(16, 32, 2, 1), Tile(64, 16, 4, 3), Tile(64, 32, 4, 3)),
        256: (Tile(16, 32, 4, 1), Tile(32, 32, 4, 2), Tile(64, 64, 8, 2)),
    },
}
_WIDEST_ON_BLACKWELL = {QUERY_GRADIENTS: Tile(64, 32, 4, 2), KEY_GRADIENTS: Tile(64, 32, 8, 2)}
_USUAL_FLOAT32 = {
    **dict.fromkeys((48, 64, 80, 96), (Tile(32, 32, 2, 1), Tile(64, 32, 4, 1))),
    128: (Tile(32, 32, 4, 1),),
    160: (Tile(16, 32, 4, 1), Tile(64, 32, 4, 1)),
    256: (Tile(16, 16, 4, 1),),
}
_FLOAT32_TILES = {
    ATTEND: _USUAL_FLOAT32,
    QUERY_GRADIENTS: {**_USUAL_FLOAT32, 128: (Tile(32, 32, 4, 1), Tile(64, 32, 4, 1))},
    KEY_GRADIENTS: {**_USUAL_FLOAT32, 160: (Tile(16, 32, 4, 1), Tile(16, 16, 4, 1))},
}
_LONG_FLOAT32 = Tile(128, 32, 8, 1)
# Single accesses take many registers, and are too rare for a kernel of each width.
_UNALIGNED_TILES = {64: Tile(64, 32, 4, 1), 128: Tile(32, 32, 4, 1), 256: Tile(16, 16, 4, 1)}
_SPARE_SHARED_BYTES = 2 << 10


@functools.cache
def card_of(device: torch.device) -> Card:
    """The interpreter runs an H100's plans."""
    if device.type != "cuda":
        return H100._replace(is_interpreter=True)
    card: Any = torch.cuda.get_device_properties(device)
    capability = 10 * card.major + card.minor
    return Card(capability, card.shared_memory_per_block_optin, processors=card.multi_processor_count)


def caveat(device: torch.device) -> str | None:
    """Why attention is slow on this device, if it is."""
    card = card_of(device)
    if card.has_tensor_cores:
        return None
    return (
        f"no tensor cores are used: Triton does not use those of sm_{card.capability}, such as a T4's, "
        "so torch's own attention is likely to be faster in float16"
    )


@functools.lru_cache(512)
def columns_for(dim: int, is_aligned: bool) -> int:
    """Of the narrowest tile that holds a head."""
    return min(columns for columns in (PIECES if is_aligned else _UNALIGNED_TILES) if columns >= dim)


def padded(columns: int) -> int:
    """To a power of two."""
    return 1 << (columns - 1).bit_length()


def suited_to(card: Card, needs: Needs) -> Needs:
    """Other cards than Hopper pad wide heads and float32: there pieces spill far more registers."""
    if card.is_hopper or (needs.dtype.itemsize == 2 and needs.columns < 128):
        return needs
    return needs._replace(columns=padded(needs.columns))


def choose_tile(needs: Needs, card: Card) -> Tile:
    kernel, size, columns, itemsize = needs.kernel, needs.size, needs.columns, needs.dtype.itemsize
    if not card.has_tensor_cores:
        # Without them a tile may have under 16 rows, and the widest needs that to fit 64 KiB.
        return Tile(8 if columns * itemsize > 512 else 16, 16, 4, 1)
    # Blackwell keeps the sums of products in 512 columns of tensor memory, and more factors in shared memory.
    has_tensor_memory = 100 <= card.capability < 120
    if needs.vector == 1:
        tile = _UNALIGNED_TILES[columns]
    elif itemsize == 2:
        as_tuned = card.is_hopper and not needs.mask and not needs.dropout
        tile = [one for one in _HALF_TILES[kernel][columns][: 1 + size] if as_tuned or not one.tma][-1]
        # Under a cap, a loop over heads around a pipelined one spills.
        if not as_tuned or needs.windowed or (needs.grouped and tile.stages > 1):
            tile = tile._replace(registers=None)
        if has_tensor_memory and columns == 256 and kernel != ATTEND and size > TINY:
            tile = _WIDEST_ON_BLACKWELL[kernel]
    elif (kernel, columns) == (ATTEND, 128) and size >= LONG and not (needs.mask or has_tensor_memory):
        tile = _LONG_FLOAT32
    else:
        tile = (_FLOAT32_TILES[kernel] if card.is_hopper else _USUAL_FLOAT32)[columns][: 1 + size][-1]
    return fitted(tile, needs, card)


def fitted(tile: Tile, needs: Needs, card: Card) -> Tile:
    """Shrunk until it fits the card's shared memory."""
    itemsize, mask_itemsize = needs.dtype.itemsize, needs.mask.itemsize if needs.mask else 0
    # A float32 factor is kept as two TF32 numbers.
    row = needs.columns * itemsize * (2 if itemsize == 4 else 1)
    while True:
        outer = tile.outer * row * (1 if needs.kernel == ATTEND else 2)
        inner = tile.inner * (2 * row + tile.outer * mask_itemsize)
        smaller = _shrunk(tile)
        if smaller is None or outer + tile.stages * inner + _SPARE_SHARED_BYTES <= card.shared_bytes:
            return tile
        tile = smaller


def _shrunk(tile: Tile) -> Tile | None:
    if tile.stages > 2:
        return tile._replace(stages=2)
    if tile.inner > 16 and 2 * tile.inner >= tile.outer:
        return tile._replace(inner=tile.inner // 2)
    if tile.outer > 16:
        return tile._replace(outer=tile.outer // 2, warps=min(tile.warps, 4))
    return None
