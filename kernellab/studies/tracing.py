"""Proof of which path ran: a study reports each launch from the place where it makes it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import groupby
from typing import Any


@dataclass(frozen=True)
class Step:
    """One launch of a kernel, or one call of compiled CPU code."""

    path: str
    inputs: range
    copies: int = 0
    """On the CPU, the separate copies that the code counted as it made them."""
    grid: tuple[int, ...] = ()
    """In Triton, the programs along each axis."""
    block: int = 0
    """In Triton, the elements that a program takes."""

    def _work(self) -> str:
        work = f"grid {self.grid}" if self.grid else f"copies {self.copies:,}"
        return f"path {self.path!r}, inputs {len(self.inputs):,}, {work}"


@dataclass(frozen=True, repr=False)
class Trace:
    result: Any
    steps: tuple[Step, ...]

    @property
    def path(self) -> str:
        """The paths taken, joined by ` + `, or `nothing` where there was no work."""
        return " + ".join(dict.fromkeys(step.path for step in self.steps)) or "nothing"

    @property
    def launches(self) -> int:
        return len(self.steps)

    def __repr__(self) -> str:
        lines = []
        for work, alike in groupby(self.steps, Step._work):
            first, *more = alike
            launches = f"{1 + len(more):,} launches, each: " if more else "1 launch: "
            lines.append(launches + work if first.grid or more else work)
        return "\n".join(lines) or "nothing ran"


_steps: ContextVar[list[Step] | None] = ContextVar("kernellab.studies.steps", default=None)


def trace(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Trace:
    """Call a study's `before` or `after`, and give its result with every launch that it made."""
    steps: list[Step] = []
    token = _steps.set(steps)
    try:
        return Trace(function(*arguments, **keywords), tuple(steps))
    finally:
        _steps.reset(token)


def report(path: str, inputs: range, copies: int = 0, grid: tuple[int, ...] = (), block: int = 0) -> None:
    steps = _steps.get()
    if steps is not None:
        steps.append(Step(path, inputs, copies, grid, block))
