"""Time per call: back-to-back calls, one synchronisation at the end, contenders interleaved."""

import gc
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import repeat
from time import perf_counter
from typing import Self

import torch

from kernellab.bench.device_time import DeviceTimer
from kernellab.bench.devices import resolve_device
from kernellab.workloads import fields
from kernellab.workloads.fields import Amount, Duration, Positive
from kernellab.workloads.records import Record

DEFAULT_SECONDS = 0.4

WARMING_CALLS = 2
"""A small call first runs a general kernel, and then a plan's. Either may have to be compiled."""
MOST_ROUNDS = 11
FEW_ROUNDS = 3
_FEW_GPU_CALLS = 4
"""A round begins with an idle GPU, which waits for the first launch. Further calls hide theirs."""
# The parts of a contender's budget; finding the calls per round takes the rest.
_ROUNDS_PART = 0.8
_DEVICE_PART = 0.15


@dataclass(frozen=True)
class Timing(Record):
    """Microseconds per call: the median of the rounds, and their quartiles as the spread."""

    us: Duration
    low_us: Duration
    high_us: Duration
    rounds: Positive
    device_us: Amount | None = None
    """The GPU's share from a cold cache. None on the CPU, and where the host's share cannot be kept out."""
    repeated_us: Amount | None = None
    """In a row of ever new shapes: the time of such calls once their shapes have come before."""

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Self:
        """From each round's seconds per call."""
        quartiles = statistics.quantiles(seconds, method="inclusive") if len(seconds) > 1 else [*seconds] * 3
        low, median, high = (rounded(each * 1e6) for each in quartiles)
        return cls(median, low, high, len(seconds))

    def against(self, other: "Timing", threshold: float) -> int:
        """1 if slower beyond the noise and by over the share `threshold`, -1 if as much faster, or 0."""
        for sign, slow, fast in ((1, self, other), (-1, other, self)):
            if slow.low_us > fast.high_us and slow.us > fast.us * (1 + threshold):
                return sign
        return 0


def time_calls(
    calls: Mapping[str, Callable[[], object]],
    device: str | torch.device | None = None,
    *,
    seconds: float = DEFAULT_SECONDS,
) -> dict[str, Timing]:
    """Time plain callables side by side, in about `seconds` in all, after two untimed calls each."""
    chosen = resolve_device(device)
    check_budget(seconds)
    with on_device(chosen):
        for call in [*calls.values()] * WARMING_CALLS:
            call()
        timings, errors = take_turns(calls, chosen, seconds)
    if errors:
        raise next(iter(errors.values()))
    return timings


def take_turns(
    calls: Mapping[str, Callable[[], object]], device: torch.device, seconds: float
) -> tuple[dict[str, Timing], dict[str, Exception]]:
    """Time warm calls on the current device. One that raises drops out, and the others go on."""
    running = {name: _Lane(call, device) for name, call in calls.items()}
    errors: dict[str, Exception] = {}
    share = seconds / max(1, len(calls))

    def advance(step: Callable[[_Lane], None], first: int = 0) -> None:
        names = list(running)
        for place in range(len(names)):
            name = names[(first + place) % len(names)]
            try:
                step(running[name])
            except Exception as error:
                errors[name] = error
                del running[name]

    with collector_paused():
        advance(lambda lane: lane.calibrate(share * _ROUNDS_PART, seconds))
        for round_number in range(MOST_ROUNDS):
            # The order rotates, so that nobody always inherits the same neighbour's cache and clocks.
            advance(_Lane.run_round, first=round_number)
        if device.type == "cuda":
            timer = DeviceTimer(device)
            advance(lambda lane: lane.time_device(timer, share * _DEVICE_PART))
    return {name: lane.timing() for name, lane in running.items()}, errors


def check_budget(seconds: float) -> None:
    fields.checked("seconds", seconds, Duration)


def rounded(figure: float) -> float:
    """Four digits are more than any timing holds, and keep files small."""
    return float(f"{figure:.4g}")


@contextmanager
def on_device(device: torch.device) -> Iterator[None]:
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        yield


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


class _Lane:
    """One contender's progress through a race."""

    def __init__(self, call: Callable[[], object], device: torch.device) -> None:
        self.call = call
        self.device = device
        self.calls_per_round = 1
        self.rounds = 1
        self.samples: list[float] = []
        self.host_seconds = float("inf")
        self.device_seconds: float | None = None

    def calibrate(self, share: float, whole_budget: float) -> None:
        round_seconds = share / MOST_ROUNDS
        calls = 1
        each = self._seconds_each(calls)
        if each > whole_budget / 2:
            self.samples.append(each)  # So slow that this one call is all it gets.
            return
        each = min(each, self._seconds_each(calls)) if each < share / 4 else each
        while each * calls < round_seconds / 8:
            calls *= 4
            each = self._seconds_each(calls)
        self.calls_per_round = max(1, int(round_seconds / each))
        if self.device.type == "cuda":
            affordable = min(_FEW_GPU_CALLS, int(share / FEW_ROUNDS / each))
            self.calls_per_round = max(self.calls_per_round, affordable)
        # A slow contender may overdraw its share for a few rounds, but not half of the whole budget.
        few = min(FEW_ROUNDS, int(whole_budget / 2 / each))
        self.rounds = min(MOST_ROUNDS, max(1, few, round(share / (each * self.calls_per_round))))

    def run_round(self) -> None:
        if len(self.samples) < self.rounds:
            self.samples.append(self._seconds_each(self.calls_per_round))

    def time_device(self, timer: DeviceTimer, budget: float) -> None:
        self.device_seconds = timer.measure(self.call, self.host_seconds, budget)

    def timing(self) -> Timing:
        device_us = None if self.device_seconds is None else rounded(self.device_seconds * 1e6)
        return replace(Timing.of(self.samples), device_us=device_us)

    def _seconds_each(self, calls: int) -> float:
        call = self.call
        synchronize(self.device)
        start = perf_counter()
        for _ in repeat(None, calls):
            call()
        queued = perf_counter()
        synchronize(self.device)
        end = perf_counter()
        self.host_seconds = min(self.host_seconds, (queued - start) / calls)
        return max(end - start, 1e-9) / calls  # A coarse clock may not have moved.


@contextmanager
def collector_paused() -> Iterator[None]:
    """A full collection takes tens of milliseconds, and would land on a random contender."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
