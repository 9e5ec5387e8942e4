"""How a chunk learns the total of those before it: a look-back over a fixed tree.

In Merrill and Garland's decoupled look-back, a chunk adds up its predecessors' totals until it meets one that
has its whole prefix ready. Which one that is depends on timing, and so does the rounding. Here every chunk
adds the same totals in the same order on every run.

Write a chunk's number in base `FAN_IN`. What precedes it is, for each digit d, the d elder siblings of its
ancestor at that level. The last child of a node adds its siblings up, and publishes that node.

No program waits for ever. Chunks are handed out by an atomic ticket, so the holders of all lower tickets have
started, in whatever order the GPU starts programs. A program waits only for totals that those publish, and
the lowest that has not finished waits for nobody.

A word holds 32 bits of a state and the mark that they are there, so one relaxed store publishes both.
"""

from kernellab.ops.scan.gpu.states import as_bits, from_bits, identity, last, of_threads, scan
from kernellab.runtime.any_triton import tl, triton

_PUBLISHED = tl.constexpr(1 << 32)


@triton.jit
def _publish(node: tl.tensor, total: tl.tuple, RULE: tl.constexpr) -> None:
    columns: tl.constexpr = total[0].shape[2]
    words = node + tl.arange(0, columns)[None, None, :]
    for field in tl.static_range(len(total)):
        bits = as_bits(total[field]).to(tl.int64)
        for half in tl.static_range(RULE.starts[field + 1] - RULE.starts[field]):
            word = (bits >> 32 * half) & (_PUBLISHED - 1) | _PUBLISHED
            tl.atomic_xchg(words + (RULE.starts[field] + half) * columns, word, sem="relaxed")


@triton.jit
def _read(words: tl.tensor, wanted: tl.tensor, COLUMNS: tl.constexpr, RULE: tl.constexpr) -> tl.tuple:
    """The words, and whether all of them are published."""
    found = ()
    marks = tl.full(words.shape, _PUBLISHED, tl.int64)
    for word in tl.static_range(RULE.words):
        found += (tl.load(words + word * COLUMNS, mask=wanted, other=_PUBLISHED, volatile=True),)
        marks &= found[word]
    return found, tl.min((marks >> 32).to(tl.int32))


@triton.jit
def _total_of(
    first: tl.tensor, count: tl.tensor, COLUMNS: tl.constexpr, FAN_IN: tl.constexpr, RULE: tl.constexpr
) -> tl.tuple:
    """Waits for `count` neighbouring nodes, and combines them."""
    at = tl.arange(0, FAN_IN * COLUMNS)
    words = first + at // COLUMNS * (RULE.words * COLUMNS) + at % COLUMNS
    found, complete = _read(words, at // COLUMNS < count, COLUMNS, RULE)
    while complete == 0:
        found, complete = _read(words, at // COLUMNS < count, COLUMNS, RULE)
    state = ()
    for field in tl.static_range(len(RULE.dtypes)):
        bits = found[RULE.starts[field]].to(tl.int32)
        if RULE.starts[field + 1] - RULE.starts[field] == 2:
            bits = found[RULE.starts[field]] & (_PUBLISHED - 1) | found[RULE.starts[field] + 1] << 32
        state += (tl.reshape(from_bits(bits, RULE.dtypes[field]), (1, FAN_IN, COLUMNS)),)
    state = RULE.choose(
        tl.arange(0, FAN_IN)[None, :, None] < count, state, identity((1, FAN_IN, COLUMNS), RULE)
    )
    state, youngest = scan(state, 1, RULE), tl.full((1, 1, 1), FAN_IN - 1, tl.int32)
    return last(state, 1) if RULE.indexed and COLUMNS > 1 else of_threads(state, youngest)


@triton.jit
def look_back(
    tree: tl.tensor,
    chunk: tl.tensor,
    chunks: tl.tensor,
    total: tl.tuple,
    FAN_IN: tl.constexpr,
    RULE: tl.constexpr,
) -> tl.tuple:
    """Publishes a chunk's total, and gives the total of all the chunks before it."""
    columns: tl.constexpr = total[0].shape[2]
    size: tl.constexpr = RULE.words * columns
    before = identity((1, 1, columns), RULE)
    node, nodes = chunk, chunks
    closes = chunk >= 0
    while nodes > 1:
        if closes:
            _publish(tree + node * size, total, RULE)
        elders = node % FAN_IN
        if elders > 0:
            siblings = _total_of(tree + (node - elders) * size, elders, columns, FAN_IN, RULE)
            before = RULE.combine(siblings, before)
            total = RULE.combine(siblings, total)
        closes &= elders == FAN_IN - 1
        tree += nodes * size
        node, nodes = node // FAN_IN, (nodes + FAN_IN - 1) // FAN_IN
    return before
