"""From the layouts of a call to a frozen plan of its forward or its backward pass.

Both back ends plan from a `Geometry`. This module makes one for any call, and `general.py` for usual ones.
A backward pass takes the forward pass's tensors, then its output, its statistics and the output's gradient.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from kernellab.ops.attention.cpu.plan import KEY_TILE, QUERY_TILE, Loop, plan_loop
from kernellab.ops.attention.gpu.decoding.plan import Decoding, plan_decoding
from kernellab.ops.attention.gpu.hopper import plan as hopper
from kernellab.ops.attention.gpu.hopper.guards import HOPPER, Facts
from kernellab.ops.attention.gpu.plan import Launch, plan_launches
from kernellab.ops.attention.gpu.tile_sizes import card_of
from kernellab.ops.attention.guards import FUSED, NotFusedError, choose_path
from kernellab.ops.attention.operands import (
    FIRST_MATRIX,
    Geometry,
    Operands,
    Run,
    Sizes,
    gradient_layouts,
    laid_out_like,
    statistics_layout,
    terms_of,
)
from kernellab.ops.attention.problem import ABSENT, Options, Problem, Shape, describe, heads_first
from kernellab.runtime.backends import load_with_triton
from kernellab.runtime.explanation import Refusal, Step
from kernellab.runtime.gpu.scratch import clear
from kernellab.runtime.layout import ALIGNMENT, Layout, merge_dims
from kernellab.runtime.loading import load
from kernellab.runtime.plans import Call, Work

cpu_launcher = functools.cache(functools.partial(load, "kernellab.ops.attention.cpu.launch"))
gpu_launcher = functools.partial(load_with_triton, "kernellab.ops.attention.gpu.launch", "attention on a GPU")
decoding_launcher = functools.partial(
    load_with_triton, "kernellab.ops.attention.gpu.decoding.launch", "attention on a GPU"
)
hopper_launcher = functools.cache(functools.partial(load, "kernellab.ops.attention.gpu.hopper.launch"))


def describe_output(inputs: Sequence[Layout], options: Options) -> tuple[Layout, ...]:
    problem = _fused_problem(inputs, options)
    output = laid_out_like(inputs[0], problem.result_shape)
    return (output, statistics_layout(problem, options)) if options.keeps_statistics else (output,)


def describe_gradients(inputs: Sequence[Layout], options: Options) -> tuple[Layout, ...]:
    """Those of query, key and value, and the row terms."""
    problem = _fused_problem(inputs, options)
    statistics = statistics_layout(problem, options)
    output = problem.result_shape, problem.dtype
    for layout, expected in zip(
        inputs[-3:], (output, (statistics.shape, statistics.dtype), output), strict=True
    ):
        if (layout.shape, layout.dtype) != expected:
            raise RuntimeError(
                f"{options.name}(): the backward pass expected a tensor of {expected[1]} {expected[0]}, "
                f"but got {layout.dtype} {layout.shape}"
            )
    return *gradient_layouts(problem, options, inputs), statistics


def _fused_problem(inputs: Sequence[Layout], options: Options) -> Problem:
    problem = describe(inputs, options)
    if choose_path(problem) != FUSED:
        raise NotFusedError(f"{options.name}(): the fused kernels do not take this call")
    return problem


class Plan(NamedTuple):
    call: Call
    places: tuple[int, ...]
    """Where each address that a `Run` takes stands among the inputs and targets."""
    outer_dims: list[Shape]
    """Batch dims that do not merge with the innermost are looped over: a size, and each operand's bytes."""
    geometry: Geometry | None
    work: Loop | Decoding | list[hopper.Launch] | list[Launch]

    @property
    def nbytes(self) -> int:
        """Whatever the sizes, it holds only a few hundred numbers."""
        return 4 << 10

    def bind(self) -> Callable[..., None]:
        start, pick = self._bind_kernels(), operator.itemgetter(*self.places)

        def run(addresses: Sequence[int], *targets: int) -> None:
            start(pick((*addresses, *targets, 0)))  # The 0 is for `ABSENT` to find.

        options, device = self.call.settings, self.call.inputs[0].device
        # The GPU's kernels zero the tokens before and after all sequences, but not those in between.
        has_gaps = options.has_gaps and self.call.backend == "cpu"
        if self.work and not has_gaps and set(options.bounds[1::2]) <= {ABSENT}:
            return run
        spans = [target.span for target in self.call.targets]

        def zero_and_run(addresses: Sequence[int], *targets: int) -> None:
            for target, span in zip(targets, spans, strict=True):
                if span:
                    clear(target, span, device)
            run(addresses, *targets)

        return zero_and_run

    def _bind_kernels(self) -> Run:
        if self.geometry is None:
            return lambda addresses: None
        if isinstance(self.work, Loop):
            run: Run = functools.partial(cpu_launcher().run, self.work)
        elif isinstance(self.work, Decoding):
            run = decoding_launcher().bind(self.work, self.call.inputs[0].device)
        elif isinstance(self.work[0], hopper.Launch):
            run = hopper_launcher().bind(self.work, self.geometry, self.call.inputs[0].device)
        else:
            run = gpu_launcher().bind(self.work, self.geometry.steps, self.call.inputs[0].device)
        heads = self.geometry.sizes.sequences * self.geometry.sizes.heads

        def run_each(addresses: Sequence[int]) -> None:
            for turn, indices in enumerate(itertools.product(*(range(size) for size, *_ in self.outer_dims))):
                moved = [*addresses[:-1], turn * heads]
                for index, (_, *strides) in zip(indices, self.outer_dims, strict=True):
                    for at, stride in enumerate(strides):
                        moved[at] += index * stride
                run(moved)

        return run_each if self.outer_dims else run

    def explain(self) -> Work:
        """Each tensor's bytes count once, with one launch: how they divide depends on the lengths."""
        turns = math.prod(size for size, *_ in self.outer_dims)
        moved = _moved_bytes([*self.call.inputs, *self.call.targets]) // turns
        if isinstance(self.work, Loop):
            threads = min(torch.get_num_threads(), self.work.most_threads)
            detail = f"tiles of {QUERY_TILE} queries and {KEY_TILE} keys, claimed by whichever thread is free"
            detail += f"; each head's keys are cut into {self.work.parts} parts" * (self.work.parts > 1)
            return Work((Step(FUSED, 3, threads, moved, detail),) * turns)
        if isinstance(self.work, Decoding):
            launches, counted = self.work.details, 1
        else:
            launches = [(one.programs, one.detail) for one in self.work]
            counted = len(launches)
        steps = (
            Step(FUSED, 3, programs, moved * (number == counted), detail)
            for number, (programs, detail) in enumerate(launches, 1)
        )
        why = self.geometry and HOPPER.refusal(Facts(self.geometry, card_of(self.call.inputs[0].device)))
        if why:
            return Work(tuple(steps) * turns, (Refusal(HOPPER.name, why),))
        passed = f"{HOPPER.name} passes its guards: {', '.join(guard.name for guard in HOPPER.guards)}"
        return Work(
            tuple(steps) * turns, notes=(passed,) * isinstance(self.work and self.work[0], hopper.Launch)
        )


def _moved_bytes(layouts: Sequence[Layout]) -> int:
    """Without the repeats of expanded dims."""
    return sum(
        one.dtype.itemsize
        * math.prod(
            size if stride else min(size, 1) for size, stride in zip(one.shape, one.strides, strict=True)
        )
        for one in layouts
    )


def plan_forward(call: Call) -> Plan:
    options, output = call.settings, len(call.inputs)
    statistics = output + 1 if options.keeps_statistics else ABSENT
    mask = 3 if options.has_mask else ABSENT
    return _plan(call, (mask, statistics, ABSENT, 0, 1, 2, output), seed=output - 1)


def plan_backward(call: Call) -> Plan:
    output, statistics, gradient, *gradients, row_terms = range(len(call.inputs) - 3, len(call.inputs) + 4)
    mask = 3 if call.settings.has_mask else ABSENT
    return _plan(call, (mask, statistics, row_terms, 0, 1, 2, output, gradient, *gradients), seed=output - 1)


def _plan(call: Call, operands: tuple[int, ...], seed: int) -> Plan:
    """`operands` and `seed` are positions among the inputs and targets."""
    options: Options = call.settings
    problem = describe(call.inputs, options)
    unused = (ABSENT,) * (len(Operands._fields) - len(operands))
    places = (
        *operands,
        *unused,
        *(options.bounds or (ABSENT,) * 6),
        seed if options.dropout_p else ABSENT,
        ABSENT,
    )
    if 0 in problem.result_shape or problem.sequences == 0:
        return Plan(call, places, [], None, [])
    layouts: list[Any] = [(*call.inputs, *call.targets, None)[at] for at in operands]
    strides = [_broadcast_strides(layout, options, len(problem.batch) + 3) for layout in layouts]
    dims = merge_dims(
        [(size, *(each[dim] for each in strides)) for dim, size in reversed(list(enumerate(problem.batch)))]
    )
    # A ragged call's sequences take the place of the batch.
    batch, *batch_strides = dims.pop(0) if dims and problem.sequences is None else (1, *[0] * len(layouts))
    itemsizes = [layout.dtype.itemsize if layout else 0 for layout in layouts]
    outer_dims = [(size, *map(operator.mul, steps, itemsizes)) for size, *steps in reversed(dims)]
    aligned = [
        layout is not None
        and math.gcd(layout.misalignment, *(dim[1 + at] for dim in outer_dims)) % ALIGNMENT == 0
        for at, layout in enumerate(layouts)
    ]
    bounds = [None if at == ABSENT else call.inputs[at] for at in options.bounds or (ABSENT,) * 6]
    queries, keys, value_rows = problem.tokens
    group = problem.heads // problem.shared_heads
    geometry = Geometry(
        dtype=problem.dtype,
        mask=layouts[0] and layouts[0].dtype,
        strides=tuple(
            step for first, each in zip(batch_strides, strides, strict=True) for step in (first, *each[-3:])
        ),
        is_aligned=all(aligned[FIRST_MATRIX:]),
        mask_is_aligned=aligned[0],
        steps=tuple(one.strides[0] * one.dtype.itemsize // 4 if one else 0 for one in bounds),
        sizes=Sizes(
            queries,
            keys,
            value_rows,
            problem.dim,
            problem.value_dim,
            problem.heads,
            group,
            problem.sequences or batch,
        ),
        is_ragged=problem.sequences is not None,
        longest_query=queries if options.longest_query is None else min(options.longest_query, queries),
        longest_key=keys if options.longest_key is None else min(options.longest_key, keys),
        terms=terms_of(options, problem.scale),
        tf32=options.tf32,
        values_apart=options.bounds[2:4] != options.bounds[4:6],
    )
    if call.backend == "cpu":
        return Plan(call, places, outer_dims, geometry, plan_loop(geometry))
    card = card_of(problem.device)
    work = plan_decoding(geometry, card) or hopper.plan_for_hopper(geometry, card)
    return Plan(call, places, outer_dims, geometry, work or plan_launches(geometry, card))


def _broadcast_strides(operand: Layout | None, options: Options, rank: int) -> Shape:
    if operand is None:
        return (0,) * rank
    moving = [stride if size != 1 else 0 for size, stride in zip(operand.shape, operand.strides, strict=True)]
    strides = heads_first(moving, options, fill=0)
    return (0,) * (rank - len(strides)) + strides
