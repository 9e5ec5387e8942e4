"""Concatenating plain tensors now, with no autograd: find or make the plan, then run it."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from kernellab.ops.cat.plan import Plan, plan_cat, plan_contiguous
from kernellab.ops.cat.plan_cpu import RunsLoop
from kernellab.ops.cat.plan_gpu import INLINE
from kernellab.ops.cat.plan_runs import RunsPlan, plan_runs
from kernellab.runtime import out as out_rules
from kernellab.runtime.arguments import check_strided
from kernellab.runtime.backends import interpreting, load_with_triton
from kernellab.runtime.cache import PlanCache
from kernellab.runtime.layout import Layout
from kernellab.runtime.loading import load
from kernellab.runtime.prepared import Prepared, Run
from kernellab.runtime.survey import Survey, survey

Tensors = tuple[torch.Tensor, ...]
AnyPlan = Plan | RunsPlan

# Up to this many inputs, plain Python plans faster than NumPy.
_PLANNED_SINGLY = 4


def bind(plan: AnyPlan) -> Run | None:
    if isinstance(plan, RunsPlan):
        if isinstance(plan.work, RunsLoop):
            return _cpu().bind_runs(plan.work)
        return _gpu().bind_runs(plan.work, plan.target.device)
    if plan.loops:
        return _cpu().bind(plan)
    return _gpu().bind(plan) if plan.launches else None


_cpu = functools.partial(load, "kernellab.ops.cat.cpu")
_gpu = functools.partial(load_with_triton, "kernellab.ops.cat.gpu", "cat() on a GPU")
_prepared: PlanCache[Prepared[AnyPlan]] = PlanCache()
_checked_outs: PlanCache[tuple[Prepared[AnyPlan], Layout, list[int]]] = PlanCache()


def read_layouts(tensors: Sequence[Any]) -> list[Layout]:
    for index, tensor in enumerate(tensors):
        check_strided("cat", f"tensors[{index}]", tensor)
    return [Layout.of(tensor) for tensor in tensors]


def survey_checked(tensors: Tensors) -> Survey:
    """A survey, or the error that names the tensor which has none."""
    return survey(tensors) or (tuple(read_layouts(tensors)), [tensor.data_ptr() for tensor in tensors], True)


def prepare(
    tensors: Tensors, fingerprint: Hashable, dim: int, target: Layout | None = None
) -> Prepared[AnyPlan]:
    key = (fingerprint, dim, target, interpreting.get())
    prepared = _prepared.get(key)
    if prepared is None:
        plan = _plan_from_fingerprint(tensors, fingerprint, dim) if target is None else None
        prepared = Prepared(plan or plan_cat(read_layouts(tensors), dim, target), bind)
        _prepared.put(key, prepared, len(tensors))
    return prepared


def _plan_from_fingerprint(tensors: Tensors, fingerprint: Hashable, dim: int) -> AnyPlan | None:
    if not isinstance(fingerprint, bytes):
        return None
    if len(tensors) <= INLINE and (plan := plan_runs(tensors[0], fingerprint, dim)):
        return plan
    if len(tensors) <= _PLANNED_SINGLY:
        return None
    from kernellab.runtime.compat.tensor_fields import decode

    return plan_contiguous(read_layouts(tensors[:1])[0], *decode(fingerprint), dim)


def cat_new(tensors: Tensors, dim: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    """The concatenation, in `dtype` if one is given."""
    fingerprint, addresses, _ = survey_checked(tensors)
    prepared = prepare(tensors, fingerprint, dim)
    if dtype is not None and dtype != prepared.plan.target.dtype:
        out_rules.check_out_dtype("cat", prepared.plan.target.dtype, dtype)
        prepared = prepare(tensors, fingerprint, dim, prepared.plan.target._replace(dtype=dtype))
    return prepared.into_new(addresses)


def prepare_out(
    tensors: Tensors, found: Survey, dim: int, out: Any
) -> tuple[Prepared[AnyPlan], Layout, bool]:
    """Check `out`. Gives the plan, the layout of `out` once resized, and whether to stage the result."""
    fingerprint, addresses, _ = found
    out_found = survey((out,))
    key = (fingerprint, dim, out_found and out_found[0], interpreting.get())
    checked = _checked_outs.get(key) if out_found else None
    if checked is None:
        target = out_rules.target_layout("cat", out, prepare(tensors, fingerprint, dim).plan.target)
        direct = prepare(tensors, fingerprint, dim, target._replace(conjugated=False, negated=False))
        checked = direct, target, [Layout.of(tensor).span for tensor in tensors]
        _checked_outs.put(key, checked, len(tensors))
    direct, target, spans = checked
    out_rules.check_writable("cat", out)
    if (
        out_rules.shares_memory("cat", out, target, tensors, addresses, spans)
        or target.conjugated
        or target.negated
    ):
        result = prepare(tensors, fingerprint, dim).plan.target
        return prepare(tensors, fingerprint, dim, result._replace(dtype=target.dtype)), target, True
    return direct, target, False


def cat_out(tensors: Tensors, dim: int, out: Any) -> None:
    found = survey_checked(tensors)
    prepared, target, staged = prepare_out(tensors, found, dim, out)
    out_rules.check_no_gradient("cat", (*tensors, out) if found[2] else (out,))
    if staged:
        tensors, dim = (prepared.into_new(found[1]),), 0
    if staged or out.shape != target.shape:
        out_rules.resize("cat", out, target)
        # Growing a storage moves it, with any input that lives there.
        found = survey_checked(tensors)
        prepared = prepare(tensors, found[0], dim, Layout.of(out))
    prepared.into(found[1], out.data_ptr())
    torch.autograd.graph.increment_version(out)
