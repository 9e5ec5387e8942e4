"""The plan of a scan: all that can be decided from layouts alone."""

from dataclasses import dataclass

import torch

from kernellab.ops.scan.cpu import plan as plan_cpu
from kernellab.ops.scan.gpu import plan as plan_gpu
from kernellab.ops.scan.gpu import plan_paths as plan_gpu_paths
from kernellab.ops.scan.lines import Lines, lines_of
from kernellab.ops.scan.rules import Rule, result_dtype, rule_for
from kernellab.runtime.arguments import wrap_dim
from kernellab.runtime.backends import backend_name
from kernellab.runtime.explanation import Explanation, Refusal
from kernellab.runtime.guards import Path
from kernellab.runtime.layout import Layout, dense_strides


@dataclass(frozen=True)
class Route:
    path: Path[Lines]
    lines: Lines
    work: plan_cpu.Loop | plan_gpu.Launch


@dataclass(frozen=True)
class Plan:
    backend: str
    target: Layout
    rule: Rule
    route: Route | None = None

    def explain(self, operation: str, notes: tuple[str, ...] = ()) -> Explanation:
        dtype = str(self.target.dtype).removeprefix("torch.")
        result = f"{dtype} {self.target.shape} with strides {self.target.strides}"
        if self.rule.indexed:
            result += ", and its indices"
        route = self.route
        if route is None:
            return Explanation(operation, self.backend, result, (), (), notes)
        refused = tuple(
            Refusal(path.name, path.refusal(route.lines) or "an earlier path serves this input")
            for path in (plan_cpu.PATHS if self.backend == "cpu" else plan_gpu_paths.PATHS)
            if path is not route.path
        )
        return Explanation(operation, self.backend, result, route.work.steps(route.path), refused, notes)


def describe_result(operation: str, source: Layout, dim: int, dtype: torch.dtype | None) -> Layout:
    """The layout of a new result, which is contiguous whatever the input is. Sizes may be symbolic."""
    wrap_dim(operation, dim, len(source.shape))
    dtype = result_dtype(operation, source.dtype, dtype)
    return Layout(source.shape, dense_strides(source.shape), dtype, source.device)


def plan_scan(operation: str, source: Layout, target: Layout, dim: int, reverse: bool) -> Plan:
    backend, rule = backend_name(target.device), rule_for(operation, target.dtype)
    if backend == "meta" or 0 in target.shape:
        return Plan(backend, target, rule)
    lines = lines_of(rule, source, target, dim, reverse)
    if backend == "cpu":
        path = next(path for path in plan_cpu.PATHS if path.admits(lines))
        return Plan(backend, target, rule, Route(path, lines, plan_cpu.plan_loop(path, lines)))
    path = next(path for path in plan_gpu_paths.PATHS if path.admits(lines))
    return Plan(backend, target, rule, Route(path, lines, plan_gpu.plan_launch(path, lines)))
