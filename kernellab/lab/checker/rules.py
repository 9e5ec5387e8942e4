"""Demands that exercises of several lessons make, beyond right values."""

from collections import defaultdict

from kernellab.lab.checker.exercise import Case
from kernellab.lab.tracer.trace import Trace


def one_launch(trace: Trace, case: Case) -> str | None:
    return f"The values are right, but took {trace.launches} launches, not 1." if trace.launches > 1 else None


def each_takes(trace: Trace, tensor: str, most: int) -> str | None:
    """The work is shared out: no program touches over `most` elements of the tensor."""
    taken: dict[int, set[int]] = defaultdict(set)
    for access in trace.select(tensor):
        taken[access.program].update(access.offsets.tolist())
    if (largest := max(map(len, taken.values()), default=0)) > most:
        return f"The values are right, but one program takes {largest} elements of {tensor}, not {most}."
    return None


def block_by_block(trace: Trace, case: Case) -> str | None:
    return one_launch(trace, case) or each_takes(trace, "out", case["block"])
