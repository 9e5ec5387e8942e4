"""Whole programs side by side, with enough rounds to know the noise."""

import math
import operator
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter

import torch

from kernellab.bench.devices import resolve_device
from kernellab.bench.timing import Timing, check_budget, collector_paused, on_device, synchronize
from kernellab.runtime.report import Page, Report, counted
from kernellab.workloads import fields

_LEAST_ROUNDS, _MOST_ROUNDS = 5, 41
_LEAST_DIFFERENCE = 0.03
_VERDICTS = {-1: "faster", 0: "no clear difference", 1: "slower"}


@dataclass(frozen=True, repr=False)
class Standings(Report):
    timings: Mapping[str, Timing]
    """The others are compared with the first."""
    speedups: Mapping[str, float]
    """The median of each round's own ratio, in which a machine that speeds up or slows down cancels."""

    def speedup(self, name: str) -> float:
        return self.speedups[name]

    def _page(self) -> Page:
        first, base = next(iter(self.timings.items()))
        is_sure = base.rounds >= _LEAST_ROUNDS
        rows = [
            (
                name,
                f"{timing.us / 1e3:,.2f}",
                f"{timing.low_us / 1e3:,.2f} to {timing.high_us / 1e3:,.2f}" if is_sure else "unknown",
                f"{self.speedup(name):.2f}×",
                _VERDICTS[timing.against(base, _LEAST_DIFFERENCE)] if is_sure and name != first else "",
            )
            for name, timing in self.timings.items()
        ]
        rounds = counted(base.rounds, "round")
        headline = (
            f"Speed-up over {first}, as the median of {rounds}"
            if is_sure
            else f"Only {rounds}, too few to tell a gain from noise: raise patience, or shorten the program"
        )
        return Page(headline, ("program", "ms", "middle half", "speed-up", "verdict"), rows)


def race_programs(
    programs: Mapping[str, Callable[[], object]],
    device: str | torch.device | None = None,
    *,
    seconds: float = 2.0,
    patience: float = 60.0,
) -> Standings:
    """Time programs in turns, after one untimed run each, and compare them with the first.

    Args:
        programs: functions without arguments, by name.
        device: the one to wait for. By default the GPU, if there is one.
        seconds: the time to spend in all. Slow programs get more, until they have had five rounds.
        patience: after this many seconds no further round is begun.
    """
    chosen = resolve_device(device)
    check_budget(seconds)
    fields.number("patience", patience, 0)
    if not programs or not all(map(callable, programs.values())):
        fields.refuse("programs", "functions by name", programs)
    names = list(programs)
    samples: dict[str, list[float]] = {name: [] for name in names}
    with on_device(chosen):
        for program in programs.values():
            program()
        start, runs, turn = perf_counter(), 1, seconds / _MOST_ROUNDS / len(names)
        for number in range(_MOST_ROUNDS):
            # The order rotates, so that nobody always inherits the same neighbour's cache and clocks.
            for name in names[number % len(names) :] + names[: number % len(names)]:
                samples[name].append(_seconds_each(programs[name], runs, chosen))
            runs = math.ceil(turn / max(times[-1] for times in samples.values()))
            if perf_counter() - start > (seconds if number + 1 >= _LEAST_ROUNDS else patience):
                break
    return Standings(
        {name: Timing.of(times) for name, times in samples.items()},
        {name: statistics.median(map(operator.truediv, samples[names[0]], samples[name])) for name in names},
    )


def _seconds_each(program: Callable[[], object], runs: int, device: torch.device) -> float:
    with collector_paused():
        synchronize(device)
        start = perf_counter()
        for _ in range(runs):
            program()
        synchronize(device)
        return max(perf_counter() - start, 1e-9) / runs
