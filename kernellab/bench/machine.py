"""What the figures were measured on. Nothing here identifies a host or a user."""

import importlib.metadata
import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import torch
from msgspec import Meta

import kernellab
from kernellab.bench.devices import free_bytes, resolve_device, system_fact
from kernellab.bench.timing import rounded, time_calls
from kernellab.workloads.fields import Positive
from kernellab.workloads.records import Record
from kernellab.workloads.workload import DeviceType

# Each of the two buffers is several times the largest cache.
_COPY_BYTES = {"cuda": 2**30, "cpu": 2**28}
_COPY_SECONDS = {"cuda": 0.1, "cpu": 0.3}


@dataclass(frozen=True)
class Machine(Record):
    device: DeviceType
    name: str
    """The model of that device."""
    processor: str
    """The host's CPU, on which a small GPU call spends most of its time."""
    system: str
    threads: Positive
    bandwidth_gbs: Annotated[float, Meta(gt=0, le=1e300, description="a rate above 0")]
    versions: Mapping[str, str]


def copy_bandwidth(device: str | torch.device | None = None) -> float:
    """Bytes read plus bytes written, in GB/s, by a copy between existing buffers too large for any cache."""
    chosen = resolve_device(device)
    size = _COPY_BYTES[chosen.type]
    if free := free_bytes(chosen):
        size = min(size, free // 4)
    source = torch.arange(size // 4, dtype=torch.int32, device=chosen)
    copy = partial(torch.empty_like(source).copy_, source)
    timing = time_calls({"copy": copy}, chosen, seconds=_COPY_SECONDS[chosen.type])["copy"]
    return rounded(2 * source.nbytes / timing.us / 1e3)


def describe_machine(device: torch.device, bandwidth_gbs: float, packages: list[str]) -> Machine:
    processor = system_fact("/proc/cpuinfo", r"^model name\s*:\s*(.+)") or platform.processor()
    processor = processor or platform.machine()
    versions = {
        "kernellab": kernellab.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
    }
    if device.type == "cuda" and torch.version.cuda:
        versions["cuda"] = torch.version.cuda
    for package in ("triton", "numba", *packages):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return Machine(
        device=device.type,
        name=torch.cuda.get_device_name(device) if device.type == "cuda" else processor,
        processor=processor,
        system=f"{platform.system()} {platform.machine()}",
        threads=torch.get_num_threads(),
        bandwidth_gbs=bandwidth_gbs,
        versions=versions,
    )
