"""Every sweep by name, and the files in which those for a GPU are recorded."""

from kernellab.lab.sweeps import attention_sweeps, cat_sweeps, scan_sweeps, triangular_sweeps
from kernellab.lab.sweeps.sweep import Sweep

RECORDINGS: dict[str, tuple[Sweep, ...]] = {
    "cat-rows": cat_sweeps.GPU_ROWS,
    "cat-grid": cat_sweeps.GPU_GRID,
    "triangular": triangular_sweeps.GPU_SWEEPS,
    "scan": scan_sweeps.GPU_SWEEPS,
    "attention": attention_sweeps.GPU_SWEEPS,
    "ladder": (attention_sweeps.LADDER,),
}
"""By the name of their file in `data/recorded`."""

_LIVE = (
    cat_sweeps.CPU_SWEEPS,
    triangular_sweeps.CPU_SWEEPS,
    scan_sweeps.CPU_SWEEPS,
    attention_sweeps.CPU_SWEEPS,
)
SWEEPS = {sweep.name: sweep for sweeps in (*_LIVE, *RECORDINGS.values()) for sweep in sweeps}
