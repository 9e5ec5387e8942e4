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

from kernellab.lab.exercises import passes

WIDGET = "application/vnd.jupyter.widget-view+json"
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
            cell.outputs = [output for output in cell.outputs if _drop_widget(output)]
    notebook.metadata.language_info = {"name": "python"}
    return notebook


def _drop_widget(output: Any) -> bool:
    """A saved widget shows as an error until its cell is run. Says whether the rest is worth keeping."""
    data = output.get("data", {})
    return data.pop(WIDGET, None) is None or "image/png" in data or "text/html" in data


if __name__ == "__main__":  # The released name of this command.
    runpy.run_module("kernellab.maintenance.execute", run_name="__main__")
