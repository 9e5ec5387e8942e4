"""The Triton kernel for large calls, which scans tiles. `plan.py` explains batches, chunks and tiles."""

from kernellab.ops.scan.gpu.elements import position_of
from kernellab.ops.scan.gpu.look_back import look_back, take_ticket, tree_of
from kernellab.ops.scan.gpu.states import Team, identity, last, of_threads, scan
from kernellab.ops.scan.gpu.tiles import Place, load_tile, parts_of, prefetch_rows, store_tile
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.division import divide


@triton.jit
def _step_in_line(row: tl.tensor, line: tl.tuple, grid: tl.tuple) -> tl.tensor:
    return position_of(row - divide(row, grid.magic, grid.shift) * line.length, line)


@triton.jit
def _steps(
    place: tl.tuple, line: tl.tuple, grid: tl.tuple, RULE: tl.constexpr, TILE: tl.constexpr
) -> tl.tensor:
    """For each element of a tile, how many the scan has passed in its line."""
    item, top = (
        tl.arange(0, TILE.items)[:, None, None],
        tl.arange(0, TILE.threads)[None, :, None] * TILE.items,
    )
    if TILE.segmented:
        steps = _step_in_line(place.first + line.direction * (top + item), line, grid)
        if not RULE.indexed:
            # This changes no value. But most rules only ask for zeros, and so a thread divides just once.
            step = _step_in_line(place.first + line.direction * top, line, grid)
            to_head = tl.where(step == 0, 0, line.length - step)
            heads = tl.where(to_head < TILE.items, grid.heads << (to_head & 31), 0)
            steps = tl.where((heads >> item) & 1 != 0, 0, tl.maximum(steps, 1))
    else:
        steps = position_of(place.first - place.start, line) + top + item
    return tl.broadcast_to(steps, (TILE.items, TILE.threads, TILE.columns))


@triton.jit
def _scan_threads(totals: tl.tuple, RULE: tl.constexpr) -> tl.tuple:
    """What precedes each thread's items, and the total of all. Triton has no exclusive scan of its own."""
    threads: tl.constexpr = totals[0].shape[1]
    earlier = identity(totals[0].shape, RULE)
    if threads > 1 and RULE.indexed and totals[0].shape[2] > 1:
        # This takes more instructions than a shift by one thread, but spares registers that indices need.
        both = tl.associative_scan(earlier + totals, 1, RULE.combine_exclusive_fields)
        earlier, totals = both[: len(totals)], last(both[len(totals) :], 1)
    elif threads > 1:
        scanned, thread = scan(totals, 1, RULE), tl.arange(0, threads)[None, :, None]
        earlier = RULE.choose(thread > 0, of_threads(scanned, tl.maximum(thread - 1, 0)), earlier)
        totals = of_threads(scanned, tl.full((1, 1, 1), threads - 1, tl.int32))
    return earlier, totals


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

    A `seeded` tile scans a thread's items twice: for their total, and later onwards from all that precedes
    them. In between it holds elements, which take fewer registers than states.

    `TOTALS` is the rule for what passes between threads. For an exclusive scan that is the inclusive one.
    """
    OWN_FIELDS: tl.constexpr = len(RULE.dtypes) - len(TOTALS.dtypes)
    ticket = take_ticket(addresses, grid.chunks, TILE)
    # Batches advance side by side: then a program's elders have long started, and a shared gate is read once.
    block, batch = ticket % grid.column_blocks, ticket // grid.column_blocks % grid.batches
    chunk = ticket // grid.column_blocks // grid.batches
    start = batch * grid.batch_rows
    stop = start + tl.minimum(grid.batch_rows, grid.rows - start)
    origin = tl.where(line.direction < 0, (stop - 1) | (TILE.lanes - 1 if TILE.flipped else 0), start)
    tiles = tl.minimum(grid.tiles, tl.cdiv(stop - start, TILE.rows) - chunk * grid.tiles)
    tree = tree_of(addresses, batch * grid.column_blocks + block, grid.nodes, TOTALS.words * TILE.columns)
    team = Team(0, tl.arange(0, TILE.columns)[None, None, :], TILE.columns, TILE.fan_in)

    carry = identity((1, 1, TILE.columns), TOTALS)
    # The negative turns are those that only add up the later tiles.
    for turn in tl.range(
        tl.where(grid.chunks > 1, 1 - tiles, 0), tiles, num_stages=TILE.stages, disable_licm=True
    ):
        tile = chunk * grid.tiles + tl.where(turn < 0, turn + tiles, turn)
        first = origin + line.direction * tile * TILE.rows
        place = Place(first, line.direction, start, stop, block * TILE.columns, grid.columns)

        input = load_tile(addresses.input, place, axes.input, SIDES.input, TILE)
        if SIDES.has_gate:
            gate = load_tile(addresses.gate, place, axes.gate, SIDES.gate, TILE)
        if TILE.columns == 1 and (grid.ahead != 0) & (turn >= 0):
            prefetch_rows(addresses.input, first + grid.ahead, grid.rows, axes.input, SIDES.input, TILE)
            if SIDES.has_gate:
                prefetch_rows(addresses.gate, first + grid.ahead, grid.rows, axes.gate, SIDES.gate, TILE)

        parts = parts_of(input, SIDES.input, TILE)
        if SIDES.has_gate:
            parts += parts_of(gate, SIDES.gate, TILE)
        if SIDES.has_initial:
            initial = load_tile(addresses.initial, place, axes.initial, SIDES.initial, TILE)
            parts += parts_of(initial, SIDES.initial, TILE)

        lifted = RULE.lift(parts, _steps(place, line, grid, RULE, TILE))
        items = scan(lifted, 0, RULE)
        earlier_threads, total = _scan_threads(last(items[OWN_FIELDS:], 0), TOTALS)
        if (turn == 0) & (grid.chunks > 1):
            carry = look_back(tree, chunk, grid.chunks, TOTALS.combine(total, carry), team, TOTALS, TILE)
        if turn >= 0:
            earlier = TOTALS.combine(carry, earlier_threads)
            earlier = earlier[:OWN_FIELDS] + earlier
            if TILE.seeded:
                is_first = tl.arange(0, TILE.items)[:, None, None] == 0
                states = scan(RULE.choose(is_first, RULE.combine(earlier, lifted), lifted), 0, RULE)
            else:
                states = RULE.combine(earlier, items)
            results = RULE.finish(states)
            if len(results) > SIDES.target.parts:
                indices = addresses.indices.to(tl.pointer_type(tl.int64))
                store_tile(indices, (position_of(results[-1], line),), place, axes.target, SIDES.target, TILE)
            target = addresses.target.to(tl.pointer_type(SIDES.target.dtype))
            store_tile(target, results[: SIDES.target.parts], place, axes.target, SIDES.target, TILE)
        carry = TOTALS.combine(carry, total)
