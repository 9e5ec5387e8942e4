"""Loading and storing a tile of shape (run, groups, columns). Row `group * run + r` is at `[r, group]`.

Memory is addressed through a flat range, so that Triton gives neighbouring elements to neighbouring threads.
Where columns are many, that already leaves each thread with a run. Otherwise the tile changes hands through
shared memory. A `place` is (first row, direction, start and stop of the stretch, first column, columns).
"""

from kernellab.ops.scan.gpu.states import fence
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.division import divide


@triton.jit
def _offset(index: tl.tensor, steps: tl.tuple) -> tl.tensor:
    """See `runtime.division.steps_of`."""
    offset = index * steps[0]
    for dim in tl.static_range(len(steps) // 3):
        offset += divide(index, steps[3 * dim + 1], steps[3 * dim + 2]) * steps[3 * dim + 3]
    return offset


@triton.jit
def _reach(
    base: tl.tensor,
    place: tl.tuple,
    steps: tl.tuple,
    WHOLE: tl.constexpr,
    SIDE: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Each element's pointer, and whether it exists. `WHOLE` promises that no vector exists only in part."""
    first, direction, start, stop, left, columns = place
    at = tl.arange(0, TILE.rows * TILE.columns)
    if SIDE.by_rows:
        down, across = at % TILE.rows, at // TILE.rows
    elif TILE.narrow:
        down, across = at // TILE.columns, at % TILE.columns
    else:
        down = at // TILE.columns % TILE.groups * TILE.run + at // (TILE.columns * TILE.groups)
        across = at % TILE.columns
    if not (SIDE.by_rows and SIDE.lanes > 1):
        row = first + direction * down
        pointers, inside = base + _offset(row, steps[0]) * SIDE.parts, (row >= start) & (row < stop)
    elif TILE.flipped:
        down ^= SIDE.lanes - 1
        pointers, inside = base + first - down, (down <= first - start) & (down > first - stop)
    else:
        pointers, inside = base + first + down, down < stop - first
    if TILE.columns > 1:
        pointers += _offset(left + across, steps[1]) * SIDE.parts
        inside &= left + across < columns
    if SIDE.lanes > 1:
        alignment: tl.constexpr = min(16, SIDE.lanes * base.dtype.element_ty.itemsize)
        pointers = tl.max_contiguous(tl.multiple_of(pointers, alignment), SIDE.lanes)
        if WHOLE:
            inside = tl.max_constancy(inside, SIDE.lanes)
    return pointers, inside


@triton.jit
def _is_ragged(place: tl.tuple, SIDE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """Whether the stretch ends inside one of this tile's vectors."""
    first, stop = place[0], place[3]
    return (stop % SIDE.lanes != 0) & ((first if TILE.flipped else first + TILE.rows) >= stop)


@triton.jit
def _flip_vectors(flat: tl.tensor, SIDE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    if TILE.flipped and SIDE.by_rows and SIDE.lanes > 1:
        flat = tl.reshape(tl.flip(tl.reshape(flat, (flat.shape[0] // SIDE.lanes, SIDE.lanes)), 1), flat.shape)
    return flat


@triton.jit
def _as_tile(flat: tl.tensor, SIDE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    flat = _flip_vectors(flat, SIDE, TILE)
    if SIDE.by_rows:
        tile = tl.permute(tl.reshape(flat, (TILE.columns, TILE.groups, TILE.run)), (2, 1, 0))
    elif TILE.narrow:
        tile = tl.permute(tl.reshape(flat, (TILE.groups, TILE.run, TILE.columns)), (1, 0, 2))
    else:
        tile = tl.reshape(flat, (TILE.run, TILE.groups, TILE.columns))
    return fence(tile) if TILE.fenced else tile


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
def widened(stored: tl.tensor, PART: tl.constexpr, SIDE: tl.constexpr) -> tl.tensor:
    """The value of a real or an imaginary part, in the 32 bits or more in which it changes hands."""
    if stored.dtype.itemsize < 4:
        stored = stored.to(tl.float32 if stored.dtype.is_floating() else tl.int32)
    if SIDE.negated != (SIDE.conjugated * PART):
        stored = -stored
    if SIDE.is_bool:
        stored = tl.where(stored != 0, 1, 0)
    return stored


@triton.jit
def converted(number: tl.tensor, TARGET: tl.constexpr, RULE: tl.constexpr) -> tl.tensor:
    """To the result's dtype first, as torch does, and then to the accumulator's."""
    if TARGET.dtype.is_floating() and TARGET.dtype.itemsize < 8:
        number = number.to(tl.float32).to(TARGET.dtype)
    elif number.dtype.is_floating() and not TARGET.dtype.is_floating():
        number = number.to(tl.int64)
    return number.to(RULE.dtypes[0])


@triton.jit
def _load_part(
    base: tl.tensor,
    place: tl.tuple,
    steps: tl.tuple,
    WHOLE: tl.constexpr,
    SIDE: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    pointers, inside = _reach(base, place, steps, WHOLE, SIDE, TILE)
    return tl.load(pointers, mask=inside)


@triton.jit
def load(
    address: tl.tensor,
    place: tl.tuple,
    steps: tl.tuple,
    SIDE: tl.constexpr,
    TARGET: tl.constexpr,
    TILE: tl.constexpr,
    RULE: tl.constexpr,
) -> tl.tuple:
    """The real parts that the rule wants, in the accumulator's dtype."""
    base = address.to(tl.pointer_type(SIDE.dtype))
    # Each branch finds its own masks, or those of single elements would occupy registers in both.
    if SIDE.by_rows and SIDE.lanes > 1 and _is_ragged(place, SIDE, TILE):
        stored = _load_part(base, place, steps, False, SIDE, TILE)
    else:
        stored = _load_part(base, place, steps, True, SIDE, TILE)
    parts = (converted(_as_tile(widened(stored, 0, SIDE), SIDE, TILE), TARGET, RULE),)
    if TARGET.parts == 2 and SIDE.parts == 1:
        parts += (tl.zeros_like(parts[0]),)
    elif TARGET.parts == 2:
        imaginary = widened(_load_part(base + 1, place, steps, True, SIDE, TILE), 1, SIDE)
        parts += (converted(_as_tile(imaginary, SIDE, TILE), TARGET, RULE),)
    return parts


@triton.jit
def store(
    base: tl.tensor, parts: tl.tuple, place: tl.tuple, steps: tl.tuple, SIDE: tl.constexpr, TILE: tl.constexpr
) -> None:
    flat = _as_flat(parts[0], SIDE, TILE).to(base.dtype.element_ty)
    if len(parts) == 2:
        pointers, inside = _reach(base, place, steps, True, SIDE, TILE)
        pairs = tl.join(flat, _as_flat(parts[1], SIDE, TILE))
        tl.store(pointers[:, None] + tl.arange(0, 2)[None, :], pairs, mask=inside[:, None])
    elif SIDE.by_rows and SIDE.lanes > 1 and _is_ragged(place, SIDE, TILE):
        pointers, inside = _reach(base, place, steps, False, SIDE, TILE)
        tl.store(pointers, flat, mask=inside)
    else:
        pointers, inside = _reach(base, place, steps, True, SIDE, TILE)
        tl.store(pointers, flat, mask=inside)
