"""Replays a recording, to find out where kernellab would help the program that it came from."""

import importlib
import statistics
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from time import perf_counter

import torch

from kernellab.bench.devices import is_out_of_memory, resolve_device
from kernellab.bench.progress import in_notebook
from kernellab.bench.ranking import Ranking, Replayed, count_of, rank_sites, site_of
from kernellab.bench.results import Results
from kernellab.bench.rows import Row
from kernellab.bench.runner import run
from kernellab.bench.timing import on_device, synchronize, time_calls
from kernellab.interop.api import patch
from kernellab.interop.recording import Recording
from kernellab.ops import OPERATIONS
from kernellab.runtime.cache import forget_plans
from kernellab.runtime.explanation import Explanation
from kernellab.workloads import Workload, build, estimate_bytes, fields

_PLANNING_ROUNDS = 5
_UNRELATED_CALLS = 200


def race(
    calls: Iterable[Workload],
    device: str | torch.device | None = None,
    *,
    layouts_per_site: int = 6,
    seconds: float = 0.1,
    progress: bool = True,
) -> Ranking:
    """Replay recorded calls with torch and with kernellab, and rank their sites by the time to be saved.

    Args:
        calls: what `kl.record()` gave, or workloads loaded from its file.
        device: where to replay every call. By default, where they ran: on the GPU, if any of them did.
        layouts_per_site: a site with more layouts is judged by this many, spread over its sizes.
        seconds: the time spent timing each layout.
        progress: whether to show a progress bar.
    """
    workloads = list(calls)
    if not all(isinstance(workload, Workload) for workload in workloads):
        fields.refuse("calls", "a recording, or Workload objects", calls)
    if not workloads:
        raise ValueError(
            "race(): there is nothing to replay, as no call to one of our operations was recorded"
        )
    fields.integer("layouts_per_site", layouts_per_site, 1)
    recorded_on = {workload.labels.get("device") for workload in workloads}
    chosen = resolve_device("cpu" if device is None and recorded_on == {"cpu"} else device)
    elsewhere = []
    if device is None and chosen.type == "cuda":
        elsewhere = [workload for workload in workloads if workload.labels.get("device") == "cpu"]
        workloads = [workload for workload in workloads if workload.labels.get("device") != "cpu"]

    results = run(_sample(workloads, layouts_per_site), chosen, seconds=seconds, progress=progress)
    skipped = [Row(one, "skipped", "it ran on the CPU, and this race on the GPU") for one in elsewhere]
    ranking = rank(replace(results, rows=(*results.rows, *skipped)), chosen)
    if results.interrupted and in_notebook():
        importlib.import_module("IPython.display").display(ranking)
        raise KeyboardInterrupt  # Or Run All would go on, as if the race were whole.
    if results.interrupted or not isinstance(calls, Recording):
        return ranking
    return replace(ranking, patch_us=calls.torch_calls * patch_toll_us(), notes=tuple(calls.notes))


def rank(results: Results, device: torch.device) -> Ranking:
    """Rank results that were just measured on this device."""
    with on_device(device):
        return Ranking(rank_sites([_look_closer(row, device) for row in results.rows]), results)


def patch_toll_us() -> float:
    """What a `patch` block adds to a call that it has no interest in."""
    tensor = torch.zeros(1, device="cpu")

    def unrelated() -> None:
        for _ in range(_UNRELATED_CALLS):
            torch.add(tensor, tensor)

    timings = time_calls({"plain": unrelated, "patched": patch()(unrelated)}, "cpu", seconds=0.1)
    return max(0.0, timings["patched"].us - timings["plain"].us) / _UNRELATED_CALLS


def _sample(workloads: list[Workload], most: int) -> list[Workload]:
    """Cut each site's layouts, in order of size, into groups. One layout of each stands for all of it."""
    sites: dict[object, list[Workload]] = {}
    for workload in workloads:
        sites.setdefault(site_of(workload), []).append(workload)
    return [_stand_in(group) for layouts in sites.values() for group in _groups(layouts, most)]


def _groups(layouts: list[Workload], most: int) -> list[list[Workload]]:
    """Keep halving the widest range of sizes, so that one huge call never hides among small ones."""
    sizes = {workload: estimate_bytes(workload) for workload in layouts}

    def spread(group: list[Workload]) -> float:
        return (sizes[group[-1]] - sizes[group[0]] + 1) * sum(map(count_of, group)) * (len(group) > 1)

    groups = [sorted(layouts, key=sizes.__getitem__)]
    while len(groups) < min(most, len(layouts)):
        widest = max(groups, key=spread)
        middle = (sizes[widest[0]] + sizes[widest[-1]]) / 2
        cut = sum(sizes[workload] < middle for workload in widest) or len(widest) // 2
        at = groups.index(widest)
        groups[at : at + 1] = widest[:cut], widest[cut:]
    return groups


def _stand_in(group: list[Workload]) -> Workload:
    """The layout nearest to the mean size of the group's calls, labelled with their number."""
    counts, sizes = list(map(count_of, group)), list(map(estimate_bytes, group))
    mean = statistics.fmean(sizes, counts)
    typical = group[min(range(len(group)), key=lambda at: abs(sizes[at] - mean))]
    return replace(typical, labels={**typical.labels, "calls": sum(counts), "layouts": len(group)})


def _look_closer(row: Row, device: torch.device) -> Replayed:
    if not row.speedup():
        return Replayed(row)
    operation = OPERATIONS[row.workload.op]
    try:
        args, kwargs = build(row.workload, device)
        call = partial(operation.function, *args, **kwargs)
        extra = [_planning_us(call, device) for _ in range(_PLANNING_ROUNDS)]
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        return Replayed(row)
    return Replayed(row, max(0.0, statistics.median(extra)), _how(operation.explain(*args, **kwargs)))


def _planning_us(call: partial[object], device: torch.device) -> float:
    """How much longer the host takes over a layout's first call than over one with a plan."""
    synchronize(device)
    forget_plans()
    moments = [perf_counter()]
    for _ in range(3):  # A small call is planned when it comes again.
        call()
        moments.append(perf_counter())
    return ((moments[1] - moments[0]) - (moments[3] - moments[2])) * 1e6


def _how(explanation: Explanation) -> str:
    return "; ".join(dict.fromkeys(f"path {step.path!r} ({step.detail})" for step in explanation.launches))
