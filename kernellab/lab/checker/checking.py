"""The checker: every case from the smallest up, until one fails."""

import ast
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from kernellab import bench
from kernellab.lab.checker import trial
from kernellab.lab.checker.comparing import difference
from kernellab.lab.checker.compiling import Compiler
from kernellab.lab.checker.exercise import Case, Exercise
from kernellab.lab.checker.faults import Fault
from kernellab.lab.checker.retrials import try_every_way
from kernellab.lab.checker.slips import fault_of
from kernellab.lab.checker.verdict import Verdict, failure
from kernellab.lab.display.text import figure
from kernellab.lab.sweeps import sources
from kernellab.lab.tracer.functions import name_of, source_of, with_helpers
from kernellab.lab.tracer.tensors import named_tensors
from kernellab.runtime.report import counted


def judge(exercise: Exercise, function: Callable[..., Any]) -> Verdict:
    unfinished, could_run = _unfinished(function)
    if not unfinished:
        return _judge(exercise, function)
    if could_run and (verdict := _judge(exercise, function)).kind == "passed":
        return verdict
    return Verdict("not solved yet", f"Replace each ... in {unfinished}, and run the cell again.")


def _judge(exercise: Exercise, function: Callable[..., Any]) -> Verdict:
    cases, compiler, broken_rule = sorted(exercise.cases(), key=_size), Compiler(), None
    for case in cases:
        if exercise.kind == "python":
            if fault := trial.try_python(exercise, function, case):
                return failure(fault, case, exercise.outputs)
            continue
        fault, tracer = try_every_way(partial(trial.try_kernel, exercise, function, case, compiler))
        if fault:
            worded = fault._replace(message=re.sub(r"\bprogram(?= \d)", exercise.worker, fault.message))
            return failure(worded, case, exercise.outputs, tracer.trace)
        # A rule's complaint says that the values are right, so it waits until all of them are.
        if not broken_rule and exercise.rule and (complaint := exercise.rule(tracer.trace, case)):
            fault = Fault("broken rule", complaint, program=0)
            broken_rule = failure(fault, case, exercise.outputs, tracer.trace)
    if fault := compiler.after_passing():
        return Verdict(fault.kind, fault.message, fault.line)
    if broken_rule:
        return broken_rule
    summary = " ".join([f"Right on {counted(len(cases), 'input')}.", *compiler.remarks])
    if exercise.timed is None or sources.triton_device() != "cuda":
        return Verdict("passed", summary)
    return time_on_device(exercise, function, *exercise.timed("cuda"), summary)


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
            if fault := difference(name, case[name], output, exercise.tolerance):
                return failure(fault._replace(message=f"On the GPU, {fault.message}"), case, exercise.outputs)
        us = bench.time_calls({"": lambda: function(*case.values())}, device)[""].us
    except Exception as error:
        return failure(fault_of(error), case, exercise.outputs)
    floor_us = least_bytes / sources.bandwidth(device, torch.get_num_threads()) / 1e3
    speed = f"A large input takes {figure(us)} µs, and its floor is {figure(floor_us)} µs"
    share = floor_us / us
    return Verdict("passed", f"{summary} {speed}: you reach {share:.0%} of the floor.", floor_share=share)


def _size(case: Case) -> int:
    return sum(tensor.numel() for _, tensor in named_tensors(case))


def _unfinished(function: Callable[..., Any]) -> tuple[str, bool]:
    """The first function with a `...` to fill in, and whether each is a line of its own, which does nothing.

    One in an index is none.
    """
    name, could_run = "", True
    for helper in with_helpers(function):
        try:
            nodes = list(ast.walk(ast.parse(source_of(helper))))
        except SyntaxError:  # A lambda's source is its whole line, which may be part of a statement.
            continue
        indices = {part for node in nodes if isinstance(node, ast.Subscript) for part in ast.walk(node.slice)}
        gaps = {node for node in nodes if isinstance(node, ast.Constant) and node.value is ...} - indices
        name = name or (name_of(helper) if gaps else "")
        could_run &= gaps <= {node.value for node in nodes if isinstance(node, ast.Expr)}
    return name, could_run
