"""What the layouts alone decide about a `triu` or `tril`: its result, its errors, and its tuned kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from kernellab.ops.copy.plan import plan_copy
from kernellab.ops.triangular.cpu import plan as cpu_plan
from kernellab.ops.triangular.gpu import plan as gpu_plan
from kernellab.ops.triangular.loops import LoopNest, band_and_block, loop_nest
from kernellab.runtime.backends import load_with_triton
from kernellab.runtime.explanation import Refusal, Step
from kernellab.runtime.guards import Path
from kernellab.runtime.layout import Layout, dense_strides
from kernellab.runtime.loading import load
from kernellab.runtime.out import check_no_self_overlap
from kernellab.runtime.plans import Call, Plan, Run, Work

WITHOUT_ZEROS = {getattr(torch, name, None) for name in ("float8_e8m0fnu", "float4_e2m1fn_x2")}
"""Zero bits must be the number zero, and an element must be one number."""

_LEAST_CUT_BYTES, _LONGEST_CUT_ROW = 16 << 20, 512


class Triangle(NamedTuple):
    diagonal: int
    upper: bool

    @property
    def name(self) -> str:
        return "triu" if self.upper else "tril"


class InPlace(Triangle):
    @property
    def name(self) -> str:
        return "triu_" if self.upper else "tril_"


def describe(inputs: Sequence[Layout], triangle: Triangle) -> tuple[Layout]:
    """A new result is contiguous whatever the input is. Sizes and the diagonal may be symbolic."""
    (source,), name = inputs, triangle.name
    if type(triangle.diagonal) is int and not -(2**63) <= triangle.diagonal < 2**63:
        raise ValueError(f"{name}(): diagonal must fit 64 bits, but got {triangle.diagonal}")
    if len(source.shape) < 2:
        raise RuntimeError(
            f"{name}(): input tensor must have at least 2 dimensions, but has shape {source.shape}"
        )
    if source.dtype in WITHOUT_ZEROS:
        raise NotImplementedError(f"{name}(): input is {source.dtype}, which cannot hold a single zero")
    return (Layout(source.shape, dense_strides(source.shape), source.dtype, source.device),)


def describe_in_place(inputs: Sequence[Layout], triangle: Triangle) -> tuple[()]:
    describe(inputs, triangle)
    check_no_self_overlap(triangle.name, "input", inputs[0])
    return ()


@dataclass(frozen=True)
class TrianglePlan:
    path: Path[LoopNest]
    nest: LoopNest
    work: cpu_plan.Loop | gpu_plan.Launch
    device: torch.device

    @property
    def nbytes(self) -> int:
        return self.work.table.nbytes if isinstance(self.work, cpu_plan.Loop) else 0

    def bind(self) -> Run:
        if isinstance(self.work, cpu_plan.Loop):
            mask = load("kernellab.ops.triangular.cpu.launch").bind(self.path.name, self.work)
        else:
            launcher = load_with_triton("kernellab.ops.triangular.gpu.launch", "triu() or tril() on a GPU")
            mask = launcher.bind(self.work, self.nest.skip, self.device)
        return lambda addresses, target=0: mask(addresses[0], target or addresses[0])

    def explain(self) -> Work:
        name, work = self.path.name, self.work
        if isinstance(work, cpu_plan.Loop):
            paths: Sequence[Path[LoopNest]] = cpu_plan.PATHS
            workers, detail = max(1, min(work.parts, torch.get_num_threads())), cpu_plan.DETAILS[name]
        else:
            paths, workers = gpu_plan.PATHS, work.programs
            detail = f"{gpu_plan.DETAILS[name]}; {work.bits}-bit indices"
        refused = tuple(
            Refusal(path.name, path.refusal(self.nest) or "an earlier path serves this input")
            for path in paths
            if path is not self.path
        )
        return Work((Step(name, 1, workers, self.nest.bytes, detail),), refused)


@dataclass(frozen=True)
class _InTurn:
    """Plans that run one after the other."""

    plans: tuple[Plan, ...]
    note: str

    @property
    def nbytes(self) -> int:
        return sum(plan.nbytes for plan in self.plans)

    def bind(self) -> Run:
        runs = [plan.bind() for plan in self.plans]

        def run(addresses: list[int], *target: int) -> None:
            for one in runs:
                one(addresses, *target)

        return run

    def explain(self) -> Work:
        works = [plan.explain() for plan in self.plans]
        return Work(sum((work.launches for work in works), ()), works[-1].refused, (self.note,))


def plan_triangle(call: Call) -> Plan | None:
    (source,), (target,) = call.inputs, call.targets or call.inputs
    if call.in_place or not call.targets:
        return _plan_in_place(target, call)
    if source.conjugated or source.negated:
        plans = plan_copy(source, target), _plan_in_place(target, call)
        note = "the input is a lazy view: it is copied with its signs, then zeroed in place"
        return _InTurn(tuple(filter(None, plans)), note)
    return _plan(loop_nest(source, target, *call.settings), target, call)


def _plan_in_place(target: Layout, call: Call) -> Plan | None:
    """Tall or wide matrices may end in a block of zeros. Apart from the rest, its short rows merge."""
    whole = loop_nest(None, target, *call.settings)
    if call.backend != "cpu" and whole.bytes >= _LEAST_CUT_BYTES and whole.row_bytes < _LONGEST_CUT_ROW:
        parts = band_and_block(target, *call.settings)
        if parts and 2 * parts[1].bytes > whole.bytes and parts[1].row_bytes >= _LONGEST_CUT_ROW:
            plans = (_plan(part, target, call) for part in parts)
            return _InTurn(tuple(filter(None, plans)), "all past the diagonal's end is zeroed as one block")
    return _plan(whole, target, call)


def _plan(nest: LoopNest, target: Layout, call: Call) -> TrianglePlan | None:
    if not nest.bytes:
        return None
    if call.backend == "cpu":
        path = next(path for path in cpu_plan.PATHS if path.admits(nest))
        return TrianglePlan(path, nest, cpu_plan.plan_loop(path, nest), target.device)
    nest = gpu_plan.in_words(nest)
    path = next(path for path in gpu_plan.PATHS if path.admits(nest))
    return TrianglePlan(path, nest, gpu_plan.plan_launch(path, nest, len(target.shape)), target.device)
