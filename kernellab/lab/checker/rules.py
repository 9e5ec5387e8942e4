"""Demands that exercises of several lessons make, beyond right values."""

from kernellab.lab.checker.exercise import Case
from kernellab.lab.tracer.trace import Trace


def one_launch(trace: Trace, case: Case) -> str | None:
    return f"The values are right, but took {trace.launches} launches, not 1." if trace.launches > 1 else None
