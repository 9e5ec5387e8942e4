"""The scheduler: the warp of a program that draws its jobs, and fetches their outer tiles ahead of time.

Programs are persistent, one to a multiprocessor. A job is an outer tile of one head. Each warp group holds 64
of its rows, and all of them read every inner tile.
"""

from typing import Any, NamedTuple

from kernellab.ops.attention.gpu.hopper import guards, plan
from kernellab.ops.attention.gpu.hopper.rings import (
    Corner,
    claim,
    push_tile,
    push_vectors,
    read_vector,
    release,
    wait_for,
)
from kernellab.ops.attention.gpu.jobs import Span, find_spans, read_listing
from kernellab.ops.attention.gpu.tiles import matrix
from kernellab.ops.attention.gpu.visibility import find_band, find_keys, find_queries
from kernellab.runtime.compat.gluon import gl, gluon

GROUPS, GROUP_ROWS = gl.constexpr(plan.GROUPS), gl.constexpr(plan.GROUP_ROWS)
JOB_WORDS = gl.constexpr(8)
_FAR = gl.constexpr(guards.MOST_TOKENS)
_LINE = gl.constexpr(64)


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


@gluon.jit
def schedule(shared: gl.tuple, call: gl.tuple, BUILD: gl.constexpr) -> None:
    """Draw tickets from a counter until none is left. Which program gets a job does not change its bits."""
    grid, ticket, number = call.grid, gl.program_id(0), 0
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
        if (sequence >= 0) & (first >= 0) & (first < span.length):
            # Rows that see nothing still get their zeros, from one tile that is all hidden.
            tiles = gl.maximum(gl.cdiv(stop - begin, BUILD.inner), 1)
            job = Job(sequence, head, first, begin, tiles, span.start, queries, keys)
            _post(shared, number, job)
            _push_outer(shared, call, job, spans, number, BUILD)
            number += 1
            # Drawn any earlier, a job might wait here while another program stands idle.
            claim(shared.loader_jobs, number)
        ticket += gl.num_programs(0)
        if call.tickets != 0:
            counter = call.tickets.to(gl.pointer_type(gl.int32))
            ticket = gl.num_programs(0) + gl.atomic_add(counter, 1, sem="relaxed")
    _post(shared, number, Job(0, 0, 0, 0, 0, 0, 0, 0))


@gluon.jit
def _find_tile(call: gl.tuple, ticket: gl.tensor) -> gl.tuple:
    """The sequence, the head, and the tile's rank in the sequence.

    A plane's tiles are taken in a row, so that they run at once and share each read of an inner tile.
    The last few planes are taken side by side, longest tiles first, so that all programs end together.
    """
    grid, ticket = call.grid, ticket.to(gl.uint32)
    together, slots, heads = grid.together.to(gl.uint32), grid.slots.to(gl.uint32), grid.heads.to(gl.uint32)
    alone = grid.planes.to(gl.uint32) - together
    plane, slot = ticket // slots, ticket % slots
    if plane >= alone:
        plane, slot = alone + (ticket - alone * slots) % together, (ticket - alone * slots) // together
    sequence, rank = (plane // heads).to(gl.int32), slot.to(gl.int32)
    if call.extras.listing != 0:
        sequence, rank = read_listing(call.extras.listing, rank)
    return sequence, (plane % heads).to(gl.int32), rank


@gluon.jit
def _push_outer(
    shared: gl.tuple, call: gl.tuple, job: gl.tuple, spans: gl.tuple, number: gl.tensor, BUILD: gl.constexpr
) -> None:
    """With one stage there is no room until the last job is nearly done, so the tiles first go to L2."""
    addresses, strides, sizes = call.addresses, call.strides, call.sizes
    if BUILD.by_keys:
        sides = spans.key, spans.value
        _prefetch(job, addresses.key, strides.key, spans.key, sizes.dim, BUILD)
        if BUILD.for_key:
            _prefetch(job, addresses.value, strides.value, spans.value, sizes.value_dim, BUILD)
    else:
        sides = spans.query, spans.query
        _prefetch(job, addresses.query, strides.query, spans.query, sizes.dim, BUILD)
        if len(call.maps.outer) > 1:
            _prefetch(job, addresses.output, strides.output, spans.query, sizes.value_dim, BUILD)
            _prefetch(
                job, addresses.output_gradient, strides.output_gradient, spans.query, sizes.value_dim, BUILD
            )
    for group in range(GROUPS):
        for at in gl.static_range(len(call.maps.outer)):
            corner = corner_of(sides[at], job.head, job.first + group * GROUP_ROWS, call.grid)
            push_tile(shared.outer[at], number * GROUPS + group, call.maps.outer[at], corner)


@gluon.jit
def _prefetch(
    job: gl.tuple, address: gl.tensor, strides: gl.tuple, span: gl.tuple, dim: gl.tensor, BUILD: gl.constexpr
) -> None:
    source = matrix(address, strides, span, job.head, dim, BUILD)
    lanes = gl.arange(0, 32, gl.BlockedLayout([1], [32], [1], [0]))
    for first in range(job.first, job.first + BUILD.outer, 32):
        rows = source.pointer + gl.minimum(first + lanes, source.rows - 1).to(gl.int64) * source.row_stride
        for column in range(0, source.vectors * BUILD.vector, _LINE):
            gl.inline_asm_elementwise(
                "prefetch.global.L2 [$1]; mov.u32 $0, 0;", "=r,l", [rows + column], gl.int32, False, 1
            )


@gluon.jit
def corner_of(span: gl.tuple, head: gl.tensor, row: gl.tensor, grid: gl.tuple) -> gl.tuple:
    """A ragged sequence is found by its end, so that rows past it are outside the map: see `launch`."""
    is_ragged = grid.is_ragged != 0
    sequence = gl.where(is_ragged, span.start + span.length, span.sequence)
    return Corner(
        gl.where(is_ragged, _FAR, 0), sequence, head, row + gl.where(is_ragged, _FAR - span.length, 0)
    )


@gluon.jit
def _post(shared: gl.tuple, number: gl.tensor, job: gl.tuple) -> None:
    places = gl.arange(0, JOB_WORDS, gl.BlockedLayout([JOB_WORDS], [32], [1], [0]))
    words = gl.zeros_like(places)
    for at in gl.static_range(len(job)):
        words = gl.where(places == at, job[at], words)
    push_vectors(shared.loader_jobs, number, (words,))
    push_vectors(shared.jobs, number, (words,))


@gluon.jit
def read_job(jobs: gl.tuple, number: gl.tensor, WARPS: gl.constexpr) -> gl.tuple:
    """Wait for the program's job of this number."""
    EVERY_THREAD: gl.constexpr = gl.BlockedLayout([JOB_WORDS], [32], [WARPS], [0])
    wait_for(jobs, number)
    words, places = read_vector(jobs, number, 0, EVERY_THREAD), gl.arange(0, JOB_WORDS, EVERY_THREAD)
    fields: gl.tuple = ()
    for at in gl.static_range(JOB_WORDS):
        fields += (gl.sum(gl.where(places == at, words, 0), 0),)
    return Job(*fields)


@gluon.jit
def take_job(jobs: gl.tuple, number: gl.tensor) -> gl.tuple:
    """For a warp group."""
    job = read_job(jobs, number, 4)
    release(jobs, number)
    return job


@gluon.jit
def outer_span(job: gl.tuple, BUILD: gl.constexpr) -> gl.tuple:
    return Span(job.sequence, job.start, job.keys if BUILD.by_keys else job.queries)
