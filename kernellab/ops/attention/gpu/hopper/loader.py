"""The loader: the warp of a program that fetches each job's inner tiles, as far ahead as there is room."""

from kernellab.ops.attention.gpu.hopper.rings import push_tile, push_vectors, release
from kernellab.ops.attention.gpu.hopper.scheduler import corner_of, read_job
from kernellab.ops.attention.gpu.jobs import find_spans
from kernellab.ops.attention.gpu.tiles import row_pair
from kernellab.runtime.compat.gluon import gl, gluon

_LEAD = gl.constexpr(3)
"""The next job is drawn so many tiles before this one ends."""


@gluon.jit
def load(shared: gl.tuple, call: gl.tuple, BUILD: gl.constexpr) -> None:
    number, turn, group = 0, 0, call.sizes.group
    job = read_job(shared.loader_jobs, number, 1)
    while job.tiles > 0:
        spans = find_spans(call.bounds, call.steps, call.sizes, job.sequence)
        if BUILD.by_keys:
            sides, first_head, heads = (spans.query, spans.query), job.head * group, group
        else:
            sides, first_head, heads = (spans.key, spans.value), job.head // group, 1
        near_the_end = turn + gl.maximum(heads * job.tiles - _LEAD, 0)
        for head in range(first_head, first_head + heads):
            for block in range(job.begin, job.begin + job.tiles * BUILD.inner, BUILD.inner):
                if turn == near_the_end:
                    release(shared.loader_jobs, number)  # The scheduler now draws the next job.
                for at in gl.static_range(2):
                    corner = corner_of(sides[at], head, block, call.grid)
                    push_tile(shared.inner[at], turn, call.maps.inner[at], corner)
                if BUILD.by_keys:
                    _push_row_terms(shared.row_terms, turn, call, spans.query, head, block)
                turn += 1
        number += 1
        job = read_job(shared.loader_jobs, number, 1)


@gluon.jit
def _push_row_terms(
    ring: gl.tuple, turn: gl.tensor, call: gl.tuple, span: gl.tuple, head: gl.tensor, block: gl.tensor
) -> None:
    """Not by the copy engine, as a ragged sequence's terms need not start at a multiple of 16 bytes."""
    rows = block + gl.arange(0, ring.buffers[0].shape[1], gl.BlockedLayout([1], [32], [1], [0]))
    deltas, log_sums = row_pair(call.addresses.row_terms, call.strides.row_terms, span, head)
    inside = rows < span.length
    push_vectors(ring, turn, (gl.load(deltas + rows, inside, 0.0), gl.load(log_sums + rows, inside, 0.0)))
