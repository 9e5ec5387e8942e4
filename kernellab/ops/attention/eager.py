"""Attention on plain tensors now, with no autograd: find or make the plan, then run it."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch

from kernellab.ops.attention.cpu.plan import Loop
from kernellab.ops.attention.gpu.plan import tf32_allowed
from kernellab.ops.attention.guards import FUSED, choose_path
from kernellab.ops.attention.lengths import check_lengths
from kernellab.ops.attention.plan import Plan, plan_attention
from kernellab.ops.attention.problem import ABSENT, Options, Tensors, describe, tensor_name
from kernellab.ops.attention.walk import MASK, Run
from kernellab.runtime.arguments import check_strided
from kernellab.runtime.backends import interpreting, load_with_triton
from kernellab.runtime.cache import PlanCache
from kernellab.runtime.compat.torch_state import allocator, current_device
from kernellab.runtime.layout import Layout
from kernellab.runtime.loading import load
from kernellab.runtime.pages import WORTH_ASKING, ask_for_huge_pages
from kernellab.runtime.survey import survey_in_python


class Pass:
    """A plan together with its kernels, which are loaded on first use."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        device, bounds = plan.problem.device, plan.options.bounds
        self._gpu = device.index if device.type == "cuda" else None
        self._checks_lengths = bool(bounds) and device.type == "cpu"
        # The GPU's kernels zero the tokens before and after all sequences, but not those in between.
        self._zeroes = plan.work is None or any(position != ABSENT for position in bounds[1::2])
        self._on_cpu = plan.backend == "cpu"
        self._allocators = [allocator(*result[:4]) for result in plan.results]
        # A 0 is appended to the addresses, for `ABSENT` to find.
        mask = 3 if plan.walk.operands[MASK] else ABSENT
        saved = range(-4, -1) if plan.walk.is_backward else ()
        self._operands = operator.itemgetter(0, 1, 2, mask, *saved)
        self._bounds = operator.itemgetter(*(bounds or (ABSENT,) * 6))
        self._run: Run = self._load_and_run

    def __call__(self, tensors: Tensors, addresses: list[int], seed: Any, wanted: int) -> list[torch.Tensor]:
        """The first `wanted` of the plan's results."""
        if self._gpu is not None and self._gpu != current_device():
            with torch.cuda.device(self._gpu):
                return self(tensors, addresses, seed, wanted)
        zeroes = self._zeroes
        if self._checks_lengths and not check_lengths(tensors, self.plan.options, self.plan.problem):
            zeroes = zeroes or self._on_cpu
        results = [allocate() for allocate in self._allocators[:wanted]]
        targets = [result.data_ptr() for result in results]
        if self._on_cpu:
            for result, target in zip(results, targets, strict=True):
                if result.nbytes >= WORTH_ASKING:
                    ask_for_huge_pages(target, result.nbytes)
        if zeroes:
            for result in results:
                result.zero_()
        if wanted == 1:
            targets.append(0)
        addresses.append(0)
        operands = (*self._operands(addresses), *targets)
        self._run(operands, self._bounds(addresses), 0 if seed is None else seed.data_ptr(), 0)
        return results

    def _load_and_run(self, *arguments: Any) -> None:
        self._run = _bind(self.plan)
        self._run(*arguments)


def _bind(plan: Plan) -> Run:
    walk = plan.walk
    if plan.work is None:
        return lambda *arguments: None
    if isinstance(plan.work, Loop):
        run = _cpu().bind(plan.work, walk)
    else:
        run = _gpu().bind(plan.work, plan.problem.device)
    if len(walk.shifts) == 1:
        return run

    def run_each(operands: Sequence[int], bounds: Sequence[int], seed: int, _: int) -> None:
        for turn, shifts in enumerate(walk.shifts):
            shifted = [address and address + shift for address, shift in zip(operands, shifts, strict=True)]
            run(shifted, bounds, seed, turn * walk.sequences * plan.problem.heads)

    return run_each


_cpu = functools.partial(load, "kernellab.ops.attention.cpu.launch")
_gpu = functools.partial(load_with_triton, "kernellab.ops.attention.gpu.launch", "attention on a GPU")
_passes: PlanCache[Pass] = PlanCache()


def find_pass(tensors: Tensors, options: Options, saved: Tensors = ()) -> tuple[Pass, list[int], bool] | None:
    """The pass, the tensors' addresses and whether any requires a gradient.

    None unless the kernels take the tensors as they are. `saved` is as for `plan_attention`.
    """
    found = survey_in_python(tensors + saved)
    if found is None:
        return None
    fingerprint, addresses, tracked = found
    mask_tracked = tracked and len(tensors) == 4 and tensors[3].requires_grad and torch.is_grad_enabled()
    key = (fingerprint, options, mask_tracked, interpreting.get(), tf32_allowed(tensors[0]))
    known = _passes.get(key)
    if known is None:
        check_all_strided(tensors, options)
        for tensor in saved:
            check_strided(options.operation, "a tensor of the backward pass", tensor)
        problem = describe(tensors, options)
        if choose_path(problem) != FUSED or any(tensor.is_neg() for tensor in tensors + saved):
            return None
        layouts = [[Layout.of(tensor) for tensor in group] for group in (tensors, saved)]
        known = Pass(plan_attention(problem, options, *layouts, tf32=key[-1]))
        _passes.put(key, known, len(tensors))
    return known, addresses, tracked


def check_all_strided(tensors: Tensors, options: Options) -> None:
    for position, tensor in enumerate(tensors):
        check_strided(options.operation, tensor_name(options, position), tensor)


def run_pass(tensors: Tensors, options: Options, seed: Any, saved: Tensors = ()) -> list[torch.Tensor]:
    """The output and its statistics; or, given those and the output's gradient, the inputs' gradients."""
    found = find_pass(tensors, options, saved)
    if found is None:
        check_all_strided(tensors, options)
        tensors, saved = (tuple(map(plain, group)) for group in (tensors, saved))
        found = find_pass(tensors, options, saved)
    if found is None:
        raise NotImplementedError(f"{options.operation}(): the fused kernels do not take this call")
    results = found[0](tensors, found[1], seed, 4 if saved else 2)
    if not saved:
        return results
    return [gradient.sum_to_size(input.shape) for gradient, input in zip(results[:3], tensors, strict=False)]


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """Without a subclass, and with a lazy negation carried out."""
    return tensor.as_subclass(torch.Tensor).resolve_neg()


def draw_seed(options: Options, device: torch.device) -> torch.Tensor | None:
    """It stays on the device, so that the host does not wait and each replay of a CUDA graph draws anew."""
    return torch.randint(2**63 - 1, (1,), device=device) if options.dropout_p else None
