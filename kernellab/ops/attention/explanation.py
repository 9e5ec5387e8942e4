"""What `kl.explain` says of attention: the launches, every guard's verdict, and what is copied."""

import math
from dataclasses import dataclass

import torch

from kernellab.ops.attention.cpu.plan import BLOCK, PANEL, Loop
from kernellab.ops.attention.eager import check_all_strided
from kernellab.ops.attention.gpu.plan import tf32_allowed
from kernellab.ops.attention.guards import FUSED, UNFUSED, Verdict, choose_path, verdicts
from kernellab.ops.attention.lengths import check_lengths
from kernellab.ops.attention.plan import Plan, plan_attention
from kernellab.ops.attention.problem import Options, Tensors, describe, tensor_name
from kernellab.runtime.backends import backend_name
from kernellab.runtime.explanation import Explanation, Refusal, Step
from kernellab.runtime.layout import Layout, stored_elements


@dataclass(frozen=True, repr=False)
class AttentionExplanation(Explanation):
    guards: tuple[Verdict, ...] = ()
    copied: tuple[str, ...] = ()
    """The arguments that are copied before the kernels can read them."""

    def _rows(self) -> list[tuple[str, str, str]]:
        guards = [
            ("guard", verdict.guard, "passes" if verdict.passed else f"fails: {verdict.reason}")
            for verdict in self.guards
        ]
        return [*guards, *super()._rows()]


def explain_call(
    given: Tensors, tensors: Tensors, options: Options, joined: tuple[str, ...] = ()
) -> AttentionExplanation:
    """`tensors` are the `given` ones after autocast. `joined` names nested ones that have no packed view."""
    check_all_strided(tensors, options)
    problem = describe(tensors, options)
    if options.bounds and problem.device.type == "cpu":
        check_lengths(tensors, options, problem)
    copies = dict.fromkeys(joined, "its storage cannot be viewed as (tokens, heads, dim)")
    for position, (before, tensor) in enumerate(zip(given, tensors, strict=False)):
        if before.dtype != tensor.dtype or tensor.is_neg():
            copies[tensor_name(options, position)] = (
                "it is a negative view" if tensor.is_neg() else "autocast is on"
            )
    notes = [f"{name} is copied, as {why}" for name, why in copies.items()]
    guards = verdicts(problem)
    moved = sum(stored_elements(tensor) * tensor.itemsize for tensor in tensors)
    moved += math.prod(problem.result_shape) * problem.dtype.itemsize
    if choose_path(problem) == FUSED:
        layouts = [Layout.of(tensor) for tensor in tensors]
        steps = _steps(plan_attention(problem, options, layouts, tf32=tf32_allowed(tensors[0])), moved)
        refusal = Refusal(UNFUSED, "every guard passes")
        notes = notes or ["nothing is copied"]
    else:
        steps = [Step(UNFUSED, 3, 1, moved, "torch's products and softmax, with every score in memory")]
        failed = next(verdict for verdict in guards if not verdict.passed)
        refusal = Refusal(FUSED, f"{failed.guard}: {failed.reason}")
        if options.bounds:
            notes.append("query, key and value are copied, padded to their longest sequence")
            copies = dict.fromkeys(("query", "key", "value"), "")
    result = f"{str(problem.dtype).removeprefix('torch.')} {problem.result_shape}"
    if problem.sequences is not None:
        result += f" in {problem.sequences:,} sequence{'s' * (problem.sequences != 1)}"
    backend = backend_name(problem.device)
    return AttentionExplanation(
        options.operation, backend, result, tuple(steps), (refusal,), tuple(notes), guards, tuple(copies)
    )


def _steps(plan: Plan, moved: int) -> list[Step]:
    """Each tensor's bytes count once, with the last launch: how they divide depends on the lengths."""
    if plan.work is None:
        return []
    turns = len(plan.walk.shifts)
    if isinstance(plan.work, Loop):
        threads = min(torch.get_num_threads(), plan.work.most_threads)
        detail = f"tiles of {PANEL} queries and {BLOCK} keys, claimed by whichever thread is free"
        return [Step(FUSED, 3, threads, moved // turns, detail)] * turns
    return [
        Step(FUSED, 3, launch.programs, moved // turns if launch is plan.work[-1] else 0, launch.detail)
        for launch in plan.work
    ] * turns
