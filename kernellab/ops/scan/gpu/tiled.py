"""The Triton kernel for large calls, which scans tiles. `plan.py` explains batches, chunks and tiles."""

from kernellab.ops.scan.gpu import plan
from kernellab.ops.scan.gpu.elements import position_of
from kernellab.ops.scan.gpu.look_back import look_back
from kernellab.ops.scan.gpu.states import identity, last, scan
from kernellab.ops.scan.gpu.tiles import Place, load_tile, store_tile
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.division import divide

_TICKET_WORDS = tl.constexpr(plan.TICKET_WORDS)


@triton.jit
def _steps(place: tl.tuple, line: tl.tuple, grid: tl.tuple, TILE: tl.constexpr) -> tl.tensor:
    """For each element of a tile, how many the scan has passed in its line."""
    down = tl.arange(0, TILE.items)[:, None, None] + tl.arange(0, TILE.threads)[None, :, None] * TILE.items
    if TILE.segmented:
        row = place.first + line.direction * down
        steps = position_of(row - divide(row, grid.magic, grid.shift) * line.length, line)
    else:
        steps = position_of(place.first - place.start, line) + down
    return tl.broadcast_to(steps, (TILE.items, TILE.threads, TILE.columns))


@triton.jit
def _scan_threads(totals: tl.tuple, RULE: tl.constexpr) -> tl.tuple:
    """What precedes each thread's items, and the total of all. Triton has no exclusive scan of its own."""
    both = identity(totals[0].shape, RULE) + totals
    if totals[0].shape[1] > 1:
        both = tl.associative_scan(both, 1, RULE.combine_exclusive_fields)
    return both[: len(totals)], last(both[len(totals) :], 1)


@triton.jit
def scan_tiles(
    addresses: tl.tuple,
    line: tl.tuple,
    grid: tl.tuple,
    axes: tl.tuple,
    RULE: tl.constexpr,
    TOTALS: tl.constexpr,
    SIDES: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """A single-pass scan (Merrill and Garland, "Single-pass parallel prefix scan with decoupled look-back").

        result = finish(earlier chunks + earlier tiles + earlier threads + the thread's items up to this one)

    where + is the rule's `combine`. A program takes one chunk of one block of columns. To learn the total of
    the earlier chunks it must first publish its own (see `look_back.py`). So it reads its later tiles for
    their total alone, then its first, and holds the first while it waits.

    `TOTALS` is the rule for what passes between threads. For an exclusive scan that is the inclusive one.
    """
    OWN_FIELDS: tl.constexpr = len(RULE.dtypes) - len(TOTALS.dtypes)
    scratch = addresses.scratch.to(tl.pointer_type(tl.int64))
    ticket = tl.program_id(0).to(grid.rows.dtype)
    if grid.chunks > 1:
        ticket = tl.atomic_add(scratch, 1, sem="relaxed").to(grid.rows.dtype)
    block, chunk = ticket % grid.column_blocks, ticket // grid.column_blocks % grid.chunks
    batch = ticket // grid.column_blocks // grid.chunks
    start = batch * grid.batch_rows
    stop = start + tl.minimum(grid.batch_rows, grid.rows - start)
    origin = tl.where(line.direction < 0, (stop - 1) | (TILE.lanes - 1 if TILE.flipped else 0), start)
    tiles = tl.minimum(grid.tiles, tl.cdiv(stop - start, TILE.rows) - chunk * grid.tiles)
    tree_words = grid.nodes.to(tl.int64) * (TOTALS.words * TILE.columns)
    tree = scratch + _TICKET_WORDS + (batch * grid.column_blocks + block) * tree_words

    carry = identity((1, 1, TILE.columns), TOTALS)
    # The negative turns are those that only add up the later tiles.
    for turn in tl.range(
        tl.where(grid.chunks > 1, 1 - tiles, 0), tiles, num_stages=TILE.stages, disable_licm=True
    ):
        tile = chunk * grid.tiles + tl.where(turn < 0, turn + tiles, turn)
        first = origin + line.direction * tile * TILE.rows
        place = Place(first, line.direction, start, stop, block * TILE.columns, grid.columns)

        parts = load_tile(addresses.input, place, axes.input, SIDES.input, TILE)
        if SIDES.has_gate:
            parts += load_tile(addresses.gate, place, axes.gate, SIDES.gate, TILE)
        if SIDES.has_initial:
            parts += load_tile(addresses.initial, place, axes.initial, SIDES.initial, TILE)

        items = scan(RULE.lift(parts, _steps(place, line, grid, TILE)), 0, RULE)
        earlier_threads, total = _scan_threads(last(items[OWN_FIELDS:], 0), TOTALS)
        if (turn == 0) & (grid.chunks > 1):
            carry = look_back(tree, chunk, grid.chunks, TOTALS.combine(total, carry), TILE.fan_in, TOTALS)
        if turn >= 0:
            earlier = TOTALS.combine(carry, earlier_threads)
            results = RULE.finish(RULE.combine(earlier[:OWN_FIELDS] + earlier, items))
            if len(results) > SIDES.target.parts:
                indices = addresses.indices.to(tl.pointer_type(tl.int64))
                store_tile(indices, (position_of(results[-1], line),), place, axes.target, SIDES.target, TILE)
            target = addresses.target.to(tl.pointer_type(SIDES.target.dtype))
            store_tile(target, results[: SIDES.target.parts], place, axes.target, SIDES.target, TILE)
        carry = TOTALS.combine(carry, total)
