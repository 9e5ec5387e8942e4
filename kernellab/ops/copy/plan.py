"""The plan of copying tensors side by side into a target: all that can be decided from layouts alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from kernellab.ops.copy.copies import copies_of
from kernellab.ops.copy.cpu import plan as cpu_plan
from kernellab.ops.copy.gpu import paths as gpu_paths
from kernellab.ops.copy.gpu import plan as gpu_plan
from kernellab.ops.copy.routing import Route, refusals
from kernellab.runtime.backends import backend_name, load_with_triton
from kernellab.runtime.explanation import Step
from kernellab.runtime.layout import Layout
from kernellab.runtime.loading import load
from kernellab.runtime.plans import Run, Work


@dataclass(frozen=True)
class CpuPlan:
    loops: tuple[cpu_plan.Loop, ...]

    @property
    def nbytes(self) -> int:
        return sum(loop.table.nbytes for loop in self.loops)

    def bind(self) -> Run:
        return load("kernellab.ops.copy.cpu.launch").bind(self.loops)

    def explain(self) -> Work:
        threads = torch.get_num_threads()
        steps = [
            _step(loop.routes, max(1, min(loop.parts, threads)), cpu_plan.DETAILS) for loop in self.loops
        ]
        routes = [route for loop in self.loops for route in loop.routes]
        return Work(tuple(steps), tuple(refusals(cpu_plan.PATHS, routes)))


@dataclass(frozen=True)
class GpuPlan:
    launches: tuple[gpu_plan.Launch, ...]
    device: torch.device

    @property
    def nbytes(self) -> int:
        return sum(launch.records.nbytes + launch.owners.nbytes for launch in self.launches)

    def bind(self) -> Run:
        launcher = load_with_triton("kernellab.ops.copy.gpu.launch", "Copying tensors on a GPU")
        return launcher.bind(self.launches, self.device)

    def explain(self) -> Work:
        routes = [launch.route for launch in self.launches]
        return Work(tuple(map(_launch_step, self.launches)), tuple(refusals(gpu_paths.PATHS, routes)))


def plan_copies(inputs: Sequence[Layout], dim: int, target: Layout) -> CpuPlan | GpuPlan:
    """The inputs follow one another along `dim` of a target that is not empty."""
    batches = copies_of(inputs, dim, target)
    if backend_name(target.device) == "cpu":
        return CpuPlan(cpu_plan.plan_loops(batches))
    return GpuPlan(gpu_plan.plan_launches(batches), target.device)


def plan_copy(source: Layout, target: Layout) -> CpuPlan | GpuPlan:
    if not target.shape:
        source, target = (one._replace(shape=(1,), strides=(1,)) for one in (source, target))
    return plan_copies([source], 0, target)


def _step(routes: Sequence[Route], workers: int, details: dict[str, str], more: str = "") -> Step:
    parts = [
        details[path.name] + ("" if copies.conversion.is_plain else f", {copies.conversion}")
        for path, copies in routes
    ]
    return Step(
        path=" + ".join(dict.fromkeys(path.name for path, _ in routes)),
        inputs=len(np.unique(np.concatenate([copies.inputs for _, copies in routes]))),
        workers=workers,
        bytes=sum(int(copies.bytes.sum()) for _, copies in routes),
        detail="; ".join(parts) + more,
    )


def _launch_step(launch: gpu_plan.Launch) -> Step:
    where = "an uploaded table" if launch.needs_table else "kernel arguments"
    more = f"; {8 * launch.records.itemsize}-bit indices; layouts in {where}"
    return _step([launch.route], launch.programs, gpu_paths.DETAILS, more)
