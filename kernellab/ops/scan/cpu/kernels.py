"""The CPU kernels of all scans. Read `scan_lines` first: it takes any rank and strides, and needs no plan.

A kernel does items `start` to `stop` of a job, so that threads can share it. `states.py` has the vector type,
`jobs.py` finds the lines, and capitals mark what is constant when a kernel is compiled.
"""

from typing import Any

from kernellab.ops.scan.cpu.jobs import line_start, moved
from kernellab.ops.scan.cpu.plan import LANES_ALONG, MOST_COLUMNS, MOST_FIELDS, SLICES
from kernellab.ops.scan.cpu.states import (
    combine,
    commutes,
    get,
    identity,
    lanes_for,
    last,
    load,
    put,
    scan_lanes,
    store,
)
from kernellab.runtime.cpu.jit import helper
from kernellab.runtime.cpu.memory import stack_bytes

_CARRIES_BYTES = 8 * MOST_FIELDS * MOST_COLUMNS


@helper
def _scan_line(SCAN: int, job: Any, at: Any, start: int, stop: int, before: Any) -> None:
    """Steps `start` to `stop` of the line that starts at `at`. `before` is the total of the earlier steps."""
    LANES = lanes_for(SCAN)
    step, carry, at = start, last(before, LANES), moved(at, job.along, start)
    while step + LANES <= stop:
        states = scan_lanes(carry, load(SCAN, LANES, at, job.along, step))
        store(job, at, job.along, states)
        step, carry, at = step + LANES, last(states, LANES), moved(at, job.along, LANES)
    state = last(carry, 1)
    while step < stop:
        state = combine(state, load(SCAN, 1, at, job.along, step))
        store(job, at, job.along, state)
        step, at = step + 1, moved(at, job.along, 1)


@helper
def scan_lines(SCAN: int, job: Any, start: int, stop: int) -> None:
    """The sequential scan, a vector at a time. An item is a line.

        target[i] = finish(lift(x[0]) + lift(x[1]) + ... + lift(x[i])),  where + is the rule's `combine`

    The lanes of a vector are scanned in registers (Sklansky, "Conditional-sum addition logic", 1960), and the
    total so far is carried from one vector into the next.
    """
    line = start
    while line < stop:
        # Finding a line takes divisions, so its neighbours are reached from it.
        at, neighbours = line_start(job, line), min(job.columns - line % job.columns, stop - line)
        for _ in range(neighbours):
            _scan_line(SCAN, job, at, 0, job.length, identity(SCAN, 1))
            at = moved(at, job.across, 1)
        line += neighbours


@helper
def scan_short_lines(SCAN: int, job: Any, start: int, stop: int) -> None:
    """`scan_lines` for lines shorter than a vector, where getting to a line costs as much as scanning it."""
    line, plane_end, at, column = start, start, job.first, 0
    while line < stop:
        if line == plane_end:
            at, column = line_start(job, line), line % job.columns
            plane_end += job.plane - line % job.plane
        neighbours = min(job.columns - column, stop - line)
        for _ in range(neighbours):
            state, here = identity(SCAN, 1), at
            for step in range(LANES_ALONG - 1):  # The constant bound lets the compiler unroll the loop.
                if step >= job.length:
                    break
                state = combine(state, load(SCAN, 1, here, job.along, step))
                store(job, here, job.along, state)
                here = moved(here, job.along, 1)
            at = moved(at, job.across, 1)
        line, at, column = line + neighbours, moved(at, job.wrap, 1), 0


@helper
def _part(split: Any, length: int, item: int) -> tuple[int, int, int, int]:
    """Whose item it is, its first and its last step plus one, and the number of the slice at its start."""
    if split.summing:
        whose, piece = divmod(item, split.slices)
        return whose, piece * split.slice_length, (piece + 1) * split.slice_length, piece
    whose, chunk = divmod(item, split.slices // SLICES + 1)
    piece = chunk * SLICES
    stop = length if piece == split.slices else (piece + SLICES) * split.slice_length
    return whose, piece * split.slice_length, stop, piece


@helper
def _total_of_earlier(SCAN: int, job: Any, whose: int, piece: int, column: int) -> Any:
    split, total = job.split, identity(SCAN, 1)
    for earlier in range(whose * split.slices, whose * split.slices + piece):
        total = combine(total, get(SCAN, 1, job.totals, split.totals, earlier * split.width + column))
    return total


@helper
def _total(SCAN: int, job: Any, at: Any, start: int, stop: int) -> Any:
    """Of whole vectors. Where order does not matter, each lane adds up its own share."""
    LANES = lanes_for(SCAN)
    total = identity(SCAN, LANES)
    for step in range(start, stop, LANES):
        states = load(SCAN, LANES, moved(at, job.along, step), job.along, step)
        total = combine(total, states) if commutes(SCAN) else last(scan_lanes(total, states), LANES)
    return last(scan_lanes(identity(SCAN, LANES), total) if commutes(SCAN) else total, 1)


@helper
def scan_chunks(SCAN: int, job: Any, start: int, stop: int) -> None:
    """Reduce-then-scan, for fewer lines than threads (Blelloch, "Prefix sums and their applications", 1990).

    It runs twice. First an item is a slice of a line, whose total is kept. Then an item is a chunk of several
    slices, which is scanned from the total of all earlier ones.
    """
    for item in range(start, stop):
        line, first, end, piece = _part(job.split, job.length, item)
        at = line_start(job, line)
        if job.split.summing:
            put(job.totals, job.split.totals, item, _total(SCAN, job, at, first, end))
        else:
            _scan_line(SCAN, job, at, first, end, _total_of_earlier(SCAN, job, line, piece, 0))


@helper
def _advance(SCAN: int, LANES: int, job: Any, at: Any, start: int, stop: int, carry: Any) -> Any:
    """Takes `LANES` neighbouring lines from step `start` to `stop`, and gives their new states."""
    step, states = start, carry
    while step < stop:
        states = combine(states, load(SCAN, LANES, at, job.across, step))
        if not job.split.summing:
            store(job, at, job.across, states)
        step, at = step + 1, moved(at, job.along, 1)
    return states


@helper
def scan_columns(SCAN: int, job: Any, start: int, stop: int) -> None:
    """The sequential scan of many lines at once, one to a lane: state = combine(state, lift(x[i])).

    An item is a block of neighbouring lines, or a part of one, as in `scan_chunks`. The block advances a few
    rows at a time, so that memory is read nearly in order, and its states wait in `carries` meanwhile.
    """
    LANES, split, carries = lanes_for(SCAN), job.split, stack_bytes(_CARRIES_BYTES)
    for item in range(start, stop):
        block, first, end, piece = _part(split, job.length, item)
        outer, left = divmod(block, -(-job.columns // split.width))
        corner = line_start(job, outer * job.columns + left * split.width)
        columns = min(split.width, job.columns - left * split.width)
        for column in range(0, columns, LANES):
            put(carries, MOST_COLUMNS, column, identity(SCAN, LANES))
        for column in range(columns if piece and not split.summing else 0):
            put(carries, MOST_COLUMNS, column, _total_of_earlier(SCAN, job, block, piece, column))
        for top in range(first, end, split.rows):
            at, bottom, done = moved(corner, job.along, top), min(top + split.rows, end), 0
            while done + LANES <= columns:
                vector = _advance(
                    SCAN, LANES, job, at, top, bottom, get(SCAN, LANES, carries, MOST_COLUMNS, done)
                )
                put(carries, MOST_COLUMNS, done, vector)
                at, done = moved(at, job.across, LANES), done + LANES
            while done < columns:
                single = _advance(SCAN, 1, job, at, top, bottom, get(SCAN, 1, carries, MOST_COLUMNS, done))
                put(carries, MOST_COLUMNS, done, single)
                at, done = moved(at, job.across, 1), done + 1
        for column in range(columns if split.summing else 0):
            total = get(SCAN, 1, carries, MOST_COLUMNS, column)
            put(job.totals, split.totals, item * split.width + column, total)
