"""Measures one workload: builds it, checks every contender, then times them."""

import gc
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch

from kernellab.bench.contenders import COMPILED, OURS, TORCH, Entry, Function, way_name
from kernellab.bench.devices import free_bytes, is_out_of_memory
from kernellab.bench.rows import Measurement, Row
from kernellab.bench.timing import rounded, take_turns
from kernellab.bench.trial import Trial
from kernellab.ops import OPERATIONS
from kernellab.ops.operation import Restated, UnsuitedError
from kernellab.workloads import Workload, estimate_bytes
from kernellab.workloads.memory import score_bytes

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
        # A GPU raises when it runs out, but the host would swap or kill the process.
        scores = score_bytes(workload) if setup.device.type == "cpu" else 0
        _require_memory(estimate_bytes(workload) + scores, setup.device)
        with torch.set_grad_enabled(workload.backward or torch.is_grad_enabled()):
            return _measure(workload, setup)
    except Exception as error:
        if is_out_of_memory(error):
            return Row(workload, "skipped", f"too large for the device: {_summary(error)}")
        return Row(workload, "failed", reason_of(error))


def _measure(workload: Workload, setup: Setup) -> Row:
    operation, device = OPERATIONS[workload.op], setup.device
    trial = Trial(operation, workload, device)
    # Only now is it known whether the result is much larger than the inputs, as a bool tensor's sums are.
    _require_memory(2 * trial.least_bytes, device)
    trial.compute_reference()
    if trial.expects_nan():
        return Row(workload, "skipped", "the right result holds NaN, so it checks nothing: draw other values")

    path, launches = "", 0
    functions: dict[str, Function | Restated] = {}
    faults: dict[str, str | None] = {}
    outcomes: dict[str, Measurement] = {}
    ways = {way_name(name): way for name, way in operation.torch_ways.items() if TORCH in setup.entries}
    for name in [*(name for name in setup.entries if name != TORCH or not ways), *ways]:
        try:
            if name in ways:
                function: Function | Restated = ways[name](*trial.call.args, **trial.call.kwargs)
            else:
                function = setup.entries[name](operation, workload, device)
            # Under a torch function mode, torch.compile would compile for the check and again for the timing.
            faults[name] = trial.check(function, poisoned=device.type == "cpu" and name != COMPILED)
            if name == OURS:
                explanation = operation.explain(*trial.call.args, **trial.call.kwargs)
                path, launches = explanation.path, len(explanation.launches)
            functions[name] = function
        except Exception as error:
            outcomes[name] = _untimed(name, error)
    trial.drop_reference()

    calls = {name: trial.bind(function) for name, function in functions.items()}
    timings, errors = take_turns(calls, device, setup.seconds)
    for name, timing in timings.items():
        outcomes[name] = Measurement("wrong" if faults[name] else "ok", faults[name] or "", timing)
    outcomes |= {name: _untimed(name, error) for name, error in errors.items()}
    if ways:
        outcomes[TORCH] = _fastest({name: outcomes[name] for name in ways})
    return Row(
        workload,
        least_bytes=trial.least_bytes,
        floor_us=rounded(trial.least_bytes / setup.bandwidth_gbs / 1e3),
        path=path,
        launches=launches,
        contenders={name: outcomes[name] for name in (*setup.entries, *ways)},
    )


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
