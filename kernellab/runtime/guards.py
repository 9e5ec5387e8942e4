"""Choosing a path by a constant list of named conditions, which say why they failed only when asked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

Facts = TypeVar("Facts")


@dataclass(frozen=True)
class Guard(Generic[Facts]):
    """A condition on host metadata. `holds` gives a bool, or an array with a bool for each input."""

    name: str
    holds: Callable[[Facts], Any]
    reason: Callable[[Facts], str]


@dataclass(frozen=True)
class Path(Generic[Facts]):
    """A way to run an operation, and the guards that it needs."""

    name: str
    guards: tuple[Guard[Facts], ...] = ()

    def admits(self, facts: Facts) -> Any:
        """Which inputs pass every guard. Stops as soon as none is left."""
        passed: Any = True
        for guard in self.guards:
            passed = passed & guard.holds(facts)
            if not np.count_nonzero(passed):
                return False
        return passed

    def refusal(self, facts: Facts) -> str | None:
        """The first guard that turns an input away, and why."""
        for guard in self.guards:
            if not np.all(guard.holds(facts)):
                return f"{guard.name}: {guard.reason(facts)}"
        return None
