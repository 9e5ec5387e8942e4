"""`kernellab lab`: a working copy of the course, and JupyterLab on it."""

import argparse
import importlib.util
import json
import os
import sys
from pathlib import Path
from typing import Any

from kernellab.cli.statuses import FAILED
from kernellab.resources import NOTEBOOKS
from kernellab.runtime.report import counted

_DEFAULT_FOLDER = "kernellab-course"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--copy-only] [DIR] [-- JUPYTER_ARGS]"
    parser.epilog = "Everything after -- goes to JupyterLab, for example: -- --no-browser --port=8890"
    parser.add_argument(
        "folder",
        nargs="?",
        default=_DEFAULT_FOLDER,
        type=Path,
        metavar="DIR",
        help=f"your working folder (default: {_DEFAULT_FOLDER}); files already there are never replaced",
    )
    parser.add_argument("--copy-only", action="store_true", help="copy the course, and start nothing")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.copy_only and importlib.util.find_spec("jupyterlab") is None:
        print("kernellab lab: JupyterLab is not installed; run `pip install jupyterlab`", file=sys.stderr)
        return FAILED
    folder = arguments.folder.expanduser().resolve()
    try:
        copied, differing = copy_course(folder)
    except OSError as error:
        raise OSError(f"cannot put the course in {folder}: {error.strerror}") from None
    print(f"The course is in {folder} ({counted(len(copied), 'new notebook')}).")
    if differing:
        print(f"Kept your own {', '.join(differing)}. Rename one to get this release's version beside it.")
    sys.stdout.flush()
    if not arguments.copy_only:
        _serve(folder, arguments.passed_on)
    return 0


def copy_course(folder: Path) -> tuple[list[str], list[str]]:
    """Copy the notebooks that `folder` lacks. Gives their names, and those of the ones there that differ.

    A copy has no outputs, which would pass for the learner's own.
    """
    folder.mkdir(parents=True, exist_ok=True)
    copied, differing = [], []
    for notebook in sorted(NOTEBOOKS.glob("*.ipynb")):
        fresh, copy = _unrun(json.loads(notebook.read_bytes())), folder / notebook.name
        try:
            file = copy.open("xb")
        except FileExistsError:
            if not _has_cells(copy, fresh):
                differing.append(notebook.name)
            continue
        try:
            with file:
                file.write(json.dumps(fresh, indent=1, ensure_ascii=False).encode())
        except BaseException:
            # Half a notebook would pass for the learner's own next time.
            copy.unlink()
            raise
        copied.append(notebook.name)
    return copied, differing


def _unrun(notebook: Any) -> Any:
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
    return notebook


def _has_cells(copy: Path, notebook: Any) -> bool:
    """Whether the copy is at most run, and not edited."""
    try:
        own, given = (
            ["".join(cell["source"]) for cell in each["cells"]]
            for each in (json.loads(copy.read_bytes()), notebook)
        )
    except (OSError, ValueError, KeyError, TypeError):
        return False
    return own == given


def _serve(folder: Path, jupyter_arguments: list[str]) -> None:
    from jupyterlab.labapp import LabApp

    os.chdir(folder)
    start_page = min(NOTEBOOKS.glob("*.ipynb")).name
    # In this process, so that Ctrl-C and other signals reach Jupyter as they would without us.
    opening = (
        []
        if any("default_url" in word for word in jupyter_arguments)
        else [f"--LabApp.default_url=/lab/tree/{start_page}"]
    )
    LabApp.launch_instance(argv=[*opening, *jupyter_arguments])
