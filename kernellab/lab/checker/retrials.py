"""Running one case under the choices that a GPU leaves open, and finding the one that a failure needs."""

from collections.abc import Callable, Iterator
from typing import Any

from kernellab.lab.checker.faults import Fault, race_fault
from kernellab.lab.tracer.conditions import Conditions
from kernellab.lab.tracer.running import Tracer
from kernellab.lab.tracer.schedule import BACKWARDS, OVERTAKING

Outcome = tuple[Fault | None, Tracer]
Attempt = Callable[[Conditions], Outcome]

_STORIES = {
    "masked": (
        "This shows when the masked lanes of a load are not 0. With no other=, they may hold anything: "
        "pass other=0.0, or whichever value changes nothing."
    ),
    "first_lane_wins": "Several lanes of one store have the same address, and a GPU may keep any of them.",
    "trials": (
        "At its first launch, triton.autotune runs the kernel many times to time it, and each run changes "
        "the tensor again. Name it in restore_value=[...], or if it starts at 0 in reset_to_zero=[...]."
    ),
    "tf32": (
        "Unless told otherwise, a GPU's tl.dot cuts float32 inputs to TF32, which keeps about three digits. "
        'Pass input_precision="ieee".'
    ),
}


def try_every_way(attempt: Attempt) -> Outcome:
    """The first failure, or else the plain run."""
    fault, plain = attempt(Conditions())
    if fault:
        if fault.kind == "wrong value" and "tf32" in plain.met and not attempt(Conditions(tf32=False))[0]:
            fault = _with_story(fault, _STORIES["tf32"], plain.met["tf32"])
        if fault.kind == "race" and _signals(plain):
            # In order, no program has to wait. If one would, by a plain load, that is the better story.
            other, tracer = attempt(Conditions(BACKWARDS))
            if other and other.kind == "endless wait":
                return other, tracer
        return fault, plain
    for changes in _changes(plain):
        fault, tracer = attempt(Conditions(**changes))
        if fault:
            return _blamed(attempt, changes, (fault, tracer))
    return None, plain


def _signals(tracer: Tracer) -> bool:
    return any(access.kind in ("atomic", "volatile read") for access in tracer.trace.accesses)


def _changes(plain: Tracer) -> Iterator[dict[str, Any]]:
    """Those that can matter. Several share a run, as most answers survive them all."""
    trace = plain.trace
    together: dict[str, Any] = {"schedule": BACKWARDS} if len(trace.programs) > trace.launches else {}
    together |= {
        name: value for name, value in (("masked", "nan"), ("first_lane_wins", True)) if name in plain.met
    }
    if together:
        yield together
    if "schedule" in together and _signals(plain):
        yield {"schedule": OVERTAKING}
    if "late_stores" in plain.met:
        yield {"late_stores": True}
    if plain.configs > 1:
        yield {"trials": 1}
    for config in range(1, plain.configs):
        yield {"config": config, "schedule": BACKWARDS, "masked": "nan"}


def _blamed(attempt: Attempt, changes: dict[str, Any], outcome: Outcome) -> Outcome:
    """Each change is left out in turn, and stays out if the failure does not need it."""
    for name in list(changes):
        fewer = {other: value for other, value in changes.items() if other != name}
        if fewer and (again := attempt(Conditions(**fewer)))[0]:
            changes, outcome = fewer, again
    fault, tracer = outcome
    assert fault
    if tracer.outdated:
        return race_fault(tracer.trace, tracer.outdated[0]), tracer
    stories = {
        **_STORIES,
        "schedule": f"This shows when {tracer.conditions.schedule.story}, as may happen.",
        "config": f"This shows when the autotuner chooses {'; '.join(tracer.chosen)}.",
        "late_stores": "This shows when one program's stores reach the others late, as may happen.",
    }
    for name in changes:
        fault = _with_story(fault, stories[name], tracer.met.get(name, ""))
    return fault, tracer


def _with_story(fault: Fault, story: str, line: str) -> Fault:
    message, newline, listing = fault.message.partition("\n")
    return fault._replace(message=f"{message} {story}{newline}{listing}", line=fault.line or line)
