"""Runs notebooks and saves them as they are committed: `python -m kernellab.lab.execute [NOTEBOOK ...]`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient

from kernellab.resources import NOTEBOOKS

WIDGET = "application/vnd.jupyter.widget-view+json"
_CELL_SECONDS = 600


def execute(notebook: Any, folder: Path) -> Any:
    """Run every cell in a fresh kernel, and keep only what reads well with no kernel behind it."""
    NotebookClient(
        notebook,
        kernel_name="python3",
        timeout=_CELL_SECONDS,
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
        resources={"metadata": {"path": str(folder)}},
    ).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if _drop_widget(output)]
    notebook.metadata.language_info = {"name": "python"}
    return notebook


def _drop_widget(output: Any) -> bool:
    """A saved widget shows as an error until its cell is run. Says whether the rest is worth keeping."""
    data = output.get("data", {})
    return data.pop(WIDGET, None) is None or "image/png" in data


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m kernellab.lab.execute", description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, metavar="NOTEBOOK", help="by default, all")
    paths = parser.parse_args(arguments).notebooks or sorted(NOTEBOOKS.glob("*.ipynb"))
    if missing := [str(path) for path in paths if not path.is_file()]:
        parser.error(f"no such notebook: {', '.join(missing)}")
    for path in paths:
        nbformat.write(execute(nbformat.read(path, as_version=4), path.parent), path)
        print(f"{path.name}: {path.stat().st_size / 1000:.0f} kB", flush=True)


if __name__ == "__main__":
    main()
