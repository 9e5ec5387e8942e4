"""Every exercise by name, and the two calls that notebooks make."""

import functools
import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import Any

from kernellab.lab import exercises
from kernellab.lab.checker.checking import judge
from kernellab.lab.checker.exercise import Exercise
from kernellab.lab.checker.verdict import Verdict


@functools.cache
def by_lesson() -> dict[str, tuple[Exercise, ...]]:
    names = [one.name for one in pkgutil.iter_modules(exercises.__path__) if one.name.startswith("lesson")]
    return {name: import_module(f"{exercises.__name__}.{name}").EXERCISES for name in names}


def exercise(name: str) -> Exercise:
    """The statement, with hints and a worked solution that stay hidden until they are opened."""
    known = {one.name: one for lesson in by_lesson().values() for one in lesson}
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"there is no exercise {name!r}; the exercises are {', '.join(known)}")
    return known[name]


def check(name: str, function: Callable[..., Any]) -> Verdict:
    """Try your function on the exercise's inputs. A mistake is reported, and raises nothing."""
    chosen = exercise(name)
    if not callable(function) or hasattr(function, "fn"):
        raise TypeError(
            f"check(): expected the plain function that the exercise names, but got {type(function).__name__}"
        )
    return judge(chosen, function)
