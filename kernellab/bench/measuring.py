"""Measures one workload: builds it, checks every contender, then times them."""

import gc
import math
import re
import statistics
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from time import perf_counter

import torch

from kernellab.bench.contenders import COMPILED, OURS, TORCH, Entry, Function, way_name, with_back_ends
from kernellab.bench.devices import free_bytes, is_out_of_memory
from kernellab.bench.first_calls import time_first_calls
from kernellab.bench.rows import Measurement, Row
from kernellab.bench.timing import WARMING_CALLS, Timing, rounded, take_turns
from kernellab.bench.trial import Trial
from kernellab.ops import OPERATIONS
from kernellab.ops.operation import Restated, UnsuitedError
from kernellab.runtime.cache import forget_plans
from kernellab.workloads import Workload, estimate_bytes
from kernellab.workloads.building import Buffers
from kernellab.workloads.drawing import redraw
from kernellab.workloads.memory import input_bytes

_CHECKED_SHAPES = 32
_FEWEST_CHECKED_SHAPES = 3
_LONGEST_REASON = 200
_FOLDERS = re.compile(r"""(?<![\w.])(?:[A-Za-z]:)?(?:[\\/][^\\/\s'"]+)+[\\/]""")


@dataclass(frozen=True)
class Setup:
    """What all the rows of a run share."""

    entries: Mapping[str, Entry]
    device: torch.device
    seconds: float
    bandwidth_gbs: float


def measure(workload: Workload, setup: Setup) -> Row:
    """Whatever goes wrong is recorded in the row, so that the other rows still run."""
    if workload.op not in OPERATIONS:
        return Row(workload, "skipped", f"kernellab has no operation {workload.op!r}")
    try:
        # The host would swap or kill the process, but a GPU raises when it runs out, so there we try.
        _require_memory(
            (estimate_bytes if setup.device.type == "cpu" else input_bytes)(workload), setup.device
        )
        with torch.set_grad_enabled(workload.backward or torch.is_grad_enabled()):
            return (_on_new_shapes if workload.new_shapes else _on_one_shape)(_Race(workload, setup))
    except UnsuitedError as error:
        return Row(workload, "skipped", str(error))
    except Exception as error:
        if is_out_of_memory(error):
            return Row(workload, "skipped", f"too large for the device: {_summary(error)}")
        return Row(workload, "failed", reason_of(error))


def rehearse(workload: Workload, setup: Setup) -> None:
    """Call each contender, unchecked and untimed, so that what it compiles is in the disk caches."""
    race = _Race(workload, setup)
    for variant in islice(redraw(workload), _CHECKED_SHAPES) if workload.new_shapes else [workload]:
        trial = Trial(race.operation, variant, setup.device)
        if workload.backward:
            # Not by the reference, as the processes that rehearse share the card's memory.
            trial.draw_cotangents(race.operation.function(*trial.call.args, **trial.call.kwargs))
        # Plain torch compiles nothing, and can take seconds over one call.
        for name in (name for name in race.running if name != TORCH):
            with suppress(Exception):  # The race itself will record it.
                call = trial.bind(race.function(name, trial))
                for _ in range(WARMING_CALLS if name == OURS else 1):
                    call()


class _Race:
    """The contenders of one row, and what is known of each so far."""

    def __init__(self, workload: Workload, setup: Setup) -> None:
        self.workload, self.setup = workload, setup
        self.operation = OPERATIONS[workload.op]
        self.entries = with_back_ends(setup.entries, workload)
        ways = self.operation.torch_ways if TORCH in self.entries else {}
        self.ways = {way_name(name): way for name, way in ways.items()}
        self.running = [*(name for name in self.entries if name != TORCH or not ways), *self.ways]
        self.functions: dict[str, Function] = {}
        self.faults: dict[str, str | None] = {}
        self.outcomes: dict[str, Measurement] = {}
        self.path, self.launches = "", 0

    def function(self, name: str, trial: Trial) -> Function | Restated:
        if name in self.ways:
            return self.ways[name](*trial.call.args, **trial.call.kwargs)
        if name not in self.functions:
            self.functions[name] = self.entries[name](self.operation, self.workload, self.setup.device)
        return self.functions[name]

    def trial(self, workload: Workload) -> Trial:
        trial = Trial(self.operation, workload, self.setup.device)
        # Only now is it known whether the result is much larger than the inputs, as a bool tensor's sums are.
        _require_memory(2 * trial.least_bytes, self.setup.device)
        trial.compute_reference()
        if trial.expects_nan():
            raise UnsuitedError("the right result holds NaN, so it checks nothing: draw other values")
        return trial

    def check(self, name: str, trial: Trial) -> None:
        try:
            # Under a torch function mode, torch.compile would compile for the check and again for the timing.
            poisoned = self.setup.device.type == "cpu" and name != COMPILED
            fault = trial.check(self.function(name, trial), poisoned)
            self.faults[name] = self.faults.get(name) or fault
            if name == OURS and not self.path:
                explanation = self.operation.explain(*trial.call.args, **trial.call.kwargs)
                self.path, self.launches = explanation.path, len(explanation.launches)
        except Exception as error:
            self.outcomes[name] = _untimed(name, error)
            self.running = [other for other in self.running if other != name]

    def sector_floor_us(self, trial: Trial) -> float | None:
        if self.setup.device.type == "cuda" and not (
            self.workload.backward or "attention" in self.workload.op
        ):
            with suppress(torch.OutOfMemoryError):  # The row can be timed all the same.
                return rounded(trial.sector_bytes() / self.setup.bandwidth_gbs / 1e3)
        return None

    def row(self, least_bytes: int, timings: Mapping[str, Timing], errors: Mapping[str, Exception]) -> Row:
        outcomes = self.outcomes | {name: _untimed(name, error) for name, error in errors.items()}
        for name, timing in timings.items():
            outcomes[name] = Measurement(
                "wrong" if self.faults[name] else "ok", self.faults[name] or "", timing
            )
        if self.ways:
            outcomes[TORCH] = _fastest({name: outcomes[name] for name in self.ways})
        return Row(
            self.workload,
            least_bytes=least_bytes,
            floor_us=rounded(least_bytes / self.setup.bandwidth_gbs / 1e3),
            path=self.path,
            launches=self.launches,
            contenders={name: outcomes[name] for name in (*self.entries, *self.ways)},
        )


def _on_one_shape(race: _Race) -> Row:
    trial = race.trial(race.workload)
    for name in race.running:
        race.check(name, trial)
    if OURS in race.running:
        race.check(OURS, trial)  # Unlike the first call, this one runs the plan that will be timed.
    sector_floor_us = race.sector_floor_us(trial)
    trial.drop_reference()
    calls = {name: trial.bind(race.function(name, trial)) for name in race.running}
    row = race.row(trial.least_bytes, *take_turns(calls, race.setup.device, race.setup.seconds))
    return replace(row, sector_floor_us=sector_floor_us, flops=trial.flops)


def _on_new_shapes(race: _Race) -> Row:
    """A second call may take another path than the first, so some shapes are checked and others timed."""
    forget_plans()
    device, seconds = race.setup.device, race.setup.seconds
    variants = redraw(race.workload)
    paces: dict[str, float] = {}
    sizes = []
    for number, variant in enumerate(islice(variants, _CHECKED_SHAPES)):
        trial = race.trial(variant)
        sizes.append(trial.least_bytes)
        for name in race.running:
            # The fastest check so far, as the first ones may compile.
            if number < _FEWEST_CHECKED_SHAPES or number * paces[name] < seconds / 2:
                start = perf_counter()
                race.check(name, trial)
                paces[name] = min(paces.get(name, math.inf), perf_counter() - start)

    # Like those of a real program, the inputs are fresh in the cache: all are views of the same few buffers.
    buffers: Buffers = {}
    trials = (Trial(race.operation, variant, device, buffers) for variant in variants)
    timed = time_first_calls(
        trials,
        lambda name, trial: trial.bind(race.function(name, trial)),
        {name: paces[name] for name in race.running},
        device,
        seconds,
    )
    return race.row(round(statistics.fmean(sizes)), *timed)


def _fastest(ways: Mapping[str, Measurement]) -> Measurement:
    """Torch is credited with the fastest of its ways that was right. The reason says which that was."""
    times = {name: way.timing.us for name, way in ways.items() if way.status == "ok" and way.timing}
    if not times:
        return Measurement("failed", "none of its ways gave the right result")
    fastest = min(times, key=times.__getitem__)
    return replace(ways[fastest], reason=fastest)


def _require_memory(needed: int, device: torch.device) -> None:
    free = free_bytes(device)
    if free is not None and needed > free:
        gc.collect()  # The traceback of an earlier row's error may still hold its tensors.
        free = free_bytes(device)
    if free is not None and needed > free:
        raise MemoryError(f"needs about {needed // 10**6:,} MB, and {free // 10**6:,} MB are free")


def _untimed(name: str, error: Exception) -> Measurement:
    if isinstance(error, UnsuitedError):
        return Measurement("skipped", str(error))
    if name == OURS and is_out_of_memory(error):
        raise error
    return Measurement("failed", reason_of(error))


def reason_of(error: Exception) -> str:
    return f"{type(error).__name__}: {_summary(error)}".removesuffix(": ")


def _summary(error: Exception) -> str:
    """One short line without folders, as result files are shared."""
    return _FOLDERS.sub("", " ".join(str(error).split()))[:_LONGEST_REASON]
