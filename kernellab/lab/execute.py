"""Runs notebooks and saves them as they are committed: `python -m kernellab.lab.execute [NOTEBOOK ...]`."""

import argparse
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.manager import KernelManager
from nbclient import NotebookClient

from kernellab.lab.views import recordings
from kernellab.resources import NOTEBOOKS
from kernellab.runtime.backends import has_triton

WIDGET = "application/vnd.jupyter.widget-view+json"
_CELL_SECONDS = 600


@contextmanager
def started_kernel(folder: Path, variables: Mapping[str, str] | None = None) -> Iterator[KernelManager]:
    """A Jupyter kernel that works in `folder`, with these added to its environment."""
    with TemporaryDirectory() as private:
        # Sockets in a folder of our own are closed to other users, where the system has them.
        sockets = {} if os.name == "nt" else {"transport": "ipc", "ip": str(Path(private, "k"))}
        kernel = KernelManager(kernel_name="python3", client_factory=AsyncKernelClient, **sockets)
        kernel.start_kernel(cwd=str(folder), env={**os.environ, **(variables or {})})
        try:
            yield kernel
        finally:
            kernel.shutdown_kernel()


def execute(notebook: Any, kernel: KernelManager) -> Any:
    """Run every cell, and keep only what reads well with no kernel behind it."""
    client = NotebookClient(
        notebook,
        kernel,
        timeout=_CELL_SECONDS,
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
    )
    try:
        client.execute()
    finally:
        if client.kc:
            client.kc.stop_channels()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if _drop_widget(output)]
    notebook.metadata.language_info = {"name": "python"}
    return notebook


def _drop_widget(output: Any) -> bool:
    """A saved widget shows as an error until its cell is run. Says whether the rest is worth keeping."""
    data = output.get("data", {})
    return data.pop(WIDGET, None) is None or "image/png" in data or "text/html" in data


def refresh(path: Path) -> None:
    """Run a notebook in place. For one of the course, record what its cells show where Triton is absent."""
    notebook = nbformat.read(path, as_version=4)
    with TemporaryDirectory() as made:
        with started_kernel(path.parent, {recordings.RECORD_INTO: made}) as kernel:
            execute(notebook, kernel)
        if path.resolve().parent == NOTEBOOKS and has_triton():
            shutil.rmtree(recordings.FOLDER / path.stem, ignore_errors=True)
            if any(Path(made).iterdir()):
                shutil.copytree(made, recordings.FOLDER / path.stem)
                (recordings.FOLDER / path.stem).chmod(0o755)
    nbformat.write(notebook, path)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m kernellab.lab.execute", description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, metavar="NOTEBOOK", help="by default, all")
    paths = parser.parse_args(arguments).notebooks or sorted(NOTEBOOKS.glob("*.ipynb"))
    if missing := [str(path) for path in paths if not path.is_file()]:
        parser.error(f"no such notebook: {', '.join(missing)}")
    for path in paths:
        refresh(path)
        print(f"{path.name}: {path.stat().st_size / 1000:.0f} kB", flush=True)


if __name__ == "__main__":
    main()
