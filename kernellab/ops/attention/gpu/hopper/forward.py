"""FlashAttention-3's forward pass. The arithmetic is that of `attend` in `../kernels.py`.

What is new is who does it, and when. Other warps fetch the tiles ahead. A warp group takes the softmax of one
tile's scores while the tensor cores multiply the weights of the tile before by their values: the paper's
algorithm 2. `launch.py` names the fields of `call`, and `plan.py` those of `BUILD`.
"""

import torch

from kernellab.ops.attention.gpu.hopper.groups import (
    as_factor,
    by_row,
    finish,
    finish_adding,
    hide,
    new_sums,
    scaled,
    start_adding,
    start_scores,
    sums_layout,
    zeros,
)
from kernellab.ops.attention.gpu.hopper.program import run_program
from kernellab.ops.attention.gpu.hopper.results import store_rows, zero_margins
from kernellab.ops.attention.gpu.hopper.rings import release, take_tile, wait_for
from kernellab.ops.attention.gpu.hopper.scheduler import GROUP_ROWS, GROUPS, outer_span, take_job
from kernellab.ops.attention.gpu.tiles import INFINITY, LOG2_E, row_pair
from kernellab.ops.attention.gpu.visibility import find_band
from kernellab.runtime.compat.gluon import gl, gluon

_LOWEST = gl.constexpr(torch.finfo(torch.float32).min)


@gluon.jit
def attend_on_hopper(call: gl.tuple, BUILD: gl.constexpr) -> None:
    zero_margins(call, call.addresses.output, call.strides.output, call.sizes.value_dim, 0, BUILD)
    run_program(call, attend_rows, BUILD)


@gluon.jit
def attend_rows(shared: gl.tuple, call: gl.tuple, group: gl.tensor, BUILD: gl.constexpr) -> None:
    """One warp group's 64 queries, of every job that the scheduler draws."""
    ROWS: gl.constexpr = gl.SliceLayout(1, sums_layout(BUILD.inner))
    queries, keys, values = shared.outer[0], shared.inner[0], shared.inner[1]
    factor, number, turn = call.terms.scale * LOG2_E, 0, 0
    job = take_job(shared.jobs, number)
    while job.tiles > 0:
        first, mine = job.first + group * GROUP_ROWS, number * GROUPS + group
        band, query = find_band(call.terms, job.queries, job.keys, BUILD), take_tile(queries, mine)

        scores = finish(start_scores(query, take_tile(keys, turn)), 0)
        release(keys, turn)
        scores = hide(scores, first, job.begin, band, job.keys, -INFINITY, BUILD)
        row_max = gl.full([GROUP_ROWS], _LOWEST, gl.float32, ROWS)
        fresh, row_max, row_sums, decay = _softmax(scores, row_max, new_sums(8), factor)
        weights, output = as_factor(fresh, BUILD), zeros(values)
        for block in range(job.begin + BUILD.inner, job.begin + job.tiles * BUILD.inner, BUILD.inner):
            pending = start_scores(query, take_tile(keys, turn + 1))
            adding = start_adding(weights, take_tile(values, turn), output)
            scores = finish(pending, len(adding) if BUILD.overlap else 0)
            release(keys, turn + 1)
            scores = hide(scores, first, block, band, job.keys, -INFINITY, BUILD)
            fresh, row_max, row_sums, decay = _softmax(scores, row_max, row_sums, factor)
            # Long over, but a branch: without one the assembler moves the next wait above the softmax.
            wait_for(values, turn)
            output = finish_adding(adding, weights)
            release(values, turn)
            weights, output, turn = as_factor(fresh, BUILD), scaled(output, decay), turn + 1
        release(queries, mine)
        output = finish_adding(start_adding(weights, take_tile(values, turn), output), weights)
        release(values, turn)

        row_sum = gl.convert_layout(gl.sum(row_sums, 1), ROWS, True)
        store_rows(
            shared, call, job, group, scaled(output, gl.where(row_sum == 0, 0.0, 1 / row_sum)), 0, BUILD
        )
        if call.addresses.statistics != 0:
            rows, span = first + gl.arange(0, GROUP_ROWS, ROWS), outer_span(job, BUILD)
            row_maxes, log_sums = row_pair(call.addresses.statistics, call.strides.statistics, span, job.head)
            log_sum = gl.where(row_sum == 0, INFINITY, gl.log2(row_sum) + row_max)
            gl.store(row_maxes + rows, 0.0, rows < job.queries)
            gl.store(log_sums + rows, log_sum, rows < job.queries)
        number, turn = number + 1, turn + 1
        job = take_job(shared.jobs, number)


@gluon.jit
def _softmax(scores: gl.tensor, row_max: gl.tensor, row_sums: gl.tensor, factor: gl.tensor) -> gl.tuple:
    """One step of the online softmax.

    Every eighth column lies in the same thread. So a row keeps eight sums, and its threads need not trade
    them before the job ends.
    """
    new_max = gl.maximum(row_max, gl.max(scores, 1) * factor)
    weights, decay = gl.exp2(scores * factor - new_max[:, None]), gl.exp2(row_max - new_max)
    sums = gl.sum(weights.reshape([GROUP_ROWS, weights.shape[1] // 8, 8]), 1)
    row_sums = row_sums * by_row(decay, row_sums) + gl.convert_layout(sums, row_sums.type.layout, True)
    return weights, new_max, row_sums, decay
