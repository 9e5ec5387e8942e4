"""The skeleton of every operation, and a row of the table that lists them.

A call is a tuple of `tensors` and a `NamedTuple` of `settings`, whose `name` is the public function's. Up to
step 3 it may be a bare tuple of those fields, which finds the same plan and is far quicker to make.

1. `survey` reads the tensors' addresses, and a fingerprint of their layouts.
2. If a plan is cached under that fingerprint, it runs. This is the whole path of a repeated call.
3. A layout's first call goes to the family's general kernel, which needs no plan.
4. If that declines, or the layout comes again, the family's `describe` checks the call and its `plan` picks
   the kernels.

`Runner` does that, with `out=` and `explain`. `Family` puts autograd, `torch.func` and tracers in front,
and a family's `shortcut` if it has one.
"""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.overrides import handle_torch_function

from kernellab.ops.copy.plan import plan_copy
from kernellab.ops.differentiation import Derivatives, Tensors, Wiring, as_tuple
from kernellab.runtime import out as out_rules
from kernellab.runtime.arguments import check_is_tensor, check_strided
from kernellab.runtime.backends import backend_name, interpreting, load_with_triton
from kernellab.runtime.cache import PlanCache, Thrift
from kernellab.runtime.compat.torch_state import in_transform, is_batched_gradient, is_plain_call, is_traced
from kernellab.runtime.explanation import Explanation
from kernellab.runtime.layout import Layout
from kernellab.runtime.loading import load
from kernellab.runtime.plans import Call, Plan, Prepared, Work
from kernellab.runtime.survey import Survey, are_ordinary, overriders, survey_in_python, with_memory


class _Outs(NamedTuple):
    """What the layouts alone decide about `out=`."""

    targets: tuple[Layout, ...]
    """Of each `out`, once it is resized."""
    inputs: tuple[Layout, ...]
    spans: list[int]


@dataclass(eq=False, kw_only=True)
class Runner:
    """Runs a family's kernels now, on tensors that nothing is watching."""

    settings: type[Any]
    describe: Callable[[Sequence[Layout], Any], tuple[Layout, ...]]
    """The new results' layouts, or the call's error. Sizes may be symbolic."""
    plan: Callable[[Call], Plan | None]
    general: Callable[[Tensors, Any, Survey], Any] | None = None
    """The results, with the very bits that a plan gives; or None for a large, a rare or a wrong call."""
    name_input: Callable[[int], str] = lambda index: "input"
    survey: Callable[[Tensors], Survey | None] = survey_in_python
    takes_lazy_views: bool = True
    """If not, a lazily conjugated or negated input is copied first."""
    out_may_be_input: bool = False
    writes_to: Callable[[Sequence[Layout]], bool] = lambda targets: True
    """Whether the kernels can write these `out` tensors. If not, new results are copied into them."""

    def __post_init__(self) -> None:
        self._plans: PlanCache[Any] = PlanCache()
        self._thrift = Thrift()

    def run(self, tensors: Tensors, settings: Any, found: Survey | None = None) -> Any:
        """The result, or a tuple if there are several."""
        found = found or self.survey(tensors)
        if found is not None:
            self._thrift.credit += 1
            key = found[0], settings, interpreting.get()
            prepared = self._plans.get(key)
            if prepared is not None:
                return prepared.into_new(found[1])
            if self.general and not self._thrift.deserves_plan(key) and are_ordinary(tensors, found):
                results = self.general(tensors, settings, found)
                if results is not None:
                    return results
        settings = self.settings(*settings)
        tensors, found = self._checked(tensors, settings)
        return self._prepare(tensors, settings, found[0]).into_new(found[1])

    def run_into(self, tensors: Tensors, settings: Any, outs: Tensors) -> None:
        """Everything is checked before an `out` is resized or written."""
        tensors, found = self._checked(tensors, settings)
        prepared, targets, staged = self._prepare_outs(tensors, settings, found, outs)
        out_rules.check_no_gradient(settings.name, (*tensors, *outs) if found[2] else outs)
        results = as_tuple(prepared.into_new(found[1])) if staged else ()
        resized = [out_rules.resize(settings.name, *pair) for pair in zip(outs, targets, strict=True)]
        if staged:
            for result, out in zip(results, outs, strict=True):
                copy_into(result, out)
        elif any(resized):
            # Growing a storage moves it, with any input that lives there.
            return self.run_into(tensors, settings, outs)
        else:
            prepared.into(found[1], *[out.data_ptr() for out in outs])
        return torch.autograd.graph.increment_version(outs)

    def check(self, tensors: Tensors, settings: Any) -> None:
        """Raises what `run` would."""
        self.describe(tuple(map(Layout.of, self._checked(tensors, settings)[0])), settings)

    def prepare(self, tensors: Tensors, settings: Any) -> Prepared:
        """The plan for new results. Once made it is cached, so it is the one that runs."""
        tensors, found = self._checked(tensors, settings)
        return self._prepare(tensors, settings, found[0])

    def explain(self, tensors: Tensors, settings: Any, outs: Tensors = ()) -> Explanation:
        tensors, found = self._checked(tensors, settings)
        prepared, notes = self._prepare(tensors, settings, found[0]), tuple[str, ...]()
        if outs:
            prepared, targets, staged = self._prepare_outs(tensors, settings, found, outs)
            notes = out_rules.notes(outs[0], targets[0], staged)
        work = prepared.plan.explain() if prepared.plan else Work()
        result = (prepared.call.targets or prepared.call.inputs)[0]
        described = f"{str(result.dtype).removeprefix('torch.')} {result.shape} with strides {result.strides}"
        return Explanation(settings.name, prepared.call.backend, described, *work[:2], work.notes + notes)

    def _checked(self, tensors: Tensors, settings: Any) -> tuple[Tensors, Survey]:
        """The tensors as the kernels can take them, and their survey."""
        found = self.survey(tensors)
        if found is not None and are_ordinary(tensors, found):
            return tensors, found
        tensors = tuple(map(with_memory, tensors))
        for index, tensor in enumerate(tensors):
            check_strided(settings.name, self.name_input(index), tensor)
        if not self.takes_lazy_views:
            tensors = tuple(tensor.resolve_conj().resolve_neg() for tensor in tensors)
        found = self.survey(tensors)
        return tensors, found or (tuple(map(Layout.of, tensors)), [one.data_ptr() for one in tensors], True)

    def _prepare(
        self,
        tensors: Tensors,
        settings: Any,
        fingerprint: Hashable,
        targets: tuple[Layout, ...] | None = None,
        in_place: bool = False,
    ) -> Prepared:
        key = (fingerprint, settings, interpreting.get()) + ((targets, in_place) if targets else ())
        prepared: Prepared | None = self._plans.get(key)
        if prepared is None:
            inputs = tuple(map(Layout.of, tensors))
            targets = targets or self.describe(inputs, settings)
            call = Call(inputs, targets, settings, backend_name(inputs[0].device), in_place)
            is_idle = call.backend == "meta" or all(0 in layout.shape for layout in targets or inputs)
            plan = None if is_idle else self.plan(call)
            prepared = Prepared(call, plan)
            self._plans.put(key, prepared, len(tensors), plan.nbytes if plan else 0)
        return prepared

    def _prepare_outs(
        self, tensors: Tensors, settings: Any, found: Survey, outs: Tensors
    ) -> tuple[Prepared, tuple[Layout, ...], bool]:
        """The plan, the layouts of `outs` once resized, and whether the plan is for results to copy there."""
        name, (fingerprint, addresses, _) = settings.name, found
        outs_found = survey_in_python(outs)
        key = fingerprint, settings, outs_found and outs_found[0], "outs"
        known: _Outs | None = self._plans.get(key) if outs_found else None
        if known is None:
            call = self._prepare(tensors, settings, fingerprint).call
            pairs = zip(outs, call.targets, strict=True)
            targets = tuple(out_rules.target_layout(name, *pair) for pair in pairs)
            known = _Outs(targets, call.inputs, [layout.span for layout in call.inputs])
            self._plans.put(key, known, len(tensors))
        targets, inputs, spans = known
        first = outs[0]
        is_input = (
            first.data_ptr() == addresses[0] and targets[0] == inputs[0] and first.shape == inputs[0].shape
        )
        in_place = is_input and self.out_may_be_input
        staged = not self.writes_to(targets)
        for index, (out, target) in enumerate(zip(outs, targets, strict=True)):
            out_rules.check_writable(name, out)
            start = int(in_place and index == 0)
            others = tensors[start:], addresses[start:], spans[start:]
            staged |= (
                out_rules.shares_memory(name, out, target, *others) or target.conjugated or target.negated
            )
        for out, target in zip(outs[1:], targets[1:], strict=True):
            staged |= out_rules.shares_memory(
                name, out, target, outs[:1], [first.data_ptr()], [Layout.of(first).span]
            )
        if staged:
            return self._prepare(tensors, settings, fingerprint), targets, True
        return self._prepare(tensors, settings, fingerprint, targets, in_place), targets, False


def general_kernels(family: str) -> Callable[[Tensors, Any, Survey], Any]:
    """A `Runner.general` that calls `run` in the family's `cpu/general.py` or `gpu/general.py`."""
    cpu, gpu = (f"kernellab.ops.{family}.{folder}.general" for folder in ("cpu", "gpu"))

    def run(tensors: Tensors, settings: Any, found: Survey) -> Any:
        if tensors[0].is_cpu and not interpreting.get():
            return load(cpu).run(tensors, settings, found)
        return load_with_triton(gpu, "A call on a GPU").run(tensors, settings, found)

    return run


class _Copying(NamedTuple):
    name: str = "copy"


_COPY = Runner(
    settings=_Copying,
    describe=lambda inputs, settings: (),
    plan=lambda call: plan_copy(call.inputs[0], *call.targets),
)


def copy_into(source: torch.Tensor, target: torch.Tensor) -> None:
    """For two tensors of one shape that share no memory."""
    layouts = Layout.of(source), Layout.of(target)
    _COPY._prepare((source,), _Copying(), layouts[0], layouts[1:]).into(
        [source.data_ptr()], target.data_ptr()
    )


@dataclass(eq=False, kw_only=True)
class Family(Runner):
    """A `Runner` that autograd, `torch.func`, tracers and tensor subclasses can follow."""

    schema: str
    """Of its `torch.library` operator: the tensors, as a list or one by one, then the settings' fields."""
    derivatives: Derivatives
    public_call: Callable[[Tensors, Any, Any], functools.partial[Any]] | None = None
    """Of tensors, settings and `out`: the call as a user writes it, for a subclass's `__torch_function__`."""
    shortcut: Callable[[Tensors, Any], Any] | None = None
    """Comes before the survey, for calls that take less time than finding a plan would. None declines."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._wiring = Wiring(self)

    def call(self, tensors: Tensors, settings: Any, outs: Tensors = ()) -> Any:
        """What a public function returns, in the way that whatever is watching can follow."""
        if not outs and is_plain_call():
            if self.shortcut and (results := self.shortcut(tensors, settings)) is not None:
                return results
            found = self.survey(tensors)
            if found is not None:
                if found[2] and _needs_gradient(tensors):
                    return self._wiring.tracked(self.settings(*settings), *tensors)
                return self.run(tensors, settings, found)
        return self._call_slowly(tensors, self.settings(*settings), outs)

    def _call_slowly(self, tensors: Tensors, settings: Any, outs: Tensors) -> Any:
        name, traced, transformed = settings.name, is_traced(), in_transform()
        out = outs if len(outs) > 1 else outs[0] if outs else None
        if self.public_call and not traced and (subclassed := overriders((*tensors, *outs))):
            call = self.public_call(tensors, settings, out)
            return handle_torch_function(call.func, subclassed, *call.args, **call.keywords)
        if outs and not (traced or transformed):
            self.run_into(tensors, settings, outs)
            return out
        for index, tensor in enumerate(tensors):
            if not isinstance(tensor, torch.Tensor):  # Dynamo may not be able to follow `name_input`.
                check_is_tensor(name, self.name_input(index), tensor)
        # Transforms come first: the operator has no forward derivative, and torch would take it for zero.
        if transformed:
            out_rules.check_none_in_transform(name, out)
            return self._wiring.transformed(*settings, *tensors)
        if outs:
            out_rules.check_no_gradient(name, (*tensors, *outs))
            for result, target in zip(as_tuple(self._wiring.traced(tensors, settings)), outs, strict=True):
                out_rules.copy_traced(name, result, target)
            return out
        if traced or any(map(is_batched_gradient, tensors)):
            return self._wiring.traced(tensors, settings)
        return (
            self._wiring.tracked(settings, *tensors)
            if _needs_gradient(tensors)
            else self.run(tensors, settings)
        )


def _needs_gradient(tensors: Tensors) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return True
    return False


class Form(NamedTuple):
    """Another way to hold a tensor's elements, such as padded or as a list."""

    convert: Callable[[torch.Tensor], Any]
    restore: Callable[[Any], torch.Tensor]


class Restated(NamedTuple):
    """A call as a function of its leading tensors alone, in other forms."""

    function: Callable[..., Any]
    forms: tuple[Form, ...]
    """One for each of those tensors, and then the result's."""


class UnsuitedError(Exception):
    """A way of computing the operation sits this call out, for the reason given."""


@dataclass(frozen=True)
class Operation:
    """A row of the table of operations. Every callable but `example` takes the operation's own arguments."""

    name: str
    function: Callable[..., Any]
    torch_function: Callable[..., Any]
    torch_names: tuple[str, ...]
    explain: Callable[..., Explanation]
    reference: Callable[..., Any]
    """The definition, written plainly, with the result's dtype. It ignores `out=` but for its dtype."""
    tolerance: Callable[..., tuple[float, float]]
    """The relative and absolute error allowed against the reference."""
    least_bytes: Callable[..., int]
    """The fewest bytes that any implementation must read and write."""
    example: Callable[[torch.device], tuple[Any, ...]]
    """Arguments of a small call on the given device."""
    torch_ways: Mapping[str, Callable[..., Restated]] = field(default_factory=dict, hash=False)
    """Where torch has no one function for the operation: the ways in which its users get the result."""
    flops: Callable[..., tuple[int, int]] | None = None
    """Where matrix products are the work: their additions and multiplications, forward and backward."""
