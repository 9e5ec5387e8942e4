"""The primer's kind of exercise: a few lines, with a picture of what they must do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kernellab.lab.checker.exercise import Case, Exercise
from kernellab.lab.checker.rules import one_launch
from kernellab.lab.display.slider import Slider
from kernellab.lab.display.style import Picture
from kernellab.lab.exercises.catalogue import by_lesson
from kernellab.lab.lessons.primer.task_pictures import TaskPainter
from kernellab.lab.tracer.running import Tracer
from kernellab.lab.tracer.tensors import isolated
from kernellab.lab.tracer.trace import Trace
from kernellab.runtime.executor.reductions import any_depth


@dataclass(frozen=True, repr=False, kw_only=True)
class Step(Exercise):
    example: Callable[[], Case]
    """A case small enough to be drawn with its values."""

    @property
    def worker(self) -> str:
        return "thread" if self.programs else "program"


def shared_out(
    tensor: str, *, programs: Callable[..., int], each: Callable[..., int]
) -> Callable[[Trace, Case], str | None]:
    """The rule: one launch of so many programs, of which none takes over `each` elements of `tensor`."""

    def rule(trace: Trace, case: Case) -> str | None:
        wanted, most = programs(**case), each(**case)
        if complaint := one_launch(trace, case):
            return complaint
        if len(trace.programs) != wanted:
            return f"The values are right, but the grid has {len(trace.programs)} programs, not {wanted}."
        taken: dict[int, set[int]] = {}
        for access in trace.select(tensor):
            taken.setdefault(access.program, set()).update(access.offsets.tolist())
        if (largest := max(map(len, taken.values()), default=0)) > most:
            return f"The values are right, but one program takes {largest} elements of {tensor}, not {most}."
        return None

    return rule


def draw_task(name: str) -> Picture | Slider:
    """What an exercise of the primer asks for: its solution's reads and writes on a small example."""
    steps = {one.name: one for lesson in by_lesson().values() for one in lesson if isinstance(one, Step)}
    if not isinstance(name, str) or name not in steps:
        raise ValueError(f"draw_task(): there is no picture of {name!r}, only of {', '.join(steps)}")
    step, tracer = steps[name], Tracer()
    case: dict[str, Any] = isolated(dict(step.example()))
    assert step.solution
    if step.programs:
        tracer.call_with_pointers(step.solution, case, step.programs(**case))
    else:
        with any_depth():
            tracer.call(step.solution, tuple(case.values()), {}, names=case)
    painter = TaskPainter(tracer.trace, case, step.outputs, step.worker)
    if len(tracer.trace.programs) == 1:
        return painter.draw(0)
    last_busy = max(access.program for access in tracer.trace.accesses)
    return Slider(step.worker, range(len(tracer.trace.programs)), last_busy, painter.draw)
