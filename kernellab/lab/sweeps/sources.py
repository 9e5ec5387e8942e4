"""Where a sweep's figures come from: this machine if it has the device, otherwise a recording."""

import functools
import os
from collections.abc import Sequence
from dataclasses import replace

import torch

from kernellab import bench
from kernellab.bench.machine import describe_machine
from kernellab.lab.checkup import OLDEST_CAPABILITY
from kernellab.lab.sweeps.catalogue import RECORDINGS, SWEEPS
from kernellab.lab.sweeps.sweep import Functions, Sweep
from kernellab.resources import DATA
from kernellab.runtime import backends
from kernellab.workloads import Workload

RECORDED = DATA / "recorded"
SAVING = "KERNELLAB_SAVING"
"""Is set in the environment while a notebook is run for others to read."""


def has_triton() -> bool:
    """Whether Triton is installed. If not, says in a line that the cell which asked is skipped."""
    if not backends.has_triton():
        print("Skipped: this cell needs Triton, which is not installed. The lesson goes on without it.")
    return backends.has_triton()


def triton_device() -> str:
    """Where to make tensors for a Triton study: `cuda` if this GPU can run it, otherwise `cpu`."""
    nvidia = torch.cuda.is_available() and not torch.version.hip
    usable = nvidia and backends.has_triton() and torch.cuda.get_device_capability() >= OLDEST_CAPABILITY
    return "cuda" if usable else "cpu"


def find_sweep(name: str) -> Sweep:
    if not isinstance(name, str) or name not in SWEEPS:
        raise ValueError(f"there is no sweep {name!r}; the sweeps are {', '.join(SWEEPS)}")
    return SWEEPS[name]


def is_live(sweep: Sweep) -> bool:
    return sweep.device in ("cpu", triton_device())


def time_live(sweep: Sweep, workloads: Sequence[Workload], extra: Functions, progress: bool) -> bench.Results:
    # Inside a learner's `with kl.backend("triton")`, the interpreter would be timed.
    with backends.backend("auto"):
        results = bench.run(
            workloads,
            sweep.device,
            extra={**sweep.studies(), **extra},
            seconds=sweep.seconds,
            bandwidth_gbs=bandwidth(sweep.device, torch.get_num_threads()),
            progress=progress,
        )
    if results.interrupted:
        raise KeyboardInterrupt
    return results


def load_recorded(sweep: Sweep) -> bench.Results:
    file = next(f"{name}.json" for name, sweeps in RECORDINGS.items() if sweep in sweeps)
    results = _load(str(RECORDED / file))
    rows = tuple(row for row in results.rows if row.workload.group == sweep.name)
    if not rows:
        raise ValueError(
            f"{file} lacks {sweep.name}; `python -m kernellab.maintenance.regenerate` makes them"
        )
    return replace(results, rows=rows)


def origin(machine: bench.Machine, recorded: bool) -> str:
    """The line under a figure that says where it came from."""
    compiler = "triton" if machine.device == "cuda" else "numba"
    versions = ", ".join(f"{name} {machine.versions.get(name, '?')}" for name in ("torch", compiler))
    threads = f", threads: {machine.threads}" if machine.device == "cpu" else ""
    how = "Recorded" if recorded else "Timed for this saved copy" if SAVING in os.environ else "Timed live"
    return f"{how} on {machine.name}{threads}; {versions}; copy {machine.bandwidth_gbs:,.0f} GB/s."


def this_machine(device: torch.device) -> bench.Machine:
    return describe_machine(device, bandwidth(device.type, torch.get_num_threads()), [])


_load = functools.cache(bench.Results.load)


@functools.cache
def bandwidth(device: str, threads: int) -> float:
    """Measured once, and again if the number of threads changes."""
    return bench.copy_bandwidth(device)
