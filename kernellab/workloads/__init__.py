"""A call described as data: its versioned file format, and the building of its arguments."""

from kernellab.workloads.building import Call, build
from kernellab.workloads.files import load, save
from kernellab.workloads.memory import estimate_bytes
from kernellab.workloads.random_calls import random_workloads
from kernellab.workloads.sequences import Longest, Offsets, Sequences
from kernellab.workloads.tensors import TensorSpec
from kernellab.workloads.workload import Workload

__all__ = [
    "Call",
    "Longest",
    "Offsets",
    "Sequences",
    "TensorSpec",
    "Workload",
    "build",
    "estimate_bytes",
    "load",
    "random_workloads",
    "save",
]
