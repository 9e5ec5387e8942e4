"""A call described as data: its versioned file format, and the building of its arguments."""

from kernellab.workloads.building import build
from kernellab.workloads.files import load, save
from kernellab.workloads.memory import estimate_bytes
from kernellab.workloads.sequences import Longest, Offsets, Sequences
from kernellab.workloads.tensors import TensorSpec
from kernellab.workloads.workload import Workload

__all__ = [
    "Longest",
    "Offsets",
    "Sequences",
    "TensorSpec",
    "Workload",
    "build",
    "estimate_bytes",
    "load",
    "save",
]
