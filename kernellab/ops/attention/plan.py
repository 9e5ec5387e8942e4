"""From the layouts of a call to a frozen plan of its forward or its backward pass."""

from collections.abc import Sequence
from typing import NamedTuple

from kernellab.ops.attention.cpu.plan import Loop, plan_loop
from kernellab.ops.attention.gpu.plan import Launch, plan_launches
from kernellab.ops.attention.gpu.tile_sizes import Card, card_of
from kernellab.ops.attention.problem import Options, Problem
from kernellab.ops.attention.walk import Walk, gradient_layouts, laid_out_like, make_walk, statistics_layout
from kernellab.runtime.backends import backend_name
from kernellab.runtime.layout import Layout


class Plan(NamedTuple):
    problem: Problem
    options: Options
    backend: str
    results: tuple[Layout, ...]
    """The output and its statistics; or the three gradients and the terms that their kernels share."""
    walk: Walk
    work: Loop | tuple[Launch, ...] | None
    """None if the output is empty, or on the meta device."""


def plan_attention(
    problem: Problem,
    options: Options,
    inputs: Sequence[Layout],
    saved: Sequence[Layout] = (),
    *,
    tf32: bool = False,
    card: Card | None = None,
) -> Plan:
    """`saved` makes it a backward pass: the output, its statistics and its gradient."""
    statistics = statistics_layout(problem, options)
    if saved:
        results = (*gradient_layouts(problem, options, inputs), statistics)
    else:
        results = (laid_out_like(inputs[0], problem.result_shape), statistics)
    walk = make_walk(problem, options, inputs, (*saved, *results))
    backend = backend_name(problem.device)
    work: Loop | tuple[Launch, ...] | None
    if backend == "meta" or 0 in problem.result_shape or walk.sequences == 0:
        work = None
    elif backend == "cpu":
        work = plan_loop(problem, options, walk)
    else:
        work = plan_launches(problem, options, walk, card or card_of(problem.device), tf32)
    return Plan(problem, options, backend, results, walk, work)
