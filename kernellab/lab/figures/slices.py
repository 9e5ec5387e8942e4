"""The rows of a grid along one setting, with the others held: timed on demand, or from a recording."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from kernellab import bench
from kernellab.bench.devices import free_bytes, is_out_of_memory, resolve_device
from kernellab.lab.display.text import byte_size
from kernellab.lab.figures.timings import Timings
from kernellab.lab.sweeps import sources
from kernellab.lab.sweeps.settings import parse_shape
from kernellab.lab.sweeps.sweep import Grid, Sweep, UnfitError
from kernellab.workloads import Workload, estimate_bytes

Settings = Mapping[str, Any]
Progress = Callable[[int, int], None]
"""Is told how many rows are done, and of how many."""

# Free memory alone would let a large machine start rows that take minutes.
_MOST_BYTES = {"cpu": 2 * 10**9, "cuda": 16 * 10**9}


class RecordedSlices:
    live = False

    def __init__(self, sweep: Sweep) -> None:
        self._results = sources.load_recorded(sweep)

    def choices(self, setting: str, held: Settings) -> list[Any]:
        return list(dict.fromkeys(row.workload.labels[setting] for row in self._matching(held)))

    def along(self, x: str, held: Settings, progress: Progress) -> Timings:
        return Timings(replace(self._results, rows=self._matching(held)), recorded=True)

    def _matching(self, held: Settings) -> tuple[bench.Row, ...]:
        rows = self._results.rows
        return tuple(
            row for row in rows if row.status == "ok" and held.items() <= row.workload.labels.items()
        )


class LiveSlices:
    live = True

    def __init__(self, sweep: Sweep, grid: Grid) -> None:
        self._sweep = sweep
        self._case = grid.case
        self._choices = {setting: list(values) for setting, values in grid.choices.items()}
        self._timed: dict[Workload, bench.Results] = {}

    def choices(self, setting: str, held: Settings) -> list[Any]:
        return self._choices[setting]

    def add(self, setting: str, text: str, x: str, settings: Settings) -> Any:
        """Make a typed shape one more choice, in its place by size, and give it in its usual spelling.

        It must make a call somewhere along `x`, whose own control is disabled.
        """
        refusals = []
        for along in self._choices[x]:
            settings = {**settings, x: along, setting: text}
            try:
                workload = self._case(**settings)
                self._require_room(workload)
                break
            except UnfitError as error:
                refusals.append(error)
        else:
            raise refusals[0]
        value = workload.labels[setting]
        if value not in self._choices[setting]:
            shapes = [*self._choices[setting], value]
            self._choices[setting] = sorted(shapes, key=lambda shape: math.prod(parse_shape(shape)))
        return value

    def remove(self, setting: str, value: Any) -> None:
        self._choices[setting] = [choice for choice in self._choices[setting] if choice != value]

    def along(self, x: str, held: Settings, progress: Progress) -> Timings:
        """A value that makes no call, or too large a one, gives a skipped row. If all do, this raises."""
        parts, refused = [], []
        for done, value in enumerate(self._choices[x]):
            progress(done, len(self._choices[x]))
            try:
                parts.append(self._time(self._case(**held, **{x: value})))
            except UnfitError as error:
                refused.append((f"{x} {value}", error))
        if not parts:
            raise refused[0][1]
        timed = [part.rows[0] for part in parts]
        untimed = [
            bench.Row(replace(timed[0].workload, name=name), _status(error), str(error))
            for name, error in refused
        ]
        return Timings(replace(parts[0], rows=(*timed, *untimed)))

    def _time(self, workload: Workload) -> bench.Results:
        if workload not in self._timed:
            self._require_room(workload)
            self._timed[workload] = sources.time_live(self._sweep, [workload], {}, progress=False)
        return self._timed[workload]

    def _require_room(self, workload: Workload) -> None:
        needed, allowed = estimate_bytes(workload), _MOST_BYTES[self._sweep.device]
        free = free_bytes(resolve_device(self._sweep.device))
        allowed = allowed if free is None else min(allowed, free // 2)
        if needed > allowed:
            raise UnfitError(
                f"checking and timing it takes about {byte_size(needed)} of memory, and the limit here is "
                f"{byte_size(allowed)}; choose a smaller size"
            )


def _status(refusal: UnfitError) -> Any:
    """A refusal with a cause stands for an error in the user's own code, unless memory ran out."""
    return "failed" if refusal.__cause__ and not is_out_of_memory(refusal.__cause__) else "skipped"
