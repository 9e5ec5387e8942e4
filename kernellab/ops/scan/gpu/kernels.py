"""The Triton kernel that scans tiles, by any rule. `plan_gpu` explains stretches, chunks and tiles."""

from kernellab.ops.scan.gpu import plan as plan_gpu
from kernellab.ops.scan.gpu.access import load, store
from kernellab.ops.scan.gpu.states import identity, last, scan, scan_groups
from kernellab.ops.scan.gpu.tree import exchange
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.division import divide

_TICKET_WORDS = tl.constexpr(plan_gpu.TICKET_WORDS)


@triton.jit
def _lift(
    parts: tl.tuple, place: tl.tuple, line: tl.tuple, TILE: tl.constexpr, RULE: tl.constexpr
) -> tl.tuple:
    """The states of single elements."""
    first, direction, start = place[0], place[1], place[2]
    length, magic, shift = line
    down = tl.arange(0, TILE.run)[:, None, None] + tl.arange(0, TILE.groups)[None, :, None] * TILE.run
    row = first + direction * down
    position = row - divide(row, magic, shift) * length if TILE.segmented else row - start
    position = tl.broadcast_to(position, parts[0].shape)
    state = RULE.lift(parts, position)
    if TILE.segmented:
        state += (position == tl.where(direction < 0, length - 1, 0),)
    return state


@triton.jit
def scan_chunks(
    source: tl.tensor,
    second_source: tl.tensor,
    indices: tl.tensor,
    target: tl.tensor,
    scratch: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    stretch: tl.tensor,
    blocks: tl.tensor,
    chunks: tl.tensor,
    tiles: tl.tensor,
    nodes: tl.tensor,
    direction: tl.tensor,
    line: tl.tuple,
    source_rows: tl.tuple,
    source_columns: tl.tuple,
    target_rows: tl.tuple,
    target_columns: tl.tuple,
    RULE: tl.constexpr,
    TILE: tl.constexpr,
    SOURCE: tl.constexpr,
    TARGET: tl.constexpr,
) -> None:
    """target[i] = finish(lift(source[0]) + ... + lift(source[i])), where + is the rule's `combine`.

    A program takes one chunk of one block of columns. If the stretch has other chunks, the program needs its
    own total before it can learn theirs: it reads its later tiles for that alone, then its first, and holds
    the first while it waits.
    """
    words = scratch.to(tl.pointer_type(tl.int64))
    ticket = tl.program_id(0).to(rows.dtype)
    if chunks > 1:
        ticket = tl.atomic_add(words, 1, sem="relaxed").to(rows.dtype)
    block, chunk, strip = ticket % blocks, ticket // blocks % chunks, ticket // blocks // chunks
    start = strip * stretch
    stop = start + tl.minimum(stretch, rows - start)
    origin = tl.where(
        direction < 0, (stop - 1) | (max(SOURCE.lanes, TARGET.lanes) - 1 if TILE.flipped else 0), start
    )
    count = tl.minimum(tiles, tl.cdiv(stop - start, TILE.rows) - chunk * tiles)
    tree = words + _TICKET_WORDS + (strip * blocks + block).to(tl.int64) * nodes * (RULE.words * TILE.columns)

    carry = identity(1, TILE.columns, RULE)
    for step in tl.range(tl.where(chunks > 1, 1 - count, 0), count, disable_licm=True):
        first = origin + direction * (chunk * tiles + tl.where(step < 0, step + count, step)) * TILE.rows
        place = (first, direction, start, stop, block * TILE.columns, columns)
        parts = load(source, place, (source_rows, source_columns), SOURCE, TARGET, TILE, RULE)
        if RULE.sources == 2:
            parts += load(second_source, place, (source_rows, source_columns), SOURCE, TARGET, TILE, RULE)
        runs = scan(_lift(parts, place, line, TILE, RULE), 0, RULE)
        earlier, total = scan_groups(last(runs, 0), RULE)
        if (step == 0) & (chunks > 1):
            carry = exchange(tree, chunk, chunks, RULE.combine(total, carry), TILE.fan, RULE)
        if step >= 0:
            results = RULE.finish(RULE.combine(RULE.combine(carry, earlier), runs))
            steps = (target_rows, target_columns)
            if RULE.indexed:
                store(indices.to(tl.pointer_type(tl.int64)), (results[1],), place, steps, TARGET, TILE)
                results = (results[0],)
            store(target.to(tl.pointer_type(TARGET.dtype)), results, place, steps, TARGET, TILE)
        carry = RULE.combine(carry, total)
