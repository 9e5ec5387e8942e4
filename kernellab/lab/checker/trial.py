"""Trying a learner's function on one case."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch

from kernellab.lab.checker.comparing import changed_input, difference
from kernellab.lab.checker.compiling import Compiler
from kernellab.lab.checker.exercise import Case, Exercise
from kernellab.lab.checker.faults import Fault, access_faults, unwritten
from kernellab.lab.checker.retrials import Outcome
from kernellab.lab.checker.slips import fault_of
from kernellab.lab.tracer.conditions import Conditions
from kernellab.lab.tracer.running import Tracer
from kernellab.lab.tracer.stops import Stop, bounded_python
from kernellab.lab.tracer.tensors import is_plain, isolated, named_tensors

_HOW_TO_WRITE = {
    "pointers": "What a kernel returns is lost: it must assign to {0}[...].",
    "triton": "What a kernel returns or assigns is lost: it must call tl.store({0} + ..., values).",
}


def try_python(exercise: Exercise, function: Callable[..., Any], case: Case) -> Fault | None:
    given = copy.deepcopy(case)
    try:
        with bounded_python(function):
            answer = function(*given.values())
    except (Stop, Exception, SystemExit) as error:
        return fault_of(error)
    expected = exercise.reference(**case)
    return changed_input(case, given, ()) or difference("the answer", answer, expected, exercise.tolerance)


def try_kernel(
    exercise: Exercise, function: Callable[..., Any], case: Case, compiler: Compiler, conditions: Conditions
) -> Outcome:
    given, tracer = isolated(dict(case)), Tracer(conditions, strict=True)
    poison_outputs(exercise, given)
    stopped = None
    try:
        if exercise.kind == "triton":
            tracer.call(function, tuple(given.values()), {}, names=given)
        else:
            programs = exercise.programs(**case) if exercise.programs else None
            tracer.call_with_pointers(function, given, programs)
    except (Stop, Exception, SystemExit) as error:
        stopped = fault_of(error)
    names = [name for name, _ in named_tensors(case)]
    fault = first_fault(tracer, compiler, stopped, access_faults(tracer.trace, names, exercise.outputs))
    fault = fault or changed_input(case, given, exercise.outputs)
    return fault or _judge_outputs(exercise, case, given, tracer), tracer


def first_fault(
    tracer: Tracer, compiler: Compiler, stopped: Fault | None, seen: Iterator[Fault]
) -> Fault | None:
    """Of a run, before its values count. A loop with no end stays one, whatever the compiler says."""
    refusal = None if stopped and stopped.kind == "endless loop" else compiler.read(tracer.launches)
    return refusal or next(seen, stopped)


def poison_outputs(exercise: Exercise, case: Case) -> None:
    for name in () if exercise.in_place else exercise.outputs:
        case[name].fill_(torch.nan if case[name].is_floating_point() else -1)


def expected_outputs(exercise: Exercise, case: Case) -> dict[str, torch.Tensor]:
    expected = exercise.reference(**case)
    return dict(zip(exercise.outputs, [expected] if is_plain(expected) else expected, strict=True))


def _judge_outputs(exercise: Exercise, case: Case, given: Case, tracer: Tracer) -> Fault | None:
    # In its trials, an autotuner saves, restores and clears tensors with torch.
    memory, is_tuning = tracer.memory, tracer.conditions.trials
    if memory.torch_work and not is_tuning:
        return Fault("broken rule", f"The kernels must do the work, but {memory.torch_work[0]}.")
    for name, expected in expected_outputs(exercise, case).items():
        wrong = difference(name, given[name], expected, exercise.tolerance)
        missed = None if exercise.in_place else unwritten(tracer.trace, name)
        # Clearing an output that the kernels then add to is no work.
        if name in memory.cleared and (missed or exercise.in_place) and not wrong and not is_tuning:
            work = f"torch's {memory.cleared[name]} writes a part of {name}"
            return Fault("broken rule", f"The kernels must do the work, but {work}.")
        if missed:
            message = f"{missed.message} {_why_unwritten(exercise, name, tracer)}".rstrip()
            return missed._replace(message=message, values=(given[name], expected, exercise.tolerance))
        if wrong:
            return wrong
    return None


def _why_unwritten(exercise: Exercise, name: str, tracer: Tracer) -> str:
    if exercise.kind == "triton" and not tracer.launches:
        return "No kernel was launched: write kernel[grid](...), with its arguments."
    if not tracer.trace.programs:
        return "The grid has no programs: round their number up, with triton.cdiv."
    if all(access.kind.endswith("read") for access in tracer.trace.accesses):
        return _HOW_TO_WRITE[exercise.kind].format(name)
    return ""
