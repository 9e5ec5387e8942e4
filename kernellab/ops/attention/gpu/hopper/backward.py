"""The backward pass on Hopper. The arithmetic is that of the two kernels in `../kernels.py`.

FlashAttention-3 takes five products for each pair of tiles, and adds to dQ atomically. These two kernels take
seven, so that every sum has one owner and every run gives the same bits.
"""

from kernellab.ops.attention.gpu.hopper.groups import (
    as_factor,
    finish,
    finish_adding,
    hide,
    hide_transposed,
    start_adding,
    start_scores,
    sums_layout,
    zeros,
)
from kernellab.ops.attention.gpu.hopper.program import run_program
from kernellab.ops.attention.gpu.hopper.results import memory_layout, pointers_into, store_rows, zero_margins
from kernellab.ops.attention.gpu.hopper.rings import read_vector, release, take_tile, wait_for
from kernellab.ops.attention.gpu.hopper.scheduler import GROUP_ROWS, GROUPS, outer_span, take_job
from kernellab.ops.attention.gpu.tiles import INFINITY, LOG2_E, matrix, row_pair
from kernellab.ops.attention.gpu.visibility import find_band
from kernellab.runtime.compat.gluon import gl, gluon


@gluon.jit
def query_gradients_on_hopper(call: gl.tuple, BUILD: gl.constexpr) -> None:
    zero_margins(call, call.addresses.query_gradient, call.strides.query_gradient, call.sizes.dim, 0, BUILD)
    run_program(call, _query_rows, BUILD)


@gluon.jit
def key_gradients_on_hopper(call: gl.tuple, BUILD: gl.constexpr) -> None:
    addresses, strides = call.addresses, call.strides
    if BUILD.for_key:
        zero_margins(call, addresses.key_gradient, strides.key_gradient, call.sizes.dim, 1, BUILD)
    if BUILD.for_value:
        zero_margins(call, addresses.value_gradient, strides.value_gradient, call.sizes.value_dim, 2, BUILD)
    run_program(call, _key_rows, BUILD)


@gluon.jit
def _find_row_terms(call: gl.tuple, job: gl.tuple, first: gl.tensor, BUILD: gl.constexpr) -> gl.tuple:
    """`delta` and `log_sum` of a group's queries. They are also stored, for the keys' kernel."""
    ROWS: gl.constexpr = gl.SliceLayout(1, sums_layout(BUILD.inner))
    addresses, strides, span, dim = call.addresses, call.strides, outer_span(job, BUILD), call.sizes.value_dim
    rows = first + gl.arange(0, GROUP_ROWS, ROWS)
    row_maxes, log_sums = row_pair(addresses.statistics, strides.statistics, span, job.head)
    row_max = gl.load(row_maxes + rows * strides.statistics.token, rows < job.queries, 0.0)
    log_sum = gl.load(log_sums + rows * strides.statistics.token, rows < job.queries, INFINITY)
    output = matrix(addresses.output, strides.output, span, job.head, dim, BUILD)
    output_gradient = matrix(addresses.output_gradient, strides.output_gradient, span, job.head, dim, BUILD)
    products = gl.zeros([GROUP_ROWS, 64], gl.float32, memory_layout())
    for column in gl.static_range(0, gl.constexpr(BUILD.value_columns), 64):
        left, inside = pointers_into(output, first, column)
        right, _ = pointers_into(output_gradient, first, column)
        products += gl.load(left, inside, 0.0).to(gl.float32) * gl.load(right, inside, 0.0).to(gl.float32)
    delta = gl.convert_layout(gl.sum(products, 1), ROWS)
    log_sum = gl.where(log_sum == INFINITY, log_sum, log_sum + row_max * LOG2_E)
    deltas, log_sums = row_pair(addresses.row_terms, strides.row_terms, span, job.head)
    gl.store(deltas + rows, delta, rows < job.queries)
    gl.store(log_sums + rows, log_sum, rows < job.queries)
    return delta, log_sum


@gluon.jit
def _query_rows(shared: gl.tuple, call: gl.tuple, group: gl.tensor, BUILD: gl.constexpr) -> None:
    """`dQ = (P * (dP - delta)) @ K * scale` for one warp group's queries. P is made while dP is in flight."""
    queries, output_gradients = shared.outer
    keys, values = shared.inner
    factor, number, turn = call.terms.scale * LOG2_E, 0, 0
    job = take_job(shared.jobs, number)
    while job.tiles > 0:
        first, mine = job.first + group * GROUP_ROWS, number * GROUPS + group
        band = find_band(call.terms, job.queries, job.keys, BUILD)
        delta, log_sum = _find_row_terms(call, job, first, BUILD)
        query, output_gradient = take_tile(queries, mine), take_tile(output_gradients, mine)
        query_gradient = zeros(keys)
        for block in range(job.begin, job.begin + job.tiles * BUILD.inner, BUILD.inner):
            key, value = take_tile(keys, turn), take_tile(values, turn)
            scores, pending = start_scores(query, key), start_scores(output_gradient, value)
            weights = gl.exp2(finish(scores, len(value)) * factor - log_sum[:, None])
            weights = hide(weights, first, block, band, job.keys, 0.0, BUILD)
            weight_gradients = finish(pending, 0)
            score_gradients = as_factor(weights * (weight_gradients - delta[:, None]), BUILD)
            adding = start_adding(score_gradients, key, query_gradient)
            release(values, turn)
            query_gradient = finish_adding(adding, score_gradients)
            release(keys, turn)
            turn += 1
        release(queries, mine)
        release(output_gradients, mine)

        store_rows(shared, call, job, group, [piece * call.terms.scale for piece in query_gradient], 0, BUILD)
        number += 1
        job = take_job(shared.jobs, number)


@gluon.jit
def _key_rows(shared: gl.tuple, call: gl.tuple, group: gl.tensor, BUILD: gl.constexpr) -> None:
    """`dV = P.T @ dO` and `dK = dS.T @ Q * scale` for one warp group's keys, or only one of the two."""
    COLUMNS: gl.constexpr = gl.SliceLayout(0, sums_layout(BUILD.inner))
    queries, output_gradients = shared.inner
    factor, number, turn = call.terms.scale * LOG2_E, 0, 0
    job = take_job(shared.jobs, number)
    while job.tiles > 0:
        first, mine = job.first + group * GROUP_ROWS, number * GROUPS + group
        band = find_band(call.terms, job.queries, job.keys, BUILD)
        key = take_tile(shared.outer[0], mine)
        if BUILD.for_key:
            value, key_gradient = take_tile(shared.outer[1], mine), zeros(queries)
        if BUILD.for_value:
            value_gradient = zeros(output_gradients)
        for _ in range(call.sizes.group):
            for block in range(job.begin, job.begin + job.tiles * BUILD.inner, BUILD.inner):
                query, output_gradient = take_tile(queries, turn), take_tile(output_gradients, turn)
                scores = start_scores(key, query)
                if BUILD.for_key:
                    pending = start_scores(value, output_gradient)
                wait_for(shared.row_terms, turn)
                log_sum = read_vector(shared.row_terms, turn, 1, COLUMNS)[None, :]
                weights = gl.exp2(finish(scores, len(output_gradient) * BUILD.for_key) * factor - log_sum)
                weights = hide_transposed(weights, first, block, band, job.keys, BUILD)
                if BUILD.for_key:
                    delta = read_vector(shared.row_terms, turn, 0, COLUMNS)[None, :]
                    score_gradients = as_factor(weights * (finish(pending, 0) - delta), BUILD)
                    adding_to_key = start_adding(score_gradients, query, key_gradient)
                if BUILD.for_value:
                    rounded = as_factor(weights, BUILD)
                    adding_to_value = start_adding(rounded, output_gradient, value_gradient)
                release(shared.row_terms, turn)
                if BUILD.for_value:
                    value_gradient = finish_adding(adding_to_value, rounded)
                if BUILD.for_key:
                    key_gradient = finish_adding(adding_to_key, score_gradients)
                release(queries, turn)
                release(output_gradients, turn)
                turn += 1
        for at in gl.static_range(len(shared.outer)):
            release(shared.outer[at], mine)

        if BUILD.for_key:
            store_rows(
                shared, call, job, group, [piece * call.terms.scale for piece in key_gradient], 0, BUILD
            )
        if BUILD.for_value:
            store_rows(shared, call, job, group, value_gradient, len(queries.buffers) * BUILD.for_key, BUILD)
        number += 1
        job = take_job(shared.jobs, number)
