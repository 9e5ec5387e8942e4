"""Points the notebooks' first cell at your repository on GitHub, and prints their badges for Colab."""

import argparse
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import nbformat

from kernellab.resources import NOTEBOOKS
from kernellab.workloads.documents import write_atomically

_TAG = "setup"
# Colab shows the comments as a title and a box. A clone in the working folder is a package with no origin.
# A path is made absolute, as pip would take a bare word for the name of somebody else's package.
_SETUP = """\
# @title Set-up: installs kernellab where it is missing, as on Colab
import importlib.util
import subprocess
import sys
from pathlib import Path

COURSE = ""  # @param {type: "string"}

if not getattr(importlib.util.find_spec("kernellab"), "origin", None):
    place = (COURSE or input("The address of the course's repository, or the path of its ZIP file: ")).strip()
    place = f"git+{place.removeprefix('git+')}" if "://" in place else Path(place).resolve()
    pip = subprocess.run([sys.executable, "-m", "pip", "install", place], capture_output=True, text=True)
    if pip.returncode:
        raise RuntimeError(f"kernellab could not be installed from {place}:\\n{pip.stderr}")
    importlib.invalidate_caches()"""
_COURSE = re.compile(r'^COURSE = "(.*?)"', re.MULTILINE)
_BADGE = (
    "[![Open in Colab](https://colab.research.google.com/assets/colab-badge.svg)]"
    "(https://colab.research.google.com/github/{repository}/blob/{branch}/notebooks/{name})"
)


def add_setup(notebook: Any, address: str | None = None) -> Any:
    """Make the set-up the first cell, and give that cell. It keeps its address unless one is given."""
    if not notebook.cells or _TAG not in notebook.cells[0].metadata.get("tags", ()):
        folded = {"cellView": "form", "jupyter": {"source_hidden": True}, "tags": [_TAG]}
        notebook.cells.insert(0, nbformat.v4.new_code_cell(id=_TAG, metadata=folded))
    cell = notebook.cells[0]
    if address is None:
        address = found[1] if (found := _COURSE.search(cell.source)) else ""
    cell.source = _SETUP.replace('COURSE = ""', f'COURSE = "{address}"')
    return cell


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m kernellab.maintenance.colab", description=__doc__)
    parser.add_argument("repository", metavar="OWNER/NAME", help="a public repository on GitHub")
    parser.add_argument("--branch", default="main", help="or a tag (default: main)")
    chosen = parser.parse_args(arguments)
    if not re.fullmatch(r"[\w-]+/[\w.-]+", chosen.repository, re.ASCII):
        parser.error(f"expected OWNER/NAME, as after github.com/ in its address, not {chosen.repository!r}")
    if not re.fullmatch(r"\w[\w./-]*", chosen.branch, re.ASCII):
        parser.error(f"a branch's name has letters, digits and . _ - / only, not {chosen.branch!r}")
    repository = chosen.repository.removesuffix(".git")
    for path in sorted(NOTEBOOKS.glob("*.ipynb")):
        notebook = nbformat.read(path, as_version=4)
        add_setup(notebook, f"https://github.com/{repository}@{chosen.branch}")
        write_atomically(path, f"{nbformat.writes(notebook)}\n".encode())
        badge = _BADGE.format(repository=repository, branch=chosen.branch, name=quote(path.name))
        print(f"- {badge} {path.stem}")


if __name__ == "__main__":
    main()
