"""Loading and storing a tile of shape (items, threads, columns). Row `t * items + i` is at `[i, t]`.

Memory is addressed through a flat range, so that Triton gives neighbouring elements to neighbouring threads.
Where columns are many, that already leaves each thread with consecutive rows. Otherwise the tile is
transposed through shared memory: from a striped to a blocked arrangement, in CUB's words.
"""

from typing import Any, NamedTuple

from kernellab.ops.scan.gpu.elements import converted, load_parts, store_parts, widened
from kernellab.ops.scan.gpu.states import as_bits, from_bits
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.division import divide

_PREFETCHED_BYTES = tl.constexpr(64)


class Place(NamedTuple):
    """Where a tile lies in the matrix."""

    first: Any
    """Its first row in the order of the scan."""
    direction: Any
    start: Any
    stop: Any
    """The rows of its batch."""
    left: Any
    columns: Any
    """Of the whole matrix."""


@triton.jit
def fence(value: tl.tensor) -> tl.tensor:
    """The same values, but Triton carries no layout of threads across a new dim and its reduction.

    Left alone, it would scan in the layout of a load or a store, and at times once in each. Between fences it
    takes its default, in which a thread has all its items.
    """
    return from_bits(tl.sum(as_bits(value)[:, :, :, None], 3), value.dtype)


@triton.jit
def _offset(index: tl.tensor, steps: tl.tuple) -> tl.tensor:
    """See `runtime.division.Steps`."""
    offset = index * steps.stride
    for dim in tl.static_range(len(steps.jumps)):
        if len(index.shape) == 0 or steps.jumps[dim].gain != 0:
            offset += divide(index, steps.jumps[dim].magic, steps.jumps[dim].shift) * steps.jumps[dim].gain
    return offset


@triton.jit
def _pointers(
    base: tl.tensor,
    place: tl.tuple,
    axes: tl.tuple,
    WHOLE: tl.constexpr,
    SIDE: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Each element's pointer, and whether it exists. `WHOLE` promises that no vector exists only in part."""
    at = tl.arange(0, TILE.rows * SIDE.columns)
    if SIDE.by_rows:
        down, across = at % TILE.rows, at // TILE.rows
    elif TILE.narrow:
        down, across = at // TILE.columns, at % TILE.columns
    else:
        down = at // TILE.columns % TILE.threads * TILE.items + at // (TILE.columns * TILE.threads)
        across = at % TILE.columns
    first, start, stop = place.first, place.start, place.stop
    if not (SIDE.by_rows and SIDE.lanes > 1):
        row = first + place.direction * down
        pointers = base + _offset(row, axes.rows) * SIDE.parts
        # Both say the same. Each was measured to be the faster one for its kind of tile.
        if TILE.narrow:
            inside = (row >= start) & (row < stop)
        else:
            inside = down < tl.where(place.direction < 0, first + 1 - start, stop - first)
    elif TILE.flipped:
        down ^= SIDE.lanes - 1
        pointers = (
            base + first - down if len(axes.rows.jumps) == 0 else base + _offset(first - down, axes.rows)
        )
        inside = (down <= first - start) & (down > first - stop)
    else:
        pointers = (
            base + first + down if len(axes.rows.jumps) == 0 else base + _offset(first + down, axes.rows)
        )
        inside = down < stop - first
    if TILE.columns > 1:
        pointers += _offset(place.left + across, axes.columns) * SIDE.parts
        inside &= place.left + across < place.columns
    if SIDE.lanes > 1:
        alignment: tl.constexpr = min(16, SIDE.lanes * base.dtype.element_ty.itemsize)
        pointers = tl.max_contiguous(tl.multiple_of(pointers, alignment), SIDE.lanes)
        if WHOLE:
            inside = tl.max_constancy(inside, SIDE.lanes)
    return pointers, inside


@triton.jit
def _is_ragged(place: tl.tuple, SIDE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """Whether the batch ends inside one of this tile's vectors."""
    end = place.first if TILE.flipped else place.first + TILE.rows
    return (place.stop % SIDE.lanes != 0) & (end >= place.stop)


@triton.jit
def _flip_vectors(flat: tl.tensor, SIDE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    if TILE.flipped and SIDE.by_rows and SIDE.lanes > 1:
        flat = tl.reshape(tl.flip(tl.reshape(flat, (flat.shape[0] // SIDE.lanes, SIDE.lanes)), 1), flat.shape)
    return flat


@triton.jit
def _as_tile(flat: tl.tensor, SIDE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    flat = _flip_vectors(flat, SIDE, TILE)
    if SIDE.by_rows:
        tile = tl.permute(tl.reshape(flat, (SIDE.columns, TILE.threads, TILE.items)), (2, 1, 0))
    elif TILE.narrow:
        tile = tl.permute(tl.reshape(flat, (TILE.threads, TILE.items, TILE.columns)), (1, 0, 2))
    else:
        tile = tl.reshape(flat, (TILE.items, TILE.threads, TILE.columns))
    return fence(tile) if TILE.fenced or SIDE.by_rows else tile


@triton.jit
def _as_flat(tile: tl.tensor, SIDE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    if tile.dtype == tl.float64 and SIDE.dtype != tl.float64:
        tile = tile.to(tl.float32)
    if TILE.fenced:
        tile = fence(tile)
    if SIDE.by_rows:
        tile = tl.permute(tile, (2, 1, 0))
    elif TILE.narrow:
        tile = tl.permute(tile, (1, 0, 2))
    return _flip_vectors(tl.reshape(tile, (TILE.rows * TILE.columns,)), SIDE, TILE)


@triton.jit
def _load_flat(
    base: tl.tensor,
    place: tl.tuple,
    axes: tl.tuple,
    WHOLE: tl.constexpr,
    SIDE: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    pointers, inside = _pointers(base, place, axes, WHOLE, SIDE, TILE)
    return load_parts(pointers, inside, SIDE)


@triton.jit
def _load_first_row(
    base: tl.tensor, place: tl.tuple, axes: tl.tuple, SIDE: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    column = place.left
    if TILE.columns > 1:
        column += tl.arange(0, TILE.columns)[None, None, :]
    offsets = _offset(place.start, axes.rows) + _offset(column, axes.columns)
    return load_parts(base + offsets * SIDE.parts, column < place.columns, SIDE)


@triton.jit
def prefetch_rows(
    address: tl.tensor,
    first: tl.tensor,
    rows: tl.tensor,
    axes: tl.tuple,
    SIDE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Has a tile of one column brought into the L2 cache. That takes no register, and nobody waits for it."""
    if SIDE.by_rows and SIDE.lanes > 1:
        APART: tl.constexpr = _PREFETCHED_BYTES // SIDE.dtype.itemsize
        row = tl.minimum(tl.maximum(first + tl.arange(0, TILE.rows // APART) * APART, 0), rows - 1)
        pointers = address.to(tl.pointer_type(SIDE.dtype)) + _offset(row, axes.rows)
        tl.inline_asm_elementwise(
            "prefetch.global.L2 [$1];", "=r,l", [pointers.to(tl.int64)], tl.int32, False, 1
        )


@triton.jit
def load_tile(
    address: tl.tensor, place: tl.tuple, axes: tl.tuple, SIDE: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """For `parts_of`, which waits for it. Of a tensor that is broadcast, one row or one column is loaded."""
    base = address.to(tl.pointer_type(SIDE.dtype))
    if SIDE.same_rows:
        stored = _load_first_row(base, place, axes, SIDE, TILE)
    # Each branch finds its own masks, or those of single elements would occupy registers in both.
    elif SIDE.by_rows and SIDE.lanes > 1 and _is_ragged(place, SIDE, TILE):
        stored = _load_flat(base, place, axes, False, SIDE, TILE)
    else:
        stored = _load_flat(base, place, axes, True, SIDE, TILE)
    return stored


@triton.jit
def parts_of(stored: tl.tuple, SIDE: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """The parts that the rule wants, as tiles."""
    flat, tiles = widened(stored, SIDE), ()
    for part in tl.static_range(len(flat)):
        tiles += (flat[part] if SIDE.same_rows else _as_tile(flat[part], SIDE, TILE),)
    parts = converted(tiles, SIDE)
    whole = ()
    for part in tl.static_range(len(parts)):
        whole += (tl.broadcast_to(parts[part], (TILE.items, TILE.threads, TILE.columns)),)
    return whole


@triton.jit
def store_tile(
    base: tl.tensor, parts: tl.tuple, place: tl.tuple, axes: tl.tuple, SIDE: tl.constexpr, TILE: tl.constexpr
) -> None:
    flat = ()
    for part in tl.static_range(len(parts)):
        flat += (_as_flat(parts[part], SIDE, TILE).to(base.dtype.element_ty),)
    if SIDE.by_rows and SIDE.lanes > 1 and _is_ragged(place, SIDE, TILE):
        pointers, inside = _pointers(base, place, axes, False, SIDE, TILE)
        store_parts(pointers, flat, inside)
    else:
        pointers, inside = _pointers(base, place, axes, True, SIDE, TILE)
        store_parts(pointers, flat, inside)
