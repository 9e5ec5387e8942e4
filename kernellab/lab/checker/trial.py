"""Trying a learner's function on one case."""

import copy
import math
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from kernellab.lab.checker.exercise import Case, Exercise
from kernellab.lab.checker.faults import Fault, access_faults, unwritten
from kernellab.lab.tracer.functions import plain_function
from kernellab.lab.tracer.running import Tracer
from kernellab.lab.tracer.schedule import Schedule
from kernellab.lab.tracer.stops import Stop, bounded_python
from kernellab.lab.tracer.tensors import is_plain, isolated, named_tensors


def try_python(exercise: Exercise, function: Callable[..., Any], case: Case) -> Fault | None:
    given = copy.deepcopy(case)
    try:
        with bounded_python(function):
            answer = function(*given.values())
    except (Stop, Exception, SystemExit) as error:
        return fault_of(error, function)
    return _changed(case, given, ()) or difference("the answer", answer, exercise.reference(**case), exercise)


def try_kernel(
    exercise: Exercise, function: Callable[..., Any], case: Case, schedule: Schedule
) -> tuple[Fault | None, Tracer]:
    given, tracer = isolated(dict(case)), Tracer(schedule, poisons=True)
    poison_outputs(exercise, given)
    stopped = None
    try:
        if exercise.kind == "triton":
            tracer.call(function, tuple(given.values()), {}, names=given)
        else:
            tracer.call_with_pointers(
                function, given, exercise.programs(**case) if exercise.programs else None
            )
    except (Stop, Exception, SystemExit) as error:
        stopped = fault_of(error, function)
    inputs = [name for name, _ in named_tensors(case) if name not in exercise.outputs]
    fault = next(access_faults(tracer.trace, inputs), stopped) or _changed(case, given, exercise.outputs)
    return fault or _judge_outputs(exercise, case, given, tracer), tracer


def poison_outputs(exercise: Exercise, case: Case) -> None:
    for name in () if exercise.in_place else exercise.outputs:
        case[name].fill_(torch.nan if case[name].is_floating_point() else -1)


def expected_outputs(exercise: Exercise, case: Case) -> dict[str, torch.Tensor]:
    expected = exercise.reference(**case)
    return dict(zip(exercise.outputs, [expected] if is_plain(expected) else expected, strict=True))


def _judge_outputs(exercise: Exercise, case: Case, given: Case, tracer: Tracer) -> Fault | None:
    for function, name in tracer.memory.copied:
        return Fault(
            "broken rule", f"The kernels must do the work, but torch's {function} makes values from {name}."
        )
    for name, expected in expected_outputs(exercise, case).items():
        if not exercise.in_place and (fault := unwritten(tracer.trace, name)):
            return fault._replace(values=(given[name], expected))
        if fault := difference(name, given[name], expected, exercise):
            return fault
    complaint = exercise.rule(tracer.trace, case) if exercise.rule else None
    return Fault("broken rule", complaint, program=0) if complaint else None


def _changed(case: Case, given: Case, outputs: Any) -> Fault | None:
    after = dict(named_tensors(given))
    for name, before in named_tensors(case):
        now = after.get(name)
        if (
            name not in outputs
            and now is not None
            and now.shape == before.shape
            and mismatches(now, before).any()
        ):
            return Fault("changed input", f"{name} is an input, and it has changed.", values=(now, before))
    return None


def mismatches(got: torch.Tensor, expected: torch.Tensor, tolerance: tuple[float, float] = (0, 0)) -> Any:
    """NaN matches only where NaN is expected."""
    return ~torch.isclose(got.detach().double(), expected.double(), *tolerance, equal_nan=True)


def difference(name: str, got: Any, expected: Any, exercise: Exercise) -> Fault | None:
    if isinstance(expected, list | tuple) and isinstance(got, list | tuple) and len(got) == len(expected):
        parts = enumerate(zip(got, expected, strict=True))
        return next(filter(None, (difference(f"{name}[{at}]", *pair, exercise) for at, pair in parts)), None)
    if isinstance(expected, float | int) and isinstance(got, float | int | np.number | np.bool_):
        relative, absolute = exercise.tolerance if isinstance(expected, float) else (0, 0)
        if got == expected or abs(got - expected) <= absolute + relative * abs(expected) < math.inf:
            return None
    elif is_plain(expected) and is_plain(got) and got.shape == expected.shape:
        wrong = mismatches(got, expected, exercise.tolerance)
        if not wrong.any():
            return None
        at = tuple(wrong.nonzero()[0].tolist())
        message = (
            f"{name}{list(at)} is {got[at].item():g}, and should be {expected[at].item():g}. "
            f"Wrong: {int(wrong.sum()):,} of {wrong.numel():,}."
        )
        return Fault("wrong value", message, values=(got, expected))
    elif type(got) is type(expected) and not is_plain(got) and got == expected:
        return None
    return Fault("wrong value", f"Expected {name} to be {_brief(expected)}, but it is {_brief(got)}.")


def _brief(value: Any) -> str:
    return f"a tensor of shape {tuple(value.shape)}" if is_plain(value) else repr(value)[:200]


def fault_of(error: BaseException, function: Callable[..., Any]) -> Fault:
    """With the last line of the learner's own that the error went through."""
    if isinstance(error, Stop):
        return Fault(error.kind, error.message, error.line)
    code = plain_function(function)
    frames = [
        pair
        for pair in traceback.walk_tb(error.__traceback__)
        if code and pair[0].f_globals is code.__globals__
    ]
    line = traceback.StackSummary.extract(frames)[-1].line if frames else ""
    return Fault("error", f"{type(error).__name__}: {str(error).strip()[-600:]}", line or "")
