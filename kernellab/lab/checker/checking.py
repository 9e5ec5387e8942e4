"""The checker: every case from the smallest up, until one fails."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

import torch

from kernellab import bench
from kernellab.lab.checker import trial
from kernellab.lab.checker.exercise import Case, Exercise
from kernellab.lab.checker.verdict import Verdict, failure
from kernellab.lab.display.text import figure
from kernellab.lab.sweeps import sources
from kernellab.lab.tracer.functions import name_of, source_of, with_helpers
from kernellab.lab.tracer.schedule import BACKWARDS, IN_ORDER, OVERTAKING, Schedule
from kernellab.lab.tracer.tensors import named_tensors
from kernellab.lab.tracer.trace import Trace
from kernellab.runtime import backends
from kernellab.runtime.report import counted


def judge(exercise: Exercise, function: Callable[..., Any]) -> Verdict:
    if exercise.kind == "triton" and not backends.has_triton():
        return Verdict("not checked", "This exercise needs Triton. Compare your answer with the solution.")
    if unfinished := _unfinished(function):
        return Verdict("not solved yet", f"Replace each ... in {unfinished}, and run the cell again.")
    cases = sorted(exercise.cases(), key=_size)
    launches: dict[Any, Any] = {}
    for case in cases:
        if exercise.kind == "python":
            if fault := trial.try_python(exercise, function, case):
                return failure(fault, case, exercise)
            continue
        schedules = [IN_ORDER]
        for schedule in schedules:
            fault, tracer = trial.try_kernel(exercise, function, case, schedule)
            if fault:
                when = f" This shows when {schedule.story}, as may happen." if schedule.story else ""
                return failure(fault._replace(message=fault.message + when), case, exercise, tracer.trace)
            if schedule is IN_ORDER:
                schedules += _other_orders(tracer.trace)
        launches |= {launch.kernel: launch for launch in tracer.launches}
    return _after_passing(
        exercise, function, list(launches.values()), f"Right on {counted(len(cases), 'input')}."
    )


def _other_orders(trace: Trace) -> list[Schedule]:
    if any(access.kind in ("atomic", "volatile read") for access in trace.accesses):
        return [BACKWARDS, OVERTAKING]
    return [BACKWARDS] if len(trace.programs) > trace.launches else []


def _after_passing(
    exercise: Exercise, function: Callable[..., Any], launches: Sequence[Any], summary: str
) -> Verdict:
    for launch in launches:
        try:
            launch.check_compiles()
        except Exception as error:
            message = f"The interpreter takes this kernel, but the compiler does not:\n{str(error)[-600:]}"
            return Verdict("does not compile", message)
    if exercise.timed is None or sources.triton_device() != "cuda":
        return Verdict("passed", summary)
    case, least_bytes = exercise.timed("cuda")
    return time_on_device(exercise, function, case, least_bytes, summary)


def time_on_device(
    exercise: Exercise, function: Callable[..., Any], case: Case, least_bytes: int, summary: str
) -> Verdict:
    """Only a kernel that has passed in the interpreter is let near the GPU."""
    device = case[exercise.outputs[0]].device.type
    expected = {name: output.clone() for name, output in trial.expected_outputs(exercise, case).items()}
    trial.poison_outputs(exercise, case)
    try:
        function(*case.values())
        for name, output in expected.items():
            if fault := trial.difference(name, case[name], output, exercise):
                return failure(fault._replace(message=f"On the GPU, {fault.message}"), case, exercise)
        us = bench.time_calls({"": lambda: function(*case.values())}, device)[""].us
    except Exception as error:
        return failure(trial.fault_of(error, function), case, exercise)
    floor_us = least_bytes / sources.bandwidth(device, torch.get_num_threads()) / 1e3
    speed = f"A large input takes {figure(us)} µs, and its floor is {figure(floor_us)} µs"
    share = floor_us / us
    return Verdict("passed", f"{summary} {speed}: you reach {share:.0%} of the floor.", floor_share=share)


def _size(case: Case) -> int:
    return sum(tensor.numel() for _, tensor in named_tensors(case))


def _unfinished(function: Callable[..., Any]) -> str:
    """The name of a function that still has a `...` to fill in. One in an index is none."""
    for helper in with_helpers(function):
        try:
            nodes = list(ast.walk(ast.parse(source_of(helper))))
        except SyntaxError:  # A lambda's source is its whole line, which may be part of a statement.
            continue
        indices = {part for node in nodes if isinstance(node, ast.Subscript) for part in ast.walk(node.slice)}
        if any(
            isinstance(node, ast.Constant) and node.value is ... and node not in indices for node in nodes
        ):
            return name_of(helper)
    return ""
