"""The loader: the one warp of a program that draws its jobs and fetches their tiles.

Programs are persistent, one to a multiprocessor, so a job's first tiles arrive while the last job ends. A job
is an outer tile of one head. Each warp group holds 64 of its rows, and all of them read every inner tile.
"""

from typing import Any, NamedTuple

from kernellab.ops.attention.gpu.hopper import plan
from kernellab.ops.attention.gpu.hopper.rings import (
    push_tile,
    push_vectors,
    read_vector,
    release,
    ring_of_tiles,
    ring_of_vectors,
    wait_for,
)
from kernellab.ops.attention.gpu.jobs import Span, find_spans, read_listing
from kernellab.ops.attention.gpu.tiles import find_band, find_keys, find_queries, row_pair
from kernellab.runtime.compat.gluon import gl, gluon

GROUP_ROWS = gl.constexpr(plan.GROUP_ROWS)
_JOB_WORDS = gl.constexpr(8)


class Job(NamedTuple):
    sequence: Any
    head: Any
    first: Any
    """The outer tile's first row."""
    begin: Any
    """The first inner tile's."""
    tiles: Any
    """How many inner tiles there are, for each head of a group. It is 0 only when all jobs are done."""
    start: Any
    """Of the sequence, among the outer side's tokens."""
    queries: Any
    keys: Any


class Rings(NamedTuple):
    jobs: Any
    outer: Any
    """One ring for each matrix of that side. The warp groups take its stages in turn."""
    inner: Any
    row_terms: Any
    """Each query's `delta` and `log_sum`, where queries are the inner side."""


class Corner(NamedTuple):
    sequence: Any
    head: Any
    row: Any


@gluon.jit
def make_rings(maps: gl.tuple, BUILD: gl.constexpr) -> gl.tuple:
    GROUPS: gl.constexpr = BUILD.groups
    outer = [ring_of_tiles(pieces, BUILD.outer_stages * GROUPS, 1) for pieces in maps.outer]
    inner = [ring_of_tiles(pieces, BUILD.stages, GROUPS) for pieces in maps.inner]
    row_terms = ring_of_vectors(gl.float32, BUILD.inner, 2, BUILD.stages, GROUPS) if BUILD.by_keys else ()
    return Rings(ring_of_vectors(gl.int32, _JOB_WORDS, 1, 2, GROUPS), outer, inner, row_terms)


@gluon.jit
def _post(jobs: gl.tuple, number: gl.tensor, job: gl.tuple) -> None:
    places = gl.arange(0, _JOB_WORDS, gl.BlockedLayout([_JOB_WORDS], [32], [1], [0]))
    words = gl.zeros_like(places)
    for at in gl.static_range(len(job)):
        words = gl.where(places == at, job[at], words)
    push_vectors(jobs, number, (words,))


@gluon.jit
def take_job(jobs: gl.tuple, number: gl.tensor) -> gl.tuple:
    """Wait for the program's job of this number."""
    EVERY_THREAD: gl.constexpr = gl.BlockedLayout([_JOB_WORDS], [32], [4], [0])
    wait_for(jobs, number)
    words, places = read_vector(jobs, number, 0, EVERY_THREAD), gl.arange(0, _JOB_WORDS, EVERY_THREAD)
    fields = ()
    for at in gl.static_range(_JOB_WORDS):
        fields += (gl.sum(gl.where(places == at, words, 0), 0),)
    release(jobs, number)
    return Job(*fields)


@gluon.jit
def _find_tile(call: gl.tuple, ticket: gl.tensor) -> gl.tuple:
    """The sequence, the head, and the tile's rank in the sequence.

    Planes, each a head of a sequence, are taken a section at a time, whose inner tiles fit the L2 cache.
    Within a section the longest jobs come first, and the first section is the one that may be short.
    """
    grid, ticket = call.grid, ticket.to(gl.uint32)
    together, slots, heads = grid.together.to(gl.uint32), grid.slots.to(gl.uint32), grid.heads.to(gl.uint32)
    short = grid.planes.to(gl.uint32) % together
    skipped = gl.where(ticket < short * slots, 0, short)
    together, ticket = gl.where(ticket < short * slots, short, together), ticket - skipped * slots
    plane = skipped + ticket // together // slots * together + ticket % together
    sequence, rank = (plane // heads).to(gl.int32), (ticket // together % slots).to(gl.int32)
    if call.extras.listing != 0:
        sequence, rank = read_listing(call.extras.listing, rank)
    return sequence, (plane % heads).to(gl.int32), rank


@gluon.jit
def _corner(span: gl.tuple, tokens: gl.tensor, head: gl.tensor, row: gl.tensor, grid: gl.tuple) -> gl.tuple:
    """A ragged sequence is found by its end, so that rows past it are outside the map: see `launch._map_of`."""
    sequence = gl.where(grid.is_ragged != 0, span.start + span.length, span.sequence)
    return Corner(sequence, head, row + gl.where(grid.is_ragged != 0, tokens - span.length, 0))


@gluon.jit
def _push_row_terms(
    ring: gl.tuple, turn: gl.tensor, call: gl.tuple, span: gl.tuple, head: gl.tensor, block: gl.tensor
) -> None:
    """Not by the copy engine, as a ragged sequence's terms need not start at a multiple of 16 bytes."""
    rows = block + gl.arange(0, ring.buffers[0].shape[1], gl.BlockedLayout([1], [32], [1], [0]))
    deltas, log_sums = row_pair(call.addresses.row_terms, call.strides.row_terms, span, head)
    inside = rows < span.length
    push_vectors(ring, turn, (gl.load(deltas + rows, inside, 0.0), gl.load(log_sums + rows, inside, 0.0)))


@gluon.jit
def _push_job(
    rings: gl.tuple,
    call: gl.tuple,
    job: gl.tuple,
    spans: gl.tuple,
    number: gl.tensor,
    turn: gl.tensor,
    BUILD: gl.constexpr,
) -> gl.tensor:
    """Load the job's tiles, and give the turn that follows them."""
    sizes, grid, maps, opening = call.sizes, call.grid, call.maps, turn
    of_queries, query_tokens = (spans.query, spans.query), (sizes.queries, sizes.queries)
    of_keys, key_tokens = (spans.key, spans.value), (sizes.keys, sizes.value_rows)
    if BUILD.by_keys:
        outer, outer_tokens, inner, inner_tokens = of_keys, key_tokens, of_queries, query_tokens
        first_head, heads = job.head * sizes.group, sizes.group
    else:
        outer, outer_tokens, inner, inner_tokens = of_queries, query_tokens, of_keys, key_tokens
        first_head, heads = job.head // sizes.group, 1
    for head in range(first_head, first_head + heads):
        for block in range(job.begin, job.begin + job.tiles * BUILD.inner, BUILD.inner):
            for at in gl.static_range(2):
                corner = _corner(inner[at], inner_tokens[at], head, block, grid)
                push_tile(rings.inner[at], turn, maps.inner[at], corner)
            if BUILD.by_keys:
                _push_row_terms(rings.row_terms, turn, call, spans.query, head, block)
            # After the first inner tiles, as the last job may not have let go of these stages yet.
            if turn == opening:
                for group in range(BUILD.groups):
                    for at in gl.static_range(len(maps.outer)):
                        row = job.first + group * GROUP_ROWS
                        corner = _corner(outer[at], outer_tokens[at], job.head, row, grid)
                        push_tile(rings.outer[at], number * BUILD.groups + group, maps.outer[at], corner)
            turn += 1
    return turn


@gluon.jit
def load_jobs(rings: gl.tuple, call: gl.tuple, BUILD: gl.constexpr) -> None:
    """Draw tickets from a counter until none is left. Which program gets a job does not change its bits."""
    grid, ticket, number, turn = call.grid, gl.program_id(0), 0, 0
    while ticket < grid.planes * grid.slots:
        sequence, head, rank = _find_tile(call, ticket)
        spans = find_spans(call.bounds, call.steps, call.sizes, sequence)
        queries, keys = spans.query.length, spans.key.length
        band = find_band(call.terms, queries, keys, BUILD)
        if BUILD.by_keys:
            span, first = spans.key, rank * BUILD.outer
            begin, stop = find_queries(first, queries, band, BUILD)
        else:
            span, first = spans.query, (gl.cdiv(queries, BUILD.outer) - 1 - rank) * BUILD.outer
            begin, stop, _, _ = find_keys(first, keys, band, BUILD)
        if (first >= 0) & (first < span.length) & (sequence >= 0):
            # Rows that see nothing still get their zeros, from one tile that is all hidden.
            tiles = gl.maximum(gl.cdiv(stop - begin, BUILD.inner), 1)
            job = Job(sequence, head, first, begin, tiles, span.start, queries, keys)
            _post(rings.jobs, number, job)
            turn = _push_job(rings, call, job, spans, number, turn, BUILD)
            number += 1
        ticket += gl.num_programs(0)
        if call.tickets != 0:
            counter = call.tickets.to(gl.pointer_type(gl.int32))
            ticket = gl.num_programs(0) + gl.atomic_add(counter, 1, sem="relaxed")
    _post(rings.jobs, number, Job(0, 0, 0, 0, 0, 0, 0, 0))


@gluon.jit
def outer_span(job: gl.tuple, BUILD: gl.constexpr) -> gl.tuple:
    return Span(job.sequence, job.start, job.keys if BUILD.by_keys else job.queries)
