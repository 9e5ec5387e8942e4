"""Every sweep by name, and the files in which those for a GPU are recorded."""

from kernellab.lab import cat_sweeps
from kernellab.lab.sweep import Sweep

RECORDINGS: dict[str, tuple[Sweep, ...]] = {"cat-rows": cat_sweeps.GPU_ROWS, "cat-grid": cat_sweeps.GPU_GRID}
"""By the name of their file in `data/recorded`."""

SWEEPS = {sweep.name: sweep for sweeps in (cat_sweeps.CPU_SWEEPS, *RECORDINGS.values()) for sweep in sweeps}
