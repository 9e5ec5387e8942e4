"""Choosing a device, and asking it for its free memory."""

import importlib
import re
from contextlib import suppress
from pathlib import Path

import torch

from kernellab.workloads.workload import DEVICE_TYPES


def resolve_device(device: str | torch.device | None) -> torch.device:
    """The GPU if there is one and none is named."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in DEVICE_TYPES:
        raise ValueError(f"device: expected cpu, cuda or cuda:N, got {device!r}")
    if chosen.type == "cpu":
        return torch.device("cpu")
    found = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (chosen.index or 0) >= found:
        raise ValueError(f"device: {chosen} was asked for, but torch finds {found} CUDA devices")
    return torch.device("cuda", torch.cuda.current_device() if chosen.index is None else chosen.index)


def free_bytes(device: torch.device) -> int | None:
    """None where the system does not tell."""
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + reusable
    return min((free for free in (_free_on_host(), _free_in_container()) if free is not None), default=None)


def is_out_of_memory(error: BaseException) -> bool:
    # Torch's CPU allocator raises a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "DefaultCPUAllocator" in str(error)


def system_fact(path: str, pattern: str) -> str | None:
    """The first group of a pattern in one of Linux's status files; None on other systems."""
    try:
        match = re.search(pattern, Path(path).read_text(encoding="utf-8", errors="replace"), re.MULTILINE)
    except OSError:
        return None
    return match[1] if match else None


def _free_on_host() -> int | None:
    if kibibytes := system_fact("/proc/meminfo", r"^MemAvailable:\s*(\d+)"):
        return int(kibibytes) * 1024
    with suppress(ImportError):  # It comes with Jupyter, and knows macOS and Windows.
        return int(importlib.import_module("psutil").virtual_memory().available)
    return None


def _free_in_container() -> int | None:
    limit = system_fact("/sys/fs/cgroup/memory.max", r"^(\d+)")
    # Only anonymous memory counts as used: the file cache gives way.
    used = system_fact("/sys/fs/cgroup/memory.stat", r"^anon (\d+)")
    return int(limit) - int(used) if limit and used else None
