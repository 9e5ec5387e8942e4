"""Scanning plain tensors now, with no autograd: find or make the plan, then run it."""

import functools
from collections.abc import Sequence

import torch

from kernellab.ops.scan.cpu.plan import Loop
from kernellab.ops.scan.plan import Plan, describe_result, plan_scan
from kernellab.runtime.arguments import check_strided, wrap_dim
from kernellab.runtime.backends import interpreting, load_with_triton
from kernellab.runtime.cache import PlanCache
from kernellab.runtime.layout import Layout
from kernellab.runtime.loading import load
from kernellab.runtime.prepared import Prepared, Run
from kernellab.runtime.survey import fingerprint_of


class PreparedScan(Prepared[Plan]):
    """Its addresses are those of the two sources and of the indices, with 0 for what a rule does not use."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan, _bind)
        if plan.rule.indexed:
            indices = Plan(plan.backend, plan.target._replace(dtype=torch.int64), plan.rule)
            self._indices = Prepared(indices, lambda plan: lambda addresses, target: None)

    def pair_into_new(self, address: int) -> tuple[torch.Tensor, torch.Tensor]:
        indices = self._indices.into_new(())
        return self.into_new((address, 0, indices.data_ptr())), indices


_cpu = functools.partial(load, "kernellab.ops.scan.cpu.launch")
_gpu = functools.partial(load_with_triton, "kernellab.ops.scan.gpu.launch", "a scan on a GPU")
_prepared: PlanCache[PreparedScan] = PlanCache()


def _bind(plan: Plan) -> Run | None:
    if plan.route is None:
        return None
    if isinstance(plan.route.work, Loop):
        return _cpu().bind(plan.route.work)
    return _gpu().bind(plan.route.work, plan.target.device)


def prepare(
    operation: str, input: torch.Tensor, dim: int, wanted: torch.dtype | Layout | None, reverse: bool
) -> tuple[PreparedScan, int]:
    """The plan, and the input's address. `wanted` is a new result's dtype, or an existing target."""
    try:
        address = input.data_ptr()
        key = (fingerprint_of(input, address), operation, dim, wanted, reverse, interpreting.get())
    except RuntimeError:
        check_strided(operation, "input", input)
        raise
    prepared = _prepared.get(key)
    if prepared is None:
        check_strided(operation, "input", input)
        source = Layout.of(input)
        target = wanted if isinstance(wanted, Layout) else describe_result(operation, source, dim, wanted)
        plan = plan_scan(operation, source, target, wrap_dim(operation, dim, input.dim()), reverse)
        prepared = PreparedScan(plan)
        _prepared.put(key, prepared, 1)
    return prepared, address


def scan_new(
    operation: str, sources: Sequence[torch.Tensor], dim: int, dtype: torch.dtype | None, reverse: bool
) -> tuple[torch.Tensor, ...]:
    """The values, and their indices if the rule has any."""
    if len(sources) > 1:
        # One plan serves both. They are derivatives' own tensors, which are usually like this already.
        sources = [_plain(source) for source in sources]
    prepared, address = prepare(operation, sources[0], dim, dtype, reverse)
    if prepared.plan.rule.indexed:
        return prepared.pair_into_new(address)
    return (prepared.into_new((address, sources[-1].data_ptr(), 0)),)


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    layout = Layout.of(tensor)
    is_plain = tensor.is_contiguous() and not (layout.conjugated or layout.negated or layout.misalignment)
    return tensor if is_plain else tensor.new_empty(tensor.shape).copy_(tensor)
