"""The Triton kernel in which each thread walks down one line, or down one run of it."""

from kernellab.ops.scan.gpu.elements import converted, load, load_parts, position_of, store, widened
from kernellab.ops.scan.gpu.look_back import look_back, take_ticket, tree_of
from kernellab.ops.scan.gpu.states import Team, identity, of_lanes, scan_groups
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.boxes import find_corner, find_loaded, find_order, place
from kernellab.runtime.gpu.division import divide

_BLOCK = tl.constexpr(32)
"""A thread adds up so many elements by themselves, and then the blocks, which keeps the error small."""


@triton.jit
def _starts(index: tl.tensor, corner: tl.tuple, side: tl.tuple) -> tl.tensor:
    """The offset of each line's first element."""
    inside_box, box, _ = place(index, corner, side)
    return box + inside_box


@triton.jit
def _load_turn(
    address: tl.tensor,
    offsets: tl.tensor,
    step: tl.tensor,
    left: tl.tensor,
    KEEP: tl.constexpr,
    SIDE: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Starts the loads of a thread's next `TILE.items` elements, as far as it has any `left`."""
    pointers, loaded = address.to(tl.pointer_type(SIDE.dtype)) + offsets * SIDE.parts, ()
    for item in tl.static_range(TILE.items):
        loaded += (load_parts(pointers, item < left, SIDE, KEEP if TILE.guides_cache else 0),)
        pointers += step * SIDE.parts
    return loaded


@triton.jit
def _load_turns(
    addresses: tl.tuple,
    starts: tl.tuple,
    steps: tl.tuple,
    first: tl.tensor,
    rows: tl.tensor,
    KEEP: tl.constexpr,
    SIDES: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Of the input, and then of any gate."""
    offsets = starts[0] + first * steps[0]
    loaded = _load_turn(addresses.input, offsets, steps[0], rows - first, KEEP, SIDES.input, TILE)
    if SIDES.has_gate:
        offsets = starts[1] + first * steps[1]
        loaded += _load_turn(addresses.gate, offsets, steps[1], rows - first, KEEP, SIDES.gate, TILE)
    if TILE.split:
        # Or the assembler moves each load down to its use. It also keeps warps that share a sector together.
        tl.debug_barrier()
    return loaded


@triton.jit
def _parts(loaded: tl.tuple, ITEM: tl.constexpr, SIDES: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    parts = converted(widened(loaded[ITEM], SIDES.input), SIDES.input)
    if SIDES.has_gate:
        parts += converted(widened(loaded[TILE.items + ITEM], SIDES.gate), SIDES.gate)
    return parts


@triton.jit
def _before_run(
    total: tl.tuple,
    tree: tl.tensor,
    chunk: tl.tensor,
    split: tl.tuple,
    team: tl.tuple,
    RULE: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """From each run's own total, that of all the earlier runs of its line."""
    lane = tl.arange(0, team.group.shape[0])
    scanned = scan_groups(total, team, split.groups.to(tl.int32), RULE)
    before = of_lanes(scanned, tl.maximum(lane - team.width, 0))
    before = RULE.choose(team.group > 0, before, identity(lane.shape, RULE))
    if split.chunks > 1:
        own = of_lanes(scanned, (split.groups.to(tl.int32) - 1) * team.width + team.column)
        before = RULE.combine(look_back(tree, chunk, split.chunks, own, team, RULE, TILE), before)
    return before


@triton.jit
def scan_serially(
    addresses: tl.tuple,
    line: tl.tuple,
    along: tl.tuple,
    split: tl.tuple,
    boxes: tl.tuple,
    sides: tl.tuple,
    RULE: tl.constexpr,
    TOTALS: tl.constexpr,
    SIDES: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """The sequential scan, state = combine(state, lift(x[i])), in `TILE.columns` lanes at once.

    A program takes a strip of lines: the next so many or, if the input has them in another order than the
    target, a box of them, as a strided copy does. Each lane loads `TILE.items` elements before it uses any.

    Where lines are too few to fill the GPU they are `split` into runs, and it is a reduce-then-scan (Merrill
    and Grimshaw, "Parallel scan for stream architectures", 2009). A lane adds up its run, learns the total of
    the earlier runs, and reads the run again from the cache to scan it. See `plan.Split`.
    """
    OWN_FIELDS: tl.constexpr = len(RULE.dtypes) - len(TOTALS.dtypes)
    FIELDS: tl.constexpr = SIDES.target.parts + RULE.indexed
    AT_ONCE: tl.constexpr = TILE.items // 4
    strip, lane = tl.program_id(0).to(line.length.dtype), tl.arange(0, TILE.columns)
    column, start, longest, rows = lane, 0, line.length, line.length
    if TILE.split:
        ticket = take_ticket(addresses, split.chunks, TILE)
        chunk = divide(ticket, split.strips.magic, split.strips.shift)
        strip = ticket - chunk * split.strips.size
        width = tl.minimum(split.width, split.lines - strip * split.advance).to(tl.int32)
        group = (lane.to(tl.uint32) // width.to(tl.uint32)).to(tl.int32)
        column, start = lane - group * width, (chunk * split.groups + group) * split.run
        longest = tl.minimum(line.length - chunk * split.groups * split.run, split.run)
        rows = tl.where(group < split.groups, tl.minimum(line.length - start, split.run), 0)

    crossed, index = split.advance == 0, strip * split.advance + column
    if TILE.crossable and crossed:
        corner, source = find_corner(strip, boxes.grid)[0], find_loaded(index, boxes.grid)
        order = (lane - column + find_order(column, boxes.grid, boxes.shuffle)) & (TILE.columns - 1)
    else:
        corner, source, order = (strip * 0,) * len(boxes.grid.cuts), tl.minimum(index, split.lines - 1), lane
    position = position_of(start, line)
    starts = (_starts(source, corner, sides.input) + position * along.input,)
    steps, initial = (line.direction * along.input, line.direction * along.gate), ()
    if SIDES.has_gate:
        starts += (_starts(source, corner, sides.gate) + position * along.gate,)
    if SIDES.has_initial:
        initial = load(addresses.initial, _starts(source, corner, sides.initial), None, SIDES.initial)

    carry = identity((TILE.columns,), TOTALS)
    if TILE.split and split.groups > 1:
        for first in range(0, longest, TILE.items):
            loaded = _load_turns(addresses, starts, steps, first, rows, 1, SIDES, TILE)
            total = identity((TILE.columns,), TOTALS)
            for item in tl.static_range(TILE.items):
                parts = _parts(loaded, item, SIDES, TILE) + initial
                lifted = RULE.lift(parts, start + first + item)[OWN_FIELDS:]
                total = TOTALS.combine(total, lifted) if item else lifted
            carry = TOTALS.combine(carry, total)
        tree = tree_of(addresses, strip, split.nodes, TOTALS.words * split.width)
        team = Team(group, column, width, split.fan_in.to(tl.int32))
        carry = _before_run(carry, tree, chunk, split, team, TOTALS, TILE)
    # An exclusive rule's state is two totals, with and without the last element. Here they are alike.
    carry = carry[:OWN_FIELDS] + carry

    target_at = _starts(index, corner, sides.target) + position * along.target
    stored_rows = tl.where(index < boxes.grid.volume, rows, 0)
    in_row = index - divide(index, split.row.magic, split.row.shift) * split.row.size
    block = carry if TILE.seeded else identity((TILE.columns,), RULE)
    for first in range(0, longest, TILE.items):
        turn = _load_turns(addresses, starts, steps, first, rows, -1, SIDES, TILE)
        for some in tl.static_range(0, TILE.items, AT_ONCE):
            if first + some < longest:
                results = ()
                for item in tl.static_range(some, some + AT_ONCE):
                    step = tl.broadcast_to(start + first + item, lane.shape)
                    block = RULE.combine(block, RULE.lift(_parts(turn, item, SIDES, TILE) + initial, step))
                    results += RULE.finish(block if TILE.seeded else RULE.combine(carry, block))
                if TILE.crossable and crossed:
                    results = of_lanes(results, order)
                for item in tl.static_range(AT_ONCE):
                    inside = some + item < stored_rows - first
                    if TILE.split:
                        # The column that opens this element's sector decides: see `plan.Split.overlap`.
                        opener = column - tl.minimum(target_at & split.overlap, in_row)
                        inside &= opener.to(tl.uint32) < (split.width - split.overlap).to(tl.uint32)
                    store(
                        addresses,
                        target_at,
                        inside,
                        results[item * FIELDS : (item + 1) * FIELDS],
                        line,
                        SIDES.target,
                    )
                    target_at += line.direction * along.target
        if not TILE.seeded and (first + TILE.items) % _BLOCK == 0:
            carry, block = RULE.combine(carry, block), identity((TILE.columns,), RULE)
