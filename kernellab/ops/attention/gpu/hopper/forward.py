"""FlashAttention-3's forward pass. The arithmetic is that of `attend` in `../kernels.py`.

What is new is who does it, and when. A loader warp fetches tiles ahead. Each warp group takes the softmax of
one tile's scores while the tensor cores multiply the weights of the tile before by their values: the paper's
algorithm 2. `plan.py` names the fields of `call` and `BUILD`.
"""

import torch

from kernellab.ops.attention.gpu.hopper.groups import (
    as_factor,
    finish,
    finish_adding,
    in_registers,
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
from kernellab.ops.attention.gpu.hopper.loader import GROUP_ROWS, outer_span, take_job
from kernellab.ops.attention.gpu.hopper.rings import release, take_tile, wait_for
from kernellab.ops.attention.gpu.tiles import INFINITY, LOG2_E, find_band, matrix, row_pair
from kernellab.runtime.compat.gluon import gl, gluon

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


@gluon.jit
def _softmax(scores: gl.tensor, row_max: gl.tensor, row_sum: gl.tensor, factor: gl.tensor) -> gl.tuple:
    new_max = gl.maximum(row_max, gl.max(scores, 1) * factor)
    weights, decay = gl.exp2(scores * factor - new_max[:, None]), gl.exp2(row_max - new_max)
    return weights, new_max, row_sum * decay + gl.sum(weights, 1), decay


@gluon.jit
def _attend_rows(rings: gl.tuple, call: gl.tuple, group: gl.tensor, BUILD: gl.constexpr) -> None:
    """One warp group's 64 queries, of every job that the loader draws."""
    ROWS: gl.constexpr = gl.SliceLayout(1, sums_layout(BUILD.inner))
    queries, keys, values = rings.outer[0], rings.inner[0], rings.inner[1]
    factor, number, turn = call.terms.scale * LOG2_E, 0, 0
    if group == BUILD.groups - 1:
        pass_turn(group, BUILD)
    job = take_job(rings.jobs, number)
    while job.tiles > 0:
        first, mine = job.first + group * GROUP_ROWS, number * BUILD.groups + group
        band = find_band(call.terms, job.queries, job.keys, BUILD)
        query = take_tile(queries, mine)
        if BUILD.in_registers:
            query = in_registers(query, BUILD)
            release(queries, mine)

        scores = finish(start_scores(query, take_tile(keys, turn)), 0)
        release(keys, turn)
        scores = hide(scores, first, job.begin, band, job.keys, -INFINITY, BUILD)
        row_max, row_sum = (
            gl.full([GROUP_ROWS], _LOWEST, gl.float32, ROWS),
            gl.zeros([GROUP_ROWS], gl.float32, ROWS),
        )
        fresh, row_max, row_sum, decay = _softmax(scores, row_max, row_sum, factor)
        weights, output = as_factor(fresh, BUILD), zeros(values)
        for block in range(job.begin + BUILD.inner, job.begin + job.tiles * BUILD.inner, BUILD.inner):
            key = take_tile(keys, turn + 1)
            wait_turn(group, BUILD)
            pending = start_scores(query, key)
            if BUILD.late_decay:
                output = scaled(output, decay)
            adding = start_adding(weights, take_tile(values, turn), output)
            pass_turn(group, BUILD)
            scores = finish(pending, len(adding) if BUILD.overlap else 0)
            release(keys, turn + 1)
            scores = hide(scores, first, block, band, job.keys, -INFINITY, BUILD)
            fresh, row_max, row_sum, decay = _softmax(scores, row_max, row_sum, factor)
            if BUILD.overlap:
                wait_for(values, turn)
            output = finish_adding(adding, weights)
            release(values, turn)
            weights = as_factor(fresh, BUILD)
            if not BUILD.late_decay:
                output = scaled(output, decay)
            turn += 1
        if not BUILD.in_registers:
            release(queries, mine)
        if BUILD.late_decay:
            output = scaled(output, decay)
        output = finish_adding(start_adding(weights, take_tile(values, turn), output), weights)
        release(values, turn)

        span = outer_span(job, BUILD)
        target = matrix(
            call.addresses.output, call.strides.output, span, job.head, call.sizes.value_dim, BUILD
        )
        store_rows(target, first, scaled(output, gl.where(row_sum == 0, 0.0, 1 / row_sum)), 1.0)
        if call.addresses.statistics != 0:
            rows = first + gl.arange(0, GROUP_ROWS, ROWS)
            row_maxes, log_sums = row_pair(call.addresses.statistics, call.strides.statistics, span, job.head)
            gl.store(row_maxes + rows, 0.0, rows < job.queries)
            gl.store(
                log_sums + rows,
                gl.where(row_sum == 0, INFINITY, gl.log2(row_sum) + row_max),
                rows < job.queries,
            )
        number, turn = number + 1, turn + 1
        job = take_job(rings.jobs, number)
    if group == 0:
        wait_turn(group, BUILD)
