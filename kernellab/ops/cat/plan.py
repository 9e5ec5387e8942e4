"""The plan of a concatenation: all that can be decided from layouts alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from kernellab.ops.cat import plan_cpu, plan_gpu, plan_gpu_paths
from kernellab.ops.cat.moves import Ints, Moves, moves_of, moves_of_contiguous
from kernellab.ops.cat.result import describe_result
from kernellab.ops.cat.routing import Route, refusals
from kernellab.runtime.backends import backend_name
from kernellab.runtime.explanation import Explanation, Step
from kernellab.runtime.layout import Layout, dense_strides, suggests_channels_last


@dataclass(frozen=True)
class Plan:
    backend: str
    target: Layout
    dim: int
    loops: tuple[plan_cpu.Loop, ...] = ()
    launches: tuple[plan_gpu.Launch, ...] = ()

    def explain(self, notes: tuple[str, ...] = ()) -> Explanation:
        family = plan_cpu if self.backend == "cpu" else plan_gpu_paths
        routes = [found for loop in self.loops for found in loop.routes]
        routes += [launch.route for launch in self.launches]
        steps = [*map(_loop_step, self.loops), *map(_launch_step, self.launches)]
        dtype = str(self.target.dtype).removeprefix("torch.")
        result = f"{dtype} {self.target.shape} with strides {self.target.strides}"
        refused = tuple(refusals(family.PATHS, routes))
        return Explanation("cat", self.backend, result, tuple(steps), refused, notes)


def plan_cat(inputs: Sequence[Layout], dim: int, target: Layout | None = None) -> Plan:
    """Plan for a new result, or for an existing `target` of the result's shape."""
    result, dim = describe_result(inputs, dim)
    target = target or result
    return _schedule(moves_of(inputs, dim, target), target, dim)


def plan_contiguous(first: Layout, misalignments: Ints, sizes: Ints, strides: Ints, dim: int) -> Plan | None:
    """A quicker `plan_cat` for many contiguous inputs like `first`; None if they are anything else.

    Ragged batches have new lengths on every call, so for them the cost of planning is the cost of the call.
    """
    rank = len(first.shape)
    if not -rank <= dim < rank or first.conjugated or first.negated:
        return None
    dim %= rank
    differs = sizes != sizes[0]
    differs[:, dim] = False
    expected = np.ones_like(sizes)
    expected[:, :-1] = np.multiply.accumulate(sizes[:, :0:-1], axis=1)[:, ::-1]
    differs |= (strides != expected) & (sizes > 1)
    lengths = sizes[:, dim]
    if differs.any() or misalignments.min() < 0 or suggests_channels_last(first.shape, first.strides):
        return None
    shape = (*first.shape[:dim], int(lengths.sum()), *first.shape[dim + 1 :])
    target = Layout(shape, dense_strides(shape), first.dtype, first.device)
    return _schedule(moves_of_contiguous(lengths, misalignments, dim, target), target, dim)


def _schedule(batches: Sequence[Moves], target: Layout, dim: int) -> Plan:
    backend = backend_name(target.device)
    if backend == "meta" or not math.prod(target.shape):
        return Plan(backend, target, dim)
    if backend == "cpu":
        return Plan(backend, target, dim, loops=plan_cpu.plan_loops(batches))
    return Plan(backend, target, dim, launches=plan_gpu.plan_launches(batches))


def _step(routes: Sequence[Route], workers: int, details: dict[str, str], more: str = "") -> Step:
    parts = [
        details[path.name] + ("" if moves.conversion.is_plain else f", {moves.conversion}")
        for path, moves in routes
    ]
    return Step(
        path=" + ".join(dict.fromkeys(path.name for path, _ in routes)),
        inputs=len(np.unique(np.concatenate([moves.inputs for _, moves in routes]))),
        workers=workers,
        bytes=sum(int(moves.bytes.sum()) for _, moves in routes),
        detail="; ".join(parts) + more,
    )


def _loop_step(loop: plan_cpu.Loop) -> Step:
    return _step(loop.routes, max(1, min(loop.parts, torch.get_num_threads())), plan_cpu.DETAILS)


def _launch_step(launch: plan_gpu.Launch) -> Step:
    where = "an uploaded table" if launch.needs_table else "kernel arguments"
    more = f"; {8 * launch.records.itemsize}-bit indices; layouts in {where}"
    return _step([launch.route], launch.programs, plan_gpu_paths.DETAILS, more)
