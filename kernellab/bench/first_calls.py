"""Time per call when no shape comes twice, as in a program whose tensors grow with every token."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice
from time import perf_counter

import torch

from kernellab.bench.timing import FEW_ROUNDS, MOST_ROUNDS, Timing, collector_paused, synchronize, take_turns
from kernellab.bench.trial import Trial

Call = Callable[[], object]

_MOST_SHAPES_A_ROUND = 48
_REPEATED_PART = 0.25


def time_first_calls(
    trials: Iterator[Trial],
    bind: Callable[[str, Trial], Call],
    paces: Mapping[str, float],
    device: torch.device,
    seconds: float,
) -> tuple[dict[str, Timing], dict[str, Exception]]:
    """Each round has shapes of its own, which every contender meets once. One that raises drops out.

    `paces` holds each contender's rough seconds per call: a slow one gets fewer shapes, then fewer rounds.
    """
    share = seconds / max(1, len(paces))
    counts = {
        name: max(1, min(_MOST_SHAPES_A_ROUND, int(share / FEW_ROUNDS / paces[name]))) for name in paces
    }
    most = max(counts.values(), default=1)
    built = list(islice(trials, most * MOST_ROUNDS))
    if len(built) < FEW_ROUNDS:
        raise ValueError("new_shapes: the sizes allow too few different shapes: draw them from wider ranges")
    most = min(most, len(built) // FEW_ROUNDS)
    rounds = [built[first : first + most] for first in range(0, len(built) - most + 1, most)]

    samples: dict[str, list[float]] = {name: [] for name in paces}
    latest: dict[str, list[Call]] = {}
    errors: dict[str, Exception] = {}
    with collector_paused():
        for number, shapes in enumerate(rounds):
            names = list(samples)
            for name in names if number % 2 else reversed(names):
                if number >= FEW_ROUNDS and sum(samples[name]) * counts[name] > share:
                    continue
                try:
                    latest[name] = [bind(name, trial) for trial in shapes[: counts[name]]]
                    samples[name].append(_seconds_each(latest[name], device))
                except Exception as error:
                    errors[name] = error
                    del samples[name]
    again, late_errors = take_turns(
        {name: _in_turn(latest[name]) for name in samples}, device, seconds * _REPEATED_PART
    )
    timings = {name: replace(Timing.of(samples[name]), repeated_us=again[name].us) for name in again}
    return timings, errors | late_errors


def _seconds_each(calls: Sequence[Call], device: torch.device) -> float:
    synchronize(device)
    start = perf_counter()
    for call in calls:
        call()
    synchronize(device)
    return max(perf_counter() - start, 1e-9) / len(calls)


def _in_turn(calls: Sequence[Call]) -> Call:
    """One of the calls after another. A second meeting may be what earns a plan, so that is not timed."""
    for call in calls:
        call()
    turns = cycle(calls)
    return lambda: next(turns)()
