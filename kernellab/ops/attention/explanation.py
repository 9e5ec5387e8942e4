"""What `kl.explain` says of attention: the launches, every guard's verdict, and what is copied."""

import math
from dataclasses import dataclass

import torch

from kernellab.ops.attention.autograd import FORWARD, settled
from kernellab.ops.attention.gpu.tile_sizes import caveat
from kernellab.ops.attention.guards import FUSED, UNFUSED, Verdict, choose_path, describe_watched, verdicts
from kernellab.ops.attention.problem import Options, Tensors, check_all_strided, tensor_name
from kernellab.runtime.backends import backend_name
from kernellab.runtime.explanation import Explanation, Refusal, Step
from kernellab.runtime.layout import stored_elements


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
    problem, options = describe_watched(tensors, options), settled(tensors, options)
    copies = dict.fromkeys(joined, "its storage cannot be viewed as (tokens, heads, dim)")
    for position, (before, tensor) in enumerate(zip(given, tensors, strict=False)):
        if before.dtype != tensor.dtype or tensor.is_neg():
            copies[tensor_name(options, position)] = (
                "it is a negative view" if tensor.is_neg() else "autocast is on"
            )
    notes = [f"{name} is copied, as {why}" for name, why in copies.items()]
    guards = verdicts(problem)
    if choose_path(problem) == FUSED:
        seed = (tensors[0].new_empty(1, dtype=torch.int64),) if options.dropout_p else ()
        planned = FORWARD.explain((*tensors, *seed), options)
        steps, refused = planned.launches, (Refusal(UNFUSED, "every guard passes"), *planned.refused)
        notes = notes or ["nothing is copied"]
        notes += planned.notes
        notes += filter(None, [caveat(problem.device)])
    else:
        moved = sum(stored_elements(tensor) * tensor.itemsize for tensor in tensors)
        moved += math.prod(problem.result_shape) * problem.dtype.itemsize
        steps = (Step(UNFUSED, 3, 1, moved, "torch's products and softmax, with every score in memory"),)
        failed = next(verdict for verdict in guards if not verdict.passed)
        refused = (Refusal(FUSED, f"{failed.guard}: {failed.reason}"),)
        if options.bounds:
            notes.append("query, key and value are copied, padded to their longest sequence")
            copies = dict.fromkeys(("query", "key", "value"), "")
    result = f"{str(problem.dtype).removeprefix('torch.')} {problem.result_shape}"
    if problem.sequences is not None:
        result += f" in {problem.sequences:,} sequence{'s' * (problem.sequences != 1)}"
    backend = backend_name(problem.device)
    return AttentionExplanation(
        options.name, backend, result, steps, refused, tuple(notes), guards, tuple(copies)
    )
