"""Named sets of calls that the lessons time, on the learner's device or beforehand on a GPU."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from kernellab.workloads import Workload

Functions = Mapping[str, Callable[..., Any]]


class UnfitError(ValueError):
    """The settings describe no call. The message says what to change."""


@dataclass(frozen=True)
class Sweep:
    """Rows for one table or plot. Its name is the group of its rows in a recording."""

    name: str
    device: str
    """`cpu` or `cuda`."""
    rows: Callable[[], Sequence[Workload]]
    studies: Callable[[], Functions] = dict
    """The contenders beside kernellab and torch. A function, so that only the study in use is imported."""
    seconds: float = 0.2
    """The time spent timing each row."""

    def workloads(self) -> list[Workload]:
        return [replace(row, group=self.name, devices=(self.device,)) for row in self.rows()]


@dataclass(frozen=True)
class Grid:
    """Every combination of some settings, each of which a widget offers as a control."""

    case: Callable[..., Workload]
    """Makes the call from one value of each setting, and labels it with them. May raise `UnfitError`."""
    choices: Mapping[str, Sequence[Any]]
    start: Mapping[str, Any]
    """Where the controls stand at first."""
    ordered: Sequence[str]
    """The settings whose choices rise, so that a line may join them."""
    typed: Sequence[str] = ()
    """The settings that also take a typed shape, where timing is live."""
    worth_recording: Callable[[Workload], bool] = field(default=lambda workload: True)

    def __call__(self) -> list[Workload]:
        return list(filter(self.worth_recording, self._cases()))

    def _cases(self) -> Iterator[Workload]:
        for values in product(*self.choices.values()):
            with suppress(UnfitError):
                yield self.case(**dict(zip(self.choices, values, strict=True)))
