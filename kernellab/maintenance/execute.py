"""Runs notebooks, and saves them as they are committed."""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat

from kernellab.lab.execute import execute, notice, started_kernel
from kernellab.lab.sweeps.sources import SAVING
from kernellab.lab.views import recordings
from kernellab.maintenance.colab import add_setup
from kernellab.resources import NOTEBOOKS
from kernellab.runtime.backends import has_triton
from kernellab.workloads.documents import write_atomically

_NOT_YET_RUN = (
    "Nothing has been run here yet. The outputs below were saved on another machine: run the cells, from "
    "this one on, to get your own."
)


def refresh(path: Path) -> None:
    """Run a notebook in place. For one of the course, record what its cells show where Triton is absent."""
    notebook = nbformat.read(path, as_version=4)
    setup = add_setup(notebook) if path.resolve().parent == NOTEBOOKS else None
    with TemporaryDirectory() as made:
        with started_kernel(path.parent, {recordings.RECORD_INTO: made, SAVING: "1"}) as kernel:
            execute(notebook, kernel)
        if setup and has_triton():
            shutil.rmtree(recordings.FOLDER / path.stem, ignore_errors=True)
            if any(Path(made).iterdir()):
                shutil.copytree(made, recordings.FOLDER / path.stem)
                (recordings.FOLDER / path.stem).chmod(0o755)
    if setup:
        setup.outputs = [notice(_NOT_YET_RUN, "b")]
    write_atomically(path, f"{nbformat.writes(notebook)}\n".encode())


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m kernellab.maintenance.execute", description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, metavar="NOTEBOOK", help="by default, all")
    paths = parser.parse_args(arguments).notebooks or sorted(NOTEBOOKS.glob("*.ipynb"))
    if missing := [str(path) for path in paths if not path.is_file()]:
        parser.error(f"no such notebook: {', '.join(missing)}")
    for path in paths:
        refresh(path)
        print(f"{path.name}: {path.stat().st_size / 1000:.0f} kB", flush=True)


if __name__ == "__main__":
    main()
