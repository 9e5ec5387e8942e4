"""Runs a notebook's cells in a Jupyter kernel."""

import os
import runpy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.manager import KernelManager
from nbclient import NotebookClient
from nbformat.v4 import new_output

from kernellab.lab.display import stills
from kernellab.lab.display.stills import WIDGET
from kernellab.lab.exercises import passes

_CELL_SECONDS = 600
# A notebook that we run neither earns the user a pass, nor shows theirs in its outputs.
_NO_PROGRESS = {passes.VARIABLE: passes.OFF}


@contextmanager
def started_kernel(folder: Path, variables: Mapping[str, str] | None = None) -> Iterator[KernelManager]:
    """A Jupyter kernel that works in `folder`, with these added to its environment."""
    with TemporaryDirectory() as private:
        # Sockets in a folder of our own are closed to other users, where the system has them.
        sockets = {} if os.name == "nt" else {"transport": "ipc", "ip": str(Path(private, "k"))}
        kernel = KernelManager(kernel_name="python3", client_factory=AsyncKernelClient, **sockets)
        kernel.start_kernel(cwd=str(folder), env={**os.environ, **_NO_PROGRESS, **(variables or {})})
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
            cell.outputs = [kept for output in cell.outputs for kept in _settled(output)]
    notebook.metadata.language_info = {"name": "python"}
    return notebook


def _settled(output: Any) -> list[Any]:
    """A widget goes, as does an erased progress bar. A still becomes a plain picture under its note."""
    if "data" not in output:
        return [output]
    if stills.unwrap(output.data):
        return [notice(stills.NOTE, "i"), output]
    if output.data.pop(WIDGET, None):
        return [output] if "image/png" in output.data or "text/html" in output.data else []
    return [output] if any(output.data.values()) else []


def notice(text: str, tag: str) -> Any:
    """An output that is gone once its cell is run."""
    return new_output("display_data", {"text/plain": text, "text/html": f"<{tag}>{text}</{tag}>"})


if __name__ == "__main__":  # The released name of this command.
    runpy.run_module("kernellab.maintenance.execute", run_name="__main__")
