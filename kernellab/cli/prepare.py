"""`kernellab prepare`: fills Numba's and Triton's caches with what the course compiles."""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from kernellab.cli.statuses import FAILED
from kernellab.resources import NOTEBOOKS

_TIMING_SECONDS = 0.001


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "No notebook is changed. NUMBA_CACHE_DIR and TRITON_CACHE_DIR choose where compiled code is kept. "
        "Exits with 1 if something fails."
    )


def run(arguments: argparse.Namespace) -> int:
    steps: dict[str, Callable[[], None]] = {
        path.name: partial(_run_notebook, path) for path in sorted(NOTEBOOKS.glob("*.ipynb"))
    }
    steps["the widgets' other settings"] = _run_grids
    # Torch says this once, at the first strided nested tensor. It is nothing that an instructor can act on.
    warnings.filterwarnings("ignore", "The PyTorch API of nested tensors")
    failed = False
    for name, step in steps.items():
        print(f"{name}: ", end="", flush=True)
        started = time.perf_counter()
        try:
            step()
        except Exception as error:
            failed = True
            print(f"FAILED\n{error}", flush=True)
        else:
            print(f"{time.perf_counter() - started:.0f} s", flush=True)
    print("Something failed: `kernellab doctor` may say why." if failed else "Ready for the class.")
    return FAILED if failed else 0


def _run_notebook(path: Path) -> None:
    import nbformat

    from kernellab.lab.execute import execute, started_kernel
    from kernellab.lab.views.recordings import RECORD_INTO

    # A compiler view that is being recorded compiles for every card.
    with TemporaryDirectory() as folder, started_kernel(Path(folder), {RECORD_INTO: folder}) as kernel:
        execute(nbformat.read(path, as_version=4), kernel)


def _run_grids() -> None:
    """Dtypes and layouts choose kernels, so each combination is run, at the size at which a widget starts."""
    from kernellab.lab.sweeps import sources
    from kernellab.lab.sweeps.catalogue import SWEEPS
    from kernellab.lab.sweeps.sweep import Grid

    for sweep in SWEEPS.values():
        if isinstance(grid := sweep.rows, Grid) and sources.is_live(sweep):
            held = {name: [grid.start[name]] for name in grid.ordered}
            rows = replace(grid, choices={**grid.choices, **held})
            brief = replace(sweep, rows=rows, seconds=_TIMING_SECONDS)
            sources.time_live(brief, brief.workloads(), {}, progress=False)
