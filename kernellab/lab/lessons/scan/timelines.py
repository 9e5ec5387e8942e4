"""What the host and the GPU each do, and when, in a loop that has a scan among other work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from time import perf_counter

import torch

import kernellab as kl
from kernellab import bench
from kernellab.lab.lessons.scan.experiments import Experiment
from kernellab.studies import pr42036
from kernellab.workloads import fields
from kernellab.workloads.fields import Amount, Natural
from kernellab.workloads.records import Record

_TASKS = ("prepare", "matmul", "scan")
"""One turn of the loop. The first is the host's own, and queues nothing."""
HOST_WORK = range(9)
"""How long the host prepares, in quarters of the time that the GPU needs for a turn with `after`."""
SIDE, ELEMENTS = 4096, 2**25

_TURNS = 6
_RUNS = 9
_SCANS: dict[str, Callable[..., object]] = {
    "before": pr42036.before,
    "after": pr42036.after,
    "kernellab": kl.cumsum,
}

Span = tuple[str, Amount, Amount]
"""A task, with its start and end in microseconds."""


@dataclass(frozen=True)
class Timeline(Record):
    contender: str
    host_work: Natural
    host: Sequence[Span]
    device: Sequence[Span]

    def __post_init__(self) -> None:
        super().__post_init__()
        for field, spans in (("host", self.host), ("device", self.device)):
            if not spans:
                fields.refuse(field, "one or more of [task, start, end]", spans)
            for task, start, end in spans:
                fields.choice(field, task, _TASKS)
                fields.number(field, end, start)

    @property
    def us(self) -> float:
        """Until both have finished."""
        return max(self.host[-1][2], self.device[-1][2])

    @property
    def idle_share(self) -> float:
        return 1 - sum(end - start for _, start, end in self.device) / self.us


def _measure(device: torch.device) -> list[Timeline]:
    matrix = torch.rand(SIDE, SIDE, dtype=torch.float16, device=device)
    vector = torch.rand(ELEMENTS, device=device)
    matmul = partial(torch.mm, matrix, matrix)
    turn = bench.time_calls({"": lambda: (matmul(), pr42036.after(vector, 0))}, device, seconds=0.05)[""]
    events = [torch.cuda.Event(enable_timing=True) for _ in range(1 + len(_TASKS) * _TURNS)]
    rows = []
    for host_work in HOST_WORK:
        prepare = partial(_keep_busy, host_work / 4 * turn.us / 1e6)
        for name, scan in _SCANS.items():
            calls: list[Callable[[], object]] = [prepare, matmul, partial(scan, vector, 0)]
            runs = [Timeline(name, host_work, *_run(calls * _TURNS, events)) for _ in range(_RUNS)]
            rows.append(sorted(runs, key=lambda run: run.us)[_RUNS // 2])
    return rows


def _keep_busy(seconds: float) -> None:
    """Sleeping is too coarse."""
    until = perf_counter() + seconds
    while perf_counter() < until:
        pass


def _run(calls: Sequence[Callable[[], object]], events: Sequence[torch.cuda.Event]) -> list[list[Span]]:
    """Between any two calls the host reads its clock, and queues an event that reads the GPU's."""
    stream = torch.cuda.current_stream()
    stream.synchronize()
    events[0].record(stream)
    clock = [perf_counter()]
    for call, event in zip(calls, events[1:], strict=True):
        call()
        event.record(stream)
        clock.append(perf_counter())
    stream.synchronize()
    on_host = [round((moment - clock[0]) * 1e6, 1) for moment in clock]
    on_device = [round(events[0].elapsed_time(event) * 1e3, 1) for event in events]
    host, device = (
        [(task, *ends) for task, ends in zip(_TASKS * _TURNS, pairwise(moments), strict=True)]
        for moments in (on_host, on_device)
    )
    return [host, [span for span in device if span[0] != "prepare"]]


TIMELINES = Experiment("timelines", Timeline, _measure)
