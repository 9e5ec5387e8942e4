"""Where the time of torch's attention on jagged tensors goes."""

import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

from kernellab import bench
from kernellab.bench.devices import resolve_device
from kernellab.bench.timing import rounded, synchronize
from kernellab.lab.sweeps import sources
from kernellab.lab.sweeps.attention_sweeps import jagged_case
from kernellab.ops import OPERATIONS
from kernellab.ops.attention.problem import SDPA
from kernellab.runtime import backends
from kernellab.workloads import build
from kernellab.workloads.documents import FilePath, Format
from kernellab.workloads.fields import Amount, Natural
from kernellab.workloads.records import Record

RECORDING = sources.RECORDED / "attention" / "jagged-profile.json"
KERNEL, REST = "launching the kernel", "everything else"

_ENTRY = "jagged_scaled_dot_product_attention"
"""The Python function of torch's whose callees are the steps."""
_LEAST_SHARE = 0.02


@dataclass(frozen=True)
class Step(Record):
    name: str
    us: Amount
    """For one call of attention, under the profiler, with everything that the step calls."""


@dataclass(frozen=True)
class Profile(Record):
    machine: bench.Machine
    timings: Mapping[str, bench.Timing]
    """Of torch and kernellab, without the profiler."""
    python_calls: Natural
    steps: tuple[Step, ...]

    def save(self, path: FilePath) -> None:
        _FORMAT.save(self, path)

    @classmethod
    def load(cls, path: FilePath) -> "Profile":
        return _FORMAT.load(path)


_FORMAT = Format("kernellab-profile", 1, Profile, rows="steps")


def measure_profile(device: str, seconds: float = 0.4) -> Profile:
    """Of four sequences of at most 16 tokens, whose arithmetic takes next to no time."""
    chosen, operation = resolve_device(device), OPERATIONS[SDPA]
    dtype = "float16" if chosen.type == "cuda" else "float32"
    inputs = build(jagged_case(4, dtype), chosen).args
    functions = {"torch": operation.torch_function, "kernellab": operation.function}
    calls = {name: partial(function, *inputs) for name, function in functions.items()}
    with backends.backend("auto"):
        timings = bench.time_calls(calls, chosen, seconds=seconds)
    repeats = max(1, round(seconds * 1e6 / 2 / timings["torch"].us))
    python_calls, steps = _steps(calls["torch"], repeats)
    synchronize(chosen)
    return Profile(sources.this_machine(chosen), timings, python_calls, steps)


def _steps(call: Callable[[], object], repeats: int) -> tuple[int, tuple[Step, ...]]:
    tracer, previous = _StepTimer(), sys.gettrace()
    start = perf_counter()
    sys.settrace(tracer.on_call)
    try:
        for _ in range(repeats):
            call()
    finally:
        sys.settrace(previous)
    whole = perf_counter() - start
    if not tracer.seconds:
        raise RuntimeError(f"this version of torch has no {_ENTRY}, so the call cannot be cut into steps")
    ranked = sorted(tracer.seconds.items(), key=lambda step: -step[1])
    named = {name: spent for name, spent in ranked if spent >= _LEAST_SHARE * whole or name == KERNEL}
    named[REST] = whole - sum(named.values())
    steps = tuple(Step(name, rounded(spent * 1e6 / repeats)) for name, spent in named.items())
    return tracer.calls // repeats, steps


class _StepTimer:
    """Times what torch's entry point calls. `cProfile` loses whole functions on Python 3.12.0 to 3.12.4."""

    def __init__(self) -> None:
        self.calls = 0
        self.seconds: dict[str, float] = defaultdict(float)

    def on_call(self, frame: Any, event: str, _: Any) -> Any:
        self.calls += 1
        caller = frame.f_back
        if caller is None or caller.f_code.co_name != _ENTRY:
            return None
        frame.f_trace_lines = False
        name, start = _step_name(frame), perf_counter()

        def on_event(frame: Any, event: str, _: Any) -> Any:
            if event == "return":
                self.seconds[name] += perf_counter() - start
            return on_event

        return on_event


def _step_name(frame: Any) -> str:
    name = frame.f_code.co_name
    if name == "__torch_function__":  # Every method of a jagged tensor arrives here.
        return str(getattr(frame.f_locals.get("func"), "__name__", name))
    # The fused kernel's operator is an object, so all that shows is its `__call__`.
    return KERNEL if name == "__call__" else str(name)
