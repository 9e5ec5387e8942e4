"""How a chunk learns the total of those before it: a look-back over a fixed tree.

In Merrill and Garland's decoupled look-back, a chunk adds up its predecessors' totals until it meets one that
has its whole prefix ready. Which one that is depends on timing, and so does the rounding. Here every chunk
adds the same totals in the same order on every run.

Write a chunk's number in base `fan_in`. What precedes it is, for each digit d, the d elder siblings of its
ancestor at that level. The last child of a node adds its siblings up, and publishes that node.

No program waits for ever. Chunks are handed out by an atomic ticket, so the holders of all lower tickets have
started, in whatever order the GPU starts programs. A program waits only for totals that those publish, and
the lowest that has not finished waits for nobody.

A word holds 32 bits of a state and the mark that they are there, so one relaxed store publishes both.
"""

from kernellab.ops.scan.gpu import plan
from kernellab.ops.scan.gpu.states import (
    as_bits,
    from_bits,
    identity,
    last,
    of_lanes,
    of_threads,
    scan,
    scan_groups,
)
from kernellab.runtime.any_triton import tl, triton

_PUBLISHED = tl.constexpr(1 << 32)
_TICKET_WORDS, _WAITS = tl.constexpr(plan.TICKET_WORDS), tl.constexpr(plan.WAITS)


@triton.jit
def clear_scratch(scratch: tl.tensor, words: tl.tensor, BLOCK: tl.constexpr) -> None:
    """From Hopper on. Unlike the driver's own clearing, it lets the scan be launched meanwhile."""
    tl.extra.cuda.gdc_launch_dependents()
    tl.extra.cuda.gdc_wait()
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(scratch.to(tl.pointer_type(tl.int64)) + at, 0, mask=at < words)


@triton.jit
def take_ticket(addresses: tl.tuple, chunks: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """A program's first step. Where none waits for another, its own number will do."""
    if TILE.starts_early:
        tl.extra.cuda.gdc_wait()
    ticket = tl.program_id(0).to(chunks.dtype)
    if chunks > 1:
        counter = addresses.scratch.to(tl.pointer_type(tl.int64))
        ticket = tl.atomic_add(counter, 1, sem="relaxed").to(chunks.dtype)
    return ticket


@triton.jit
def tree_of(addresses: tl.tuple, number: tl.tensor, nodes: tl.tensor, node_words: tl.tensor) -> tl.tensor:
    first = _TICKET_WORDS + number.to(tl.int64) * nodes * node_words
    return addresses.scratch.to(tl.pointer_type(tl.int64)) + first


@triton.jit
def _publish(node: tl.tensor, total: tl.tuple, team: tl.tuple, RULE: tl.constexpr) -> None:
    for field in tl.static_range(len(total)):
        bits = as_bits(total[field]).to(tl.int64)
        for half in tl.static_range(RULE.starts[field + 1] - RULE.starts[field]):
            word = (bits >> 32 * half) & (_PUBLISHED - 1) | _PUBLISHED
            at = (RULE.starts[field] + half) * team.width + team.column
            tl.atomic_xchg(node + at, word, mask=team.group == 0, sem="relaxed")


@triton.jit
def _read(
    words: tl.tensor, wanted: tl.tensor, width: tl.tensor, NODES: tl.constexpr, RULE: tl.constexpr
) -> tl.tuple:
    """The words of each lane's next `NODES`, or of as few as are `wanted`, and whether all are published."""
    found = ()
    marks = tl.full(words.shape, _PUBLISHED, tl.int64)
    for word in tl.static_range(NODES * RULE.words):
        exists = word // RULE.words < wanted
        found += (tl.load(words + word * width, mask=exists, other=_PUBLISHED, volatile=True),)
        marks &= found[word]
    return found, tl.min((marks >> 32).to(tl.int32))


@triton.jit
def _wait_for(
    first: tl.tensor,
    count: tl.tensor,
    node: tl.tensor,
    column: tl.tensor,
    width: tl.tensor,
    NODES: tl.constexpr,
    RULE: tl.constexpr,
) -> tl.tuple:
    """For `count` neighbouring nodes. Each lane gets the total of `NODES` of them, from its `node` on."""
    words = first + (node * (RULE.words * width) + column)
    found, complete = _read(words, count - node, width, NODES, RULE)
    while complete == 0:
        found, complete = _read(words, count - node, width, NODES, RULE)
    total = identity(node.shape, RULE)
    for at in tl.static_range(NODES):
        state, own = (), found[at * RULE.words :]
        for field in tl.static_range(len(RULE.dtypes)):
            bits = own[RULE.starts[field]].to(tl.int32)
            if RULE.starts[field + 1] - RULE.starts[field] == 2:
                bits = own[RULE.starts[field]] & (_PUBLISHED - 1) | own[RULE.starts[field] + 1] << 32
            state += (from_bits(bits, RULE.dtypes[field]),)
        total = RULE.choose(node + at < count, RULE.combine(total, state) if at else state, total)
    return total


@triton.jit
def _total_of(
    first: tl.tensor, count: tl.tensor, team: tl.tuple, RULE: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """Waits for `count` neighbouring nodes, and combines them. A tile's constant width makes that quicker."""
    if TILE.split:
        state = _wait_for(first, count, team.group * _WAITS, team.column, team.width, _WAITS, RULE)
        groups = tl.cdiv(count, _WAITS).to(tl.int32)
        total = of_lanes(scan_groups(state, team, groups, RULE), (groups - 1) * team.width + team.column)
    else:
        at, state = tl.arange(0, TILE.fan_in * TILE.columns), ()
        flat = _wait_for(first, count, at // TILE.columns, at % TILE.columns, TILE.columns, 1, RULE)
        for field in tl.static_range(len(flat)):
            state += (tl.reshape(flat[field], (1, TILE.fan_in, TILE.columns)),)
        state, youngest = scan(state, 1, RULE), tl.full((1, 1, 1), TILE.fan_in - 1, tl.int32)
        total = last(state, 1) if RULE.indexed and TILE.columns > 1 else of_threads(state, youngest)
    return total


@triton.jit
def look_back(
    tree: tl.tensor,
    chunk: tl.tensor,
    chunks: tl.tensor,
    total: tl.tuple,
    team: tl.tuple,
    RULE: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Publishes a chunk's total, and gives the total of all the chunks before it."""
    size = RULE.words * team.width
    before = identity(total[0].shape, RULE)
    node, nodes = chunk, chunks
    closes = chunk >= 0
    while nodes > 1:
        if closes:
            _publish(tree + node * size, total, team, RULE)
        elders = node % team.fan_in
        if elders > 0:
            siblings = _total_of(tree + (node - elders) * size, elders, team, RULE, TILE)
            before = RULE.combine(siblings, before)
            total = RULE.combine(siblings, total)
        closes &= elders == team.fan_in - 1
        tree += nodes * size
        node, nodes = node // team.fan_in, (nodes + team.fan_in - 1) // team.fan_in
    return before
