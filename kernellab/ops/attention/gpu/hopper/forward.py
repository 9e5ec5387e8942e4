"""FlashAttention-3's forward pass. The arithmetic is that of `attend` in `../kernels.py`.

What is new is who does it, and when. A loader warp fetches tiles ahead. Each warp group takes the softmax of
one tile's scores while the tensor cores multiply the weights of the tile before by their values: the paper's
algorithm 2. `plan.py` names the fields of `call` and `BUILD`.
"""

from typing import Any, NamedTuple

import torch

from kernellab.ops.attention.gpu.hopper.groups import (
    as_factor,
    finish,
    finish_adding,
    send_rows,
    pass_turn,
    run_groups,
    scaled,
    start_adding,
    start_scores,
    store_rows,
    sums_layout,
    wait_turn,
    zero_margins,
    zeros,
)
from kernellab.ops.attention.gpu.hopper.scheduler import GROUP_ROWS, corner_of, outer_span, take_job
from kernellab.ops.attention.gpu.hopper.rings import release, take_tile, wait_for
from kernellab.ops.attention.gpu.tiles import INFINITY, LOG2_E, find_band, matrix, row_pair
from kernellab.runtime.compat.gluon import gl, gluon, tma

_LOWEST = gl.constexpr(torch.finfo(torch.float32).min)


@gluon.jit
def attend_on_hopper(call: gl.tuple, BUILD: gl.constexpr) -> None:
    zero_margins(call, call.addresses.output, call.strides.output, call.sizes.value_dim, 0, BUILD)
    run_groups(call, _attend_rows, BUILD)


@gluon.jit
def hide(
    tile: gl.tensor,
    first: gl.tensor,
    block: gl.tensor,
    band: gl.tuple,
    stop: gl.tensor,
    hidden: gl.tensor,
    BUILD: gl.constexpr,
) -> gl.tensor:
    """Put `hidden` outside the band, and from column `stop` on. Most tiles hold no such place."""
    LAYOUT: gl.constexpr = tile.type.layout
    lowest, highest = band.lowest + (first - block), gl.minimum(band.highest, stop) + (first - block)
    reaches_out = gl.minimum(highest, stop - 1 - block) < BUILD.inner - 1
    if BUILD.windowed:
        reaches_out |= lowest + GROUP_ROWS - 1 > 0
    if reaches_out:
        rows = gl.arange(0, GROUP_ROWS, gl.SliceLayout(1, LAYOUT))[:, None]
        columns = gl.arange(0, BUILD.inner, gl.SliceLayout(0, LAYOUT))[None, :]
        visible = columns <= gl.minimum(rows + highest, stop - 1 - block)
        if BUILD.windowed:
            visible &= columns >= rows + lowest
        tile = gl.where(visible, tile, hidden)
    return tile


class Softmax(NamedTuple):
    """The online softmax of a warp group's rows, after some tile."""

    weights: Any
    """That tile's. They are yet to be multiplied by its values."""
    row_max: Any
    row_sum: Any
    decay: Any
    """What the earlier tiles' output is to be multiplied by."""


@gluon.jit
def _no_softmax(BUILD: gl.constexpr) -> gl.tuple:
    row_sum = gl.zeros([GROUP_ROWS], gl.float32, gl.SliceLayout(1, sums_layout(BUILD.inner)))
    return Softmax(0, row_sum + _LOWEST, row_sum, 0)


@gluon.jit
def _softmax(
    scores: gl.tensor,
    before: gl.tuple,
    call: gl.tuple,
    job: gl.tuple,
    group: gl.tensor,
    block: gl.tensor,
    BUILD: gl.constexpr,
) -> gl.tuple:
    band, factor = find_band(call.terms, job.queries, job.keys, BUILD), call.terms.scale * LOG2_E
    scores = hide(scores, job.first + group * GROUP_ROWS, block, band, job.keys, -INFINITY, BUILD)
    row_max = gl.maximum(before.row_max, gl.max(scores, 1) * factor)
    weights, decay = gl.exp2(scores * factor - row_max[:, None]), gl.exp2(before.row_max - row_max)
    return Softmax(weights, row_max, before.row_sum * decay + gl.sum(weights, 1), decay)


@gluon.jit
def _open(
    rings: gl.tuple,
    call: gl.tuple,
    job: gl.tuple,
    group: gl.tensor,
    number: gl.tensor,
    turn: gl.tensor,
    BUILD: gl.constexpr,
) -> gl.tuple:
    """The softmax of a job's first tile, with nothing else in flight."""
    query = take_tile(rings.outer[0], number * BUILD.groups + group, job.tiles > 0)
    scores = finish(start_scores(query, take_tile(rings.inner[0], turn, job.tiles > 0)), 0)
    release(rings.inner[0], turn)
    softmax = _softmax(scores, _no_softmax(BUILD), call, job, group, job.begin, BUILD)
    return Softmax(as_factor(softmax.weights, BUILD), softmax.row_max, softmax.row_sum, softmax.decay)


@gluon.jit
def _step(
    rings: gl.tuple,
    call: gl.tuple,
    job: gl.tuple,
    group: gl.tensor,
    block: gl.tensor,
    turn: gl.tensor,
    query: gl.tuple,
    weights: gl.tensor,
    output: gl.tuple,
    before: gl.tuple,
    BUILD: gl.constexpr,
) -> gl.tuple:
    """Add the `weights` times this turn's values to the `output`, and meanwhile take the next turn's softmax."""
    keys, values = rings.inner
    key = take_tile(keys, turn + 1, job.tiles > 0)
    wait_turn(group, BUILD)
    pending = start_scores(query, key)
    adding = start_adding(weights, take_tile(values, turn), output)
    pass_turn(group, BUILD)
    scores = finish(pending, len(adding) if BUILD.overlap else 0)
    release(keys, turn + 1)
    softmax = _softmax(scores, before, call, job, group, block, BUILD)
    if BUILD.overlap:
        # This wait is long over. But it is a branch, across which the assembler cannot hoist the next one.
        wait_for(values, turn)
    output = finish_adding(adding, weights)
    release(values, turn)
    return output, Softmax(as_factor(softmax.weights, BUILD), softmax.row_max, softmax.row_sum, softmax.decay)


@gluon.jit
def _attend_rows(rings: gl.tuple, call: gl.tuple, group: gl.tensor, BUILD: gl.constexpr) -> None:
    """One warp group's 64 queries, of every job that the scheduler draws."""
    queries, values, number, turn = rings.outer[0], rings.inner[1], 0, 0
    if group == BUILD.groups - 1:
        pass_turn(group, BUILD)
    job = take_job(rings.jobs, number)
    softmax = _open(rings, call, job, group, number, turn, BUILD)
    while job.tiles > 0:
        mine, output = number * BUILD.groups + group, zeros(values)
        query = take_tile(queries, mine)
        for block in range(job.begin + BUILD.inner, job.begin + job.tiles * BUILD.inner, BUILD.inner):
            output, softmax = _step(
                rings, call, job, group, block, turn, query, softmax.weights, output, softmax, BUILD
            )
            output, turn = scaled(output, softmax.decay), turn + 1
        release(queries, mine)

        if BUILD.across:
            following = take_job(rings.jobs, number + 1)
            query = take_tile(queries, mine + BUILD.groups, following.tiles > 0)
            output, opened = _step(
                rings,
                call,
                following,
                group,
                following.begin,
                turn,
                query,
                softmax.weights,
                output,
                _no_softmax(BUILD),
                BUILD,
            )
            _store(rings, call, job, group, output, softmax, BUILD)
        else:
            output = finish_adding(
                start_adding(softmax.weights, take_tile(values, turn), output), softmax.weights
            )
            release(values, turn)
            _store(rings, call, job, group, output, softmax, BUILD)
            following = take_job(rings.jobs, number + 1)
            opened = _open(rings, call, following, group, number + 1, turn + 1, BUILD)
        job, softmax, number, turn = following, opened, number + 1, turn + 1
    if BUILD.tma_store:
        tma.store_wait(0)
    if group == 0:
        wait_turn(group, BUILD)


@gluon.jit
def _store(
    rings: gl.tuple,
    call: gl.tuple,
    job: gl.tuple,
    group: gl.tensor,
    output: gl.tuple,
    softmax: gl.tuple,
    BUILD: gl.constexpr,
) -> None:
    addresses, strides, span, row_sum = call.addresses, call.strides, outer_span(job, BUILD), softmax.row_sum
    first = job.first + group * GROUP_ROWS
    output = scaled(output, gl.where(row_sum == 0, 0.0, 1 / row_sum))
    if BUILD.tma_store:
        send_rows(
            rings.results[0], call.maps.results[0], group, corner_of(span, job.head, first, call.grid), output
        )
    else:
        store_rows(
            matrix(addresses.output, strides.output, span, job.head, call.sizes.value_dim, BUILD),
            first,
            output,
            1.0,
        )
    if addresses.statistics != 0:
        rows = first + gl.arange(0, GROUP_ROWS, row_sum.type.layout)
        row_maxes, log_sums = row_pair(addresses.statistics, strides.statistics, span, job.head)
        log_sum = gl.where(row_sum == 0, INFINITY, gl.log2(row_sum) + softmax.row_max)
        gl.store(row_maxes + rows, 0.0, rows < job.queries)
        gl.store(log_sums + rows, log_sum, rows < job.queries)
