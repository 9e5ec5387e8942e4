"""Every exercise by name, and the two calls that notebooks make."""

import functools
import pkgutil
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any

from kernellab.lab import exercises
from kernellab.lab.checker.checking import judge
from kernellab.lab.checker.exercise import Exercise
from kernellab.lab.checker.verdict import Verdict
from kernellab.lab.exercises import passes
from kernellab.lab.tracer.functions import plain_function

DEFINED: dict[str, Exercise] = {}
"""An instructor's own, by name."""


@functools.cache
def by_lesson() -> dict[str, tuple[Exercise, ...]]:
    modules = pkgutil.iter_modules(exercises.__path__)
    names = [one.name for one in modules if one.name.startswith(("lesson", "primer"))]
    return {name: import_module(f"{exercises.__name__}.{name}").EXERCISES for name in names}


def of_course() -> dict[str, Exercise]:
    return {one.name: one for lesson in by_lesson().values() for one in lesson}


def exercise(name: str, solution: bool = True) -> Exercise:
    """The statement, with hints and a worked solution that stay hidden until they are opened."""
    known = of_course() | DEFINED
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"there is no exercise {name!r}; the exercises are {', '.join(known)}")
    return known[name] if solution else replace(known[name], solution=None, explanation="")


def check(name: str, function: Callable[..., Any]) -> Verdict:
    """Try your function on the exercise's inputs. A mistake is reported, and raises nothing."""
    chosen = exercise(name)
    require_plain(function)
    verdict = judge(chosen, function)
    return verdict if name in DEFINED else _noted(chosen, function, verdict)


def require_plain(function: Any) -> None:
    if not callable(function) or hasattr(function, "fn"):
        raise TypeError(
            f"check(): expected the plain function that the exercise names, but got {type(function).__name__}"
        )


def _noted(chosen: Exercise, function: Callable[..., Any], verdict: Verdict) -> Verdict:
    """A pass goes to the start page, unless the function is the course's own."""
    if verdict.passed and plain_function(function) is not chosen.solution:
        try:
            passes.note(chosen.name)
        except OSError as error:
            cure = f"set {passes.VARIABLE} to a folder that you may write to"
            remark = f"The start page will not show this pass ({error.strerror}): {cure}."
            return replace(verdict, message=f"{verdict.message} {remark}")
    return verdict
