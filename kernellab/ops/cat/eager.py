"""Concatenating plain tensors now, with no autograd: find or make the plan, then run it."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch

from kernellab.ops.cat.plan import Plan, plan_cat, plan_contiguous
from kernellab.runtime import out as out_rules
from kernellab.runtime.arguments import check_strided
from kernellab.runtime.backends import interpreting, require_triton
from kernellab.runtime.cache import PlanCache
from kernellab.runtime.layout import Layout
from kernellab.runtime.pages import WORTH_ASKING, ask_for_huge_pages
from kernellab.runtime.survey import Survey, survey
from kernellab.runtime.torch_state import allocator, current_device

Tensors = tuple[torch.Tensor, ...]


class Prepared:
    """A plan, and the kernels that run it. They are loaded on first use, so planning alone compiles nothing."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        target = plan.target
        self._gpu = target.device.index if target.device.type == "cuda" else None
        self._huge_bytes = target.span if plan.backend == "cpu" and target.span >= WORTH_ASKING else 0
        self._allocate = allocator(target.shape, target.strides, target.dtype, target.device)
        self._run: Callable[[Any, int], None] = self._load_and_run

    def into_new(self, addresses: Any) -> torch.Tensor:
        if self._gpu is not None and self._gpu != current_device():
            with torch.cuda.device(self._gpu):
                return self.into_new(addresses)
        result = self._allocate()
        if self._huge_bytes:
            ask_for_huge_pages(result.data_ptr(), self._huge_bytes)
        self._run(addresses, result.data_ptr())
        return result

    def into(self, addresses: Any, target: int) -> None:
        if self._gpu is not None and self._gpu != current_device():
            with torch.cuda.device(self._gpu):
                return self.into(addresses, target)
        return self._run(addresses, target)

    def _load_and_run(self, addresses: Any, target: int) -> None:
        if self.plan.loops:
            from kernellab.ops.cat import cpu

            self._run = cpu.bind(self.plan)
        elif self.plan.launches:
            self._run = _gpu_back_end().bind(self.plan)
        else:
            return
        self._run(addresses, target)


@functools.cache
def _gpu_back_end() -> Any:
    require_triton("cat() on a GPU")
    from kernellab.ops.cat import gpu

    return gpu


_prepared: PlanCache[Prepared] = PlanCache()
_spans: PlanCache[Any] = PlanCache()


def read_layouts(tensors: Sequence[Any]) -> list[Layout]:
    for index, tensor in enumerate(tensors):
        check_strided("cat", f"tensors[{index}]", tensor)
    return [Layout.of(tensor) for tensor in tensors]


def survey_checked(tensors: Tensors) -> Survey:
    """A survey, or the error that names the tensor which has none."""
    return survey(tensors) or (tuple(read_layouts(tensors)), [tensor.data_ptr() for tensor in tensors], True)


def prepare(tensors: Tensors, fingerprint: Hashable, dim: int, target: Layout | None = None) -> Prepared:
    key = (fingerprint, dim, target, interpreting.get())
    prepared = _prepared.get(key)
    if prepared is None:
        plan = _plan_from_fingerprint(tensors, fingerprint, dim) if target is None else None
        prepared = Prepared(plan or plan_cat(read_layouts(tensors), dim, target))
        _prepared.put(key, prepared, len(tensors))
    return prepared


def _plan_from_fingerprint(tensors: Tensors, fingerprint: Hashable, dim: int) -> Plan | None:
    if not isinstance(fingerprint, bytes):
        return None
    from kernellab.runtime.cpu.tensor_fields import decode

    return plan_contiguous(read_layouts(tensors[:1])[0], *decode(fingerprint), dim)


def cat_new(tensors: Tensors, dim: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    """The concatenation, in `dtype` if one is given."""
    fingerprint, addresses, _ = survey_checked(tensors)
    prepared = prepare(tensors, fingerprint, dim)
    if dtype is not None and dtype != prepared.plan.target.dtype:
        out_rules.check_out_dtype("cat", prepared.plan.target.dtype, dtype)
        prepared = prepare(tensors, fingerprint, dim, prepared.plan.target._replace(dtype=dtype))
    return prepared.into_new(addresses)


def prepare_out(tensors: Tensors, found: Survey, dim: int, out: Any) -> tuple[Prepared, Layout, bool]:
    """Check `out`. Gives the plan, the layout of `out` once resized, and whether the result is staged first."""
    fingerprint, addresses, _ = found
    result = prepare(tensors, fingerprint, dim).plan.target
    target = out_rules.target_layout("cat", out, result)
    spans = _spans.get(fingerprint)
    if spans is None:
        spans = np.array([Layout.of(tensor).span for tensor in tensors])
        _spans.put(fingerprint, spans, len(tensors))
    staged = out_rules.shares_memory("cat", out, target, tensors, addresses, spans)
    staged = staged or target.conjugated or target.negated
    written = result._replace(dtype=target.dtype) if staged else target
    return prepare(tensors, fingerprint, dim, None if written == result else written), target, staged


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
