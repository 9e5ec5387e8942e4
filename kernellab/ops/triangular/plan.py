"""The plan of a `triu` or `tril`: all that can be decided from layouts alone."""

from dataclasses import dataclass

import torch

from kernellab.ops.cat import plan as cat_plan
from kernellab.ops.triangular import plan_cpu, plan_gpu
from kernellab.ops.triangular.walk import Walk, walk_of
from kernellab.runtime.backends import backend_name
from kernellab.runtime.explanation import Explanation, Refusal, Step
from kernellab.runtime.guards import Path
from kernellab.runtime.layout import Layout, dense_strides

# Zero bits must be the number zero, and an element must be one number.
_WITHOUT_ZEROS = (torch.float8_e8m0fnu, torch.float4_e2m1fn_x2)


@dataclass(frozen=True)
class Route:
    path: Path[Walk]
    walk: Walk
    work: plan_cpu.Loop | plan_gpu.Launch


@dataclass(frozen=True)
class Plan:
    backend: str
    target: Layout
    route: Route | None = None
    resolving: cat_plan.Plan | None = None
    """For a lazily conjugated or negated input: the copy that applies the signs, before zeroing in place."""

    def explain(self, operation: str, notes: tuple[str, ...] = ()) -> Explanation:
        steps = self.resolving.explain().launches if self.resolving else ()
        if self.resolving:
            notes = ("the input is a lazy view: it is copied with its signs, then zeroed in place", *notes)
        dtype = str(self.target.dtype).removeprefix("torch.")
        result = f"{dtype} {self.target.shape} with strides {self.target.strides}"
        if self.route is None:
            return Explanation(operation, self.backend, result, steps, (), notes)
        refused = tuple(
            Refusal(path.name, path.refusal(self.route.walk) or "an earlier path serves this input")
            for path in (plan_cpu.PATHS if self.backend == "cpu" else plan_gpu.PATHS)
            if path is not self.route.path
        )
        return Explanation(operation, self.backend, result, (*steps, _step(self.route)), refused, notes)


def name_of(upper: bool, in_place: bool = False) -> str:
    return ("triu" if upper else "tril") + "_" * in_place


def describe_result(operation: str, source: Layout) -> Layout:
    """The layout of a new result, which is contiguous whatever the input is. Sizes may be symbolic."""
    if len(source.shape) < 2:
        raise RuntimeError(
            f"{operation}(): input tensor must have at least 2 dimensions, but has shape {source.shape}"
        )
    if source.dtype in _WITHOUT_ZEROS:
        raise NotImplementedError(f"{operation}(): input is {source.dtype}, which cannot hold a single zero")
    return Layout(source.shape, dense_strides(source.shape), source.dtype, source.device)


def plan_triangle(source: Layout | None, target: Layout, diagonal: int, upper: bool) -> Plan:
    """Plan for a `target` of the source's shape and dtype. Without a source, it is zeroed in place."""
    backend = backend_name(target.device)
    if backend == "meta" or 0 in target.shape:
        return Plan(backend, target)
    resolving = None
    if source and (source.conjugated or source.negated):
        resolving, source = cat_plan.plan_cat([source], 0, target), None
    walk = walk_of(source, target, diagonal, upper)
    if not walk.bytes:
        return Plan(backend, target, None, resolving)
    if backend == "cpu":
        path = next(path for path in plan_cpu.PATHS if path.admits(walk))
        return Plan(backend, target, Route(path, walk, plan_cpu.plan_loop(path, walk)), resolving)
    walk = plan_gpu.in_words(walk)
    path = next(path for path in plan_gpu.PATHS if path.admits(walk))
    launch = plan_gpu.plan_launch(path, walk, len(target.shape))
    return Plan(backend, target, Route(path, walk, launch), resolving)


def _step(route: Route) -> Step:
    name, work = route.path.name, route.work
    if isinstance(work, plan_cpu.Loop):
        threads = max(1, min(work.parts, torch.get_num_threads()))
        return Step(name, 1, threads, route.walk.bytes, plan_cpu.DETAILS[name])
    return Step(
        name, 1, work.programs, route.walk.bytes, f"{plan_gpu.DETAILS[name]}; {work.bits}-bit indices"
    )
