"""Chooses the workloads and runs them one after another."""

from collections.abc import Iterable, Mapping, Sequence

import torch

from kernellab.bench.contenders import FLAG_GEMS, OURS, TORCH, Function, choose_contenders
from kernellab.bench.devices import resolve_device
from kernellab.bench.figures import now
from kernellab.bench.machine import copy_bandwidth, describe_machine
from kernellab.bench.measuring import Setup, measure
from kernellab.bench.programs import Program, measure_program
from kernellab.bench.progress import progress_bar
from kernellab.bench.results import Results
from kernellab.bench.rows import Row
from kernellab.bench.timing import DEFAULT_SECONDS, check_budget, on_device
from kernellab.interop.interception import inside_block
from kernellab.runtime.report import printable
from kernellab.workloads import Workload, fields, load


def run(
    workloads: Workload | Iterable[Workload] | None = None,
    device: str | torch.device | None = None,
    *,
    groups: Sequence[str] = (),
    match: str = "",
    contenders: Sequence[str] = (OURS, TORCH),
    extra: Mapping[str, Function] | None = None,
    seconds: float = DEFAULT_SECONDS,
    bandwidth_gbs: float | None = None,
    progress: bool = True,
) -> Results:
    """Check and time the workloads that are meant for the device. Ctrl-C returns the rows measured so far.

    Args:
        workloads: by default the standard suite.
        device: by default the GPU, if there is one.
        groups: run only these groups.
        match: run only the rows whose name contains this.
        contenders: any of "kernellab", "torch", "torch.compile" and "flag_gems"; and for attention
            "cudnn", "flash", "efficient" and "flex".
        extra: more contenders by name, each a function with the operation's own signature.
        seconds: the time spent timing each row, shared among its contenders.
        bandwidth_gbs: a figure from `copy_bandwidth`, so that many short runs need not each measure it.
        progress: whether to show a progress bar.
    """
    if inside_block():
        raise ValueError(
            "a race inside kl.patch() or kl.record() would not time torch itself: leave the block first"
        )
    chosen = resolve_device(device)
    entries = choose_contenders(contenders, extra or {})
    check_budget(seconds)
    selected = _select(workloads, chosen, fields.items("groups", groups), fields.text("match", match))
    bandwidth = copy_bandwidth(chosen) if bandwidth_gbs is None else bandwidth_gbs
    machine = describe_machine(chosen, bandwidth, [FLAG_GEMS] if FLAG_GEMS in entries else [])
    date = now()

    setup = Setup(entries, chosen, seconds, bandwidth)
    rows: list[Row] = []
    try:
        with (
            on_device(chosen),
            progress_bar(len(selected), progress) as bar,
        ):
            for workload in selected:
                bar.set_postfix_str(printable(workload.name))
                rows.append(
                    measure_program(workload, setup)
                    if isinstance(workload, Program)
                    else measure(workload, setup)
                )
                bar.update()
    except KeyboardInterrupt:
        return Results(machine, date, tuple(rows), interrupted=True)
    return Results(machine, date, tuple(rows))


def _select(
    workloads: Workload | Iterable[Workload] | None, device: torch.device, groups: Sequence[str], match: str
) -> list[Workload]:
    if workloads is None:
        candidates = load()
    else:
        candidates = [workloads] if isinstance(workloads, Workload) else list(workloads)
    if not all(isinstance(workload, Workload) for workload in candidates):
        fields.refuse("workloads", "Workload objects, such as kernellab.workloads.load gives", workloads)
    known = list(dict.fromkeys(workload.group for workload in candidates))
    for group in groups:
        if group not in known:
            raise ValueError(f"there is no group {group!r}; the groups are {', '.join(map(repr, known))}")
    selected = [
        workload
        for workload in candidates
        if device.type in workload.devices
        and match in workload.name
        and (not groups or workload.group in groups)
    ]
    if not selected:
        if match and not any(match in workload.name for workload in candidates):
            raise ValueError(f"none of the chosen workloads has {match!r} in its name")
        named = f" with {match!r} in its name" if match else ""
        hint = "; they need a GPU, and docs/performance.md has the suite's figures" * (device.type == "cpu")
        raise ValueError(f"none of the chosen workloads is meant for {device.type}{named}{hint}")
    return selected
