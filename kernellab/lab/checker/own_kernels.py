"""Checking a user's own function, with its Triton kernels, against a reference of theirs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from kernellab.bench.programs import allowed_error, checked_tolerance
from kernellab.lab.checker import awkward
from kernellab.lab.checker.comparing import changed_input, difference, mismatches
from kernellab.lab.checker.compiling import Compiler
from kernellab.lab.checker.faults import Fault, access_faults, unwritten
from kernellab.lab.checker.inputs import LAYOUTS
from kernellab.lab.checker.retrials import Outcome, try_every_way
from kernellab.lab.checker.slips import fault_of, raised_by_learner
from kernellab.lab.checker.trial import first_fault
from kernellab.lab.checker.verdict import Verdict, failure
from kernellab.lab.tracer.conditions import Conditions
from kernellab.lab.tracer.running import Tracer
from kernellab.lab.tracer.stops import Stop
from kernellab.lab.tracer.tensors import by_name, is_plain, isolated, named_tensors
from kernellab.runtime.report import counted

_ROOM = 16
_REFUSED = "refused"


def check_function(
    function: Callable[..., Any],
    arguments: Callable[..., Any],
    /,
    *,
    like: Callable[..., Any],
    layouts: Sequence[str] = LAYOUTS[1:],
    tolerance: float | None = None,
    **settings: Any,
) -> Verdict:
    """Try a function that launches Triton kernels on awkward sizes and layouts, as an exercise is tried.

    Args:
        function: takes the arguments, launches kernels, and returns tensors or changes its arguments.
        arguments: takes sizes and settings by name, and gives the function's argument, or a tuple of them.
        like: the reference, which takes the same arguments. Gradients are compared for those that need one.
        layouts: those into which the tensors are also copied.
        tolerance: the error allowed, as a share of the largest value. By default, the dtype decides.
        settings: the values of a parameter of `arguments`. One with neither these nor a default is a size.
    """
    if not all(map(callable, (function, arguments, like))) or hasattr(function, "fn"):
        raise TypeError(
            "check_function(): expected a function that launches your kernel, a function that makes its "
            "arguments, and a reference as like="
        )
    layouts = [layouts] if isinstance(layouts, str) else list(layouts)
    if strange := [layout for layout in layouts if layout not in LAYOUTS]:
        raise ValueError(f"check_function(): a layout is one of {', '.join(LAYOUTS)}, but got {strange[0]!r}")
    subject = _Subject(function, checked_tolerance("check_function", tolerance))
    right, refused, launched = 0, [], False
    points = awkward.Points(arguments, settings)
    waiting = list(_inputs(arguments, points, layouts))
    for point, given in waiting:
        try:
            expected = _Run.of(like, isolated(given))
        except Exception as error:
            if points.is_empty(point):
                continue  # The reference has no answer for an empty input, so none is wrong.
            raise ValueError(f"check_function(): the reference raises at {point}: {error}") from error
        fault, tracer = try_every_way(partial(subject.attempt, given, expected))
        launched |= bool(tracer.launches)
        if not fault:
            right += 1
            for longer in points.longer(point, awkward.Work(len(tracer.trace.accesses), tracer.block)):
                waiting.append((longer, _made(arguments, longer, len(waiting))))
            continue
        verdict = failure(fault, by_name(function, given, {}), (), tracer.trace)
        verdict = replace(verdict, input=f"{_in_words(point)}\n{verdict.input}".lstrip())
        if fault.kind != _REFUSED:
            return verdict
        refused.append(verdict)
    if refused and not (right and launched):
        return replace(refused[0], kind="error")
    if fault := subject.compiler.after_passing():
        return Verdict(fault.kind, fault.message, fault.line)
    remarks = [f"Right on {counted(right, 'input')}.", *subject.compiler.remarks]
    if refused:
        remarks.append(f"It refused {len(refused)} more itself, first at: {refused[0].line}")
    return Verdict("passed", " ".join(remarks if launched else [*remarks, "It launched no Triton kernel."]))


def _in_words(point: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in point.items())


def _made(arguments: Callable[..., Any], point: awkward.Point, seed: int) -> tuple[Any, ...]:
    try:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            made = arguments(**point)
    except Exception as error:
        cure = "List the sizes that it takes, as in `rows=[8, 100]`."
        raise ValueError(f"check_function(): arguments raises at {point}: {error}. {cure}") from error
    return tuple(isolated(made if isinstance(made, tuple) else (made,)))


def _inputs(
    arguments: Callable[..., Any], points: awkward.Points, layouts: list[str]
) -> Iterator[tuple[awkward.Point, tuple[Any, ...]]]:
    """From the smallest up. Small ones come in every layout, and larger ones take the layouts in turn."""
    inputs: list[tuple[int, awkward.Point, Any]] = []
    for point in points.first:
        with suppress(ValueError) if points.is_empty(point) else nullcontext():
            made = _made(arguments, point, len(inputs))
            inputs.append((sum(tensor.numel() for _, tensor in named_tensors(made)), point, made))
    inputs.sort(key=lambda one: one[0])
    is_ragged = [all(min(t.shape, default=2) > 1 for _, t in named_tensors(made)) for *_, made in inputs]
    thorough = is_ragged.index(True) if any(is_ragged) else len(inputs) - 1
    seen: set[str] = set()
    for number, (size, point, made) in enumerate(inputs):
        every = number == thorough or size <= 1024
        chosen = layouts if every or not layouts else [layouts[number % len(layouts)]]
        for given in (made, *awkward.variants(made, chosen, number == thorough)):
            key = repr([number, [(t.stride(), t.storage_offset()) for _, t in named_tensors(given)]])
            if key not in seen:
                seen.add(key)
                yield point, given


@dataclass
class _Run:
    """What a call returned, with its arguments afterwards and their gradients."""

    result: Any
    arguments: Sequence[Any]
    gradients: Sequence[Any]

    @classmethod
    def of(cls, function: Callable[..., Any], arguments: Sequence[Any]) -> "_Run":
        result = function(*arguments)
        leaves = [tensor for _, tensor in named_tensors(arguments) if tensor.requires_grad]
        ends = [tensor for _, tensor in named_tensors(result) if tensor.requires_grad]
        if not (leaves and ends):
            return cls(result, arguments, [None] * len(leaves))
        random = torch.Generator().manual_seed(0)
        weights = [torch.randn(end.shape, generator=random).to(end.dtype) for end in ends]
        return cls(result, arguments, torch.autograd.grad(ends, leaves, weights, materialize_grads=True))


@dataclass
class _Subject:
    function: Callable[..., Any]
    tolerance: float | None
    compiler: Compiler = field(default_factory=Compiler)

    def attempt(self, before: tuple[Any, ...], expected: _Run, conditions: Conditions) -> Outcome:
        given, tracer = isolated(before), Tracer(conditions, strict=True, room=_ROOM)
        names, runs, stopped = by_name(self.function, given, {}), [], None

        def call(*arguments: Any) -> Any:
            runs.append(_Run.of(self.function, arguments))
            return runs[0].result

        try:
            tracer.call(call, given, {}, names, own=self.function)
        except (Stop, Exception, SystemExit) as error:
            stopped = fault_of(error)
            if isinstance(error, Exception) and raised_by_learner(error) and not tracer.launches:
                return stopped._replace(kind=_REFUSED), tracer
        # Programs may well store one value twice. Which arguments may change, the values tell.
        tracer.trace.races[:] = [race for race in tracer.trace.races if not race.harmless]
        tensors = [name for name, _ in named_tensors(names)]
        fault = first_fault(tracer, self.compiler, stopped, access_faults(tracer.trace, tensors, tensors))
        return fault or self._compare(before, runs[0], expected, tracer), tracer

    def _compare(self, before: tuple[Any, ...], run: _Run, expected: _Run, tracer: Tracer) -> Fault | None:
        was, now, wanted = (
            dict(named_tensors(by_name(self.function, one, {})))
            for one in (before, run.arguments, expected.arguments)
        )
        changed = [name for name in was if mismatches(wanted[name], was[name]).any()]
        returned = {tensor.untyped_storage().data_ptr() for _, tensor in named_tensors(run.result)}
        filled = [name for name in now if now[name].untyped_storage().data_ptr() in returned]
        pairs = [(name, now[name], wanted[name]) for name in changed]
        is_in_place = changed or any(expected.result is tensor for tensor in wanted.values())
        if run.result is not None or not is_in_place:
            pairs += _paired("result", run.result, expected.result)
        leaves = [f"the gradient of {name}" for name, tensor in was.items() if tensor.requires_grad]
        for name, got, right in zip(leaves, run.gradients, expected.gradients, strict=True):
            if got is None and right is not None:
                cure = "Autograd sees into no kernel: write a torch.autograd.Function."
                return Fault("wrong value", f"The reference gives {name}, and yours none. {cure}")
            pairs += [] if right is None else [(name, got, right)]
        faults = (self._difference(*pair, tracer) for pair in pairs)
        return next(filter(None, faults), None) or changed_input(was, now, changed + filled)

    def _difference(self, name: str, got: Any, expected: Any, tracer: Tracer) -> Fault | None:
        if not (is_plain(got) and is_plain(expected)):
            share = 1e-4 if self.tolerance is None else self.tolerance
            return difference(name, got, expected, (share, 0))
        # The reference may well be more exact, but it may not be of another kind.
        if got.dtype != expected.dtype and not (got.is_floating_point() and expected.is_floating_point()):
            return Fault("wrong value", f"Expected {name} to be {expected.dtype}, but it is {got.dtype}.")
        allowed = max(
            allowed_error(expected.to(dtype), self.tolerance) for dtype in (got.dtype, expected.dtype)
        )
        fault = difference(name, got, expected, (0, allowed))
        written = any(not access.kind.endswith("read") for access in tracer.trace.select(name))
        if fault and written and got.isnan().any() and (missed := unwritten(tracer.trace, name)):
            return missed._replace(values=fault.values)
        return fault


def _paired(name: str, got: Any, expected: Any) -> list[tuple[str, Any, Any]]:
    if isinstance(got, list | tuple) and isinstance(expected, list | tuple) and len(got) == len(expected):
        parts = enumerate(zip(got, expected, strict=True))
        return [pair for at, both in parts for pair in _paired(f"{name}[{at}]", *both)]
    if isinstance(got, dict) and isinstance(expected, dict) and got.keys() == expected.keys():
        return [pair for key in got for pair in _paired(f"{name}[{key!r}]", got[key], expected[key])]
    return [(name, got, expected)]
