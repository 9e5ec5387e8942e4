"""Taking the triangle of a plain tensor now, with no autograd: find or make the plan, then run it."""

import functools

import torch

from kernellab.ops.cat import eager as cat
from kernellab.ops.triangular.plan import Plan, Route, describe_result, name_of, plan_triangle
from kernellab.ops.triangular.plan_cpu import Loop
from kernellab.runtime import out as out_rules
from kernellab.runtime.arguments import check_strided
from kernellab.runtime.backends import interpreting, load_with_triton
from kernellab.runtime.cache import PlanCache
from kernellab.runtime.layout import Layout
from kernellab.runtime.loading import load
from kernellab.runtime.prepared import Prepared, Run
from kernellab.runtime.survey import fingerprint_of

ITSELF = "itself"
"""In place of a target's layout: the input is the target."""

_cpu = functools.partial(load, "kernellab.ops.triangular.cpu")
_gpu = functools.partial(load_with_triton, "kernellab.ops.triangular.gpu", "triu() or tril() on a GPU")
_prepared: PlanCache[Prepared[Plan]] = PlanCache()


def _bind(plan: Plan) -> Run | None:
    """A function of the input's address and the target's."""
    mask = _bind_route(plan.route, plan.target.device) if plan.route else None
    resolve = cat.bind(plan.resolving) if plan.resolving else None
    if resolve is None:
        return mask

    def run(source: int, target: int) -> None:
        resolve([source], target)
        if mask:
            mask(source, target)

    return run


def _bind_route(route: Route, device: torch.device) -> Run:
    if isinstance(route.work, Loop):
        return _cpu().bind(route.path.name, route.work)
    return _gpu().bind(route.work, route.walk.skip, device)


def prepare(
    input: torch.Tensor, diagonal: int, upper: bool, target: Layout | str | None = None
) -> tuple[Prepared[Plan], int]:
    """The plan for a new result, an existing target or `ITSELF`, and the input's address."""
    try:
        address = input.data_ptr()
        key = (fingerprint_of(input, address), diagonal, upper, target, interpreting.get())
    except RuntimeError:
        check_strided(name_of(upper, target is ITSELF), "input", input)
        raise
    prepared = _prepared.get(key)
    if prepared is None:
        prepared = Prepared(_plan(input, diagonal, upper, target), _bind)
        _prepared.put(key, prepared, 1)
    return prepared, address


def _plan(input: torch.Tensor, diagonal: int, upper: bool, target: Layout | str | None) -> Plan:
    operation = name_of(upper, target is ITSELF)
    check_strided(operation, "input", input)
    if not -(2**63) <= diagonal < 2**63:
        raise ValueError(f"{operation}(): diagonal must fit 64 bits, but got {diagonal}")
    source = Layout.of(input)
    result = describe_result(operation, source)
    if isinstance(target, str):
        out_rules.check_no_self_overlap(operation, "input", source)
        return plan_triangle(None, source, diagonal, upper)
    return plan_triangle(source, target or result, diagonal, upper)


def triangle_new(input: torch.Tensor, diagonal: int, upper: bool) -> torch.Tensor:
    prepared, address = prepare(input, diagonal, upper)
    return prepared.into_new(address)


def prepare_in_place(input: torch.Tensor, diagonal: int, upper: bool) -> tuple[Prepared[Plan], int]:
    found = prepare(input, diagonal, upper, ITSELF)
    if input.is_inference():
        out_rules.check_writable(name_of(upper, True), input, "input")
    return found


def check_out_dtype(operation: str, input: torch.Tensor, out: torch.Tensor) -> None:
    if out.dtype != input.dtype:
        raise RuntimeError(
            f"{operation}(): Expected out tensor to have dtype {input.dtype}, but got {out.dtype} instead"
        )


def prepare_out(
    input: torch.Tensor, diagonal: int, upper: bool, out: torch.Tensor
) -> tuple[Prepared[Plan], Layout, bool]:
    """Check `out`. Gives the plan, the layout of `out` once resized, and whether to stage the result."""
    operation = name_of(upper)
    fresh, address = prepare(input, diagonal, upper)
    check_out_dtype(operation, input, out)
    target = out_rules.target_layout(operation, out, fresh.plan.target)
    out_rules.check_writable(operation, out)
    source = Layout.of(input)
    if out.data_ptr() == address and out.shape == source.shape and target == source:
        return prepare(input, diagonal, upper, ITSELF)[0], target, False
    overlaps = out_rules.shares_memory(operation, out, target, (input,), [address], [source.span])
    if overlaps or target.conjugated or target.negated:
        return fresh, target, True
    return prepare(input, diagonal, upper, target)[0], target, False


def triangle_out(input: torch.Tensor, diagonal: int, upper: bool, out: torch.Tensor) -> None:
    prepared, target, staged = prepare_out(input, diagonal, upper, out)
    out_rules.check_no_gradient(name_of(upper), (input, out))
    if staged:
        result = prepared.into_new(input.data_ptr())
        out_rules.resize(name_of(upper), out, target)
        cat.cat_out((result,), 0, out)
        return
    if out.shape != target.shape:
        out_rules.resize(name_of(upper), out, target)
        # Growing a storage moves it, with the input if that lives there.
        prepared = prepare(input, diagonal, upper, Layout.of(out))[0]
    prepared.into(input.data_ptr(), out.data_ptr())
    torch.autograd.graph.increment_version(out)
