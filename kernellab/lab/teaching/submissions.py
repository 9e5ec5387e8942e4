"""Finding the notebooks in what a class handed in: folders and zip files, under any names."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from kernellab.lab.teaching.documents import MOST_BYTES, Cell, notebook_cells, python_text

Entry = Path | zipfile.Path

_MOST_DEPTH = 12
_LITTER = re.compile(r"\..*|__MACOSX|__pycache__|venv|Thumbs\.db|desktop\.ini|~\$.*", re.IGNORECASE)
# A browser may add .json or .txt to a notebook's name, and a download from a drive may have no ending.
_NOTEBOOK = re.compile(r".*\.ipynb.*", re.IGNORECASE | re.DOTALL)
_PERHAPS_NOTEBOOK = re.compile(r".*\.(json|txt)|[^.]*", re.IGNORECASE | re.DOTALL)
_UNREADABLE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Submission:
    name: str
    """Its path from the folder of submissions."""
    cells: Sequence[Cell] = ()
    modules: Mapping[str, bytes] = field(default_factory=dict)
    """The Python files beside it in a student's own folder, which it may import."""
    problem: str = ""
    """Why it cannot be run."""


def find_submissions(path: Path) -> Iterator[Submission]:
    """Each notebook, and each file or folder of the top level that has none. They are read as they come."""
    if path.is_dir():
        return _in_class(path)
    if not path.is_file():
        raise FileNotFoundError(f"there is no folder {path}")
    return _in_class(zipfile.Path(path)) if zipfile.is_zipfile(path) else _at(path, path.name)


def _in_class(folder: Entry) -> Iterator[Submission]:
    entries = _entries(folder)
    if isinstance(folder, zipfile.Path) and len(entries) == 1 and entries[0].is_dir():  # A zipped folder.
        entries = _entries(entries[0])
    for entry in entries:
        is_found = False
        for submission in _at(entry, entry.name):
            is_found = True
            yield submission
        if not is_found and (script := _only_script(entry)):
            yield _read(
                f"{entry.name}/{script.name}" if entry.is_dir() else entry.name, partial(_script, script)
            )
        elif not is_found:
            name = entry.name + "/" * entry.is_dir()
            yield Submission(name, problem="there is no notebook in it: ask for the .ipynb file")


def _at(entry: Entry, name: str, beside: Sequence[Entry] = (), depth: int = 0) -> Iterator[Submission]:
    is_zip = entry.name.lower().endswith(".zip") and not entry.is_dir()
    if is_zip or entry.is_dir():
        try:
            inside = _entries(zipfile.Path(io.BytesIO(_content(entry))) if is_zip else entry)
        except _UNREADABLE as error:
            yield Submission(name, problem=_reason(error))
            return
        for one in inside if depth < _MOST_DEPTH else ():
            if not (isinstance(one, Path) and one.is_symlink() and one.is_dir()):
                yield from _at(one, f"{name}/{one.name}", inside, depth + 1)
    elif _NOTEBOOK.fullmatch(entry.name) or _PERHAPS_NOTEBOOK.fullmatch(entry.name):
        submission = _read(name, lambda: notebook_cells(_content(entry)), beside)
        if not submission.problem or _NOTEBOOK.fullmatch(entry.name):
            yield submission


def _read(name: str, get_cells: Callable[[], Sequence[Cell]], beside: Sequence[Entry] = ()) -> Submission:
    try:
        modules = {one.name: _content(one) for one in beside if re.fullmatch(r"\w+\.py", one.name)}
        return Submission(name, get_cells(), modules)
    except _UNREADABLE as error:
        return Submission(name, problem=_reason(error))


def _only_script(entry: Entry) -> Entry | None:
    scripts = [
        one for one in (_entries(entry) if entry.is_dir() else [entry]) if one.name.lower().endswith(".py")
    ]
    return scripts[0] if len(scripts) == 1 else None


def _script(entry: Entry) -> list[Cell]:
    """As Colab and Jupyter export a notebook."""
    return [Cell("code", python_text(_content(entry)))]


def _entries(folder: Entry) -> list[Entry]:
    kept: list[Entry] = [entry for entry in folder.iterdir() if not _LITTER.fullmatch(entry.name)]
    return sorted(kept, key=lambda entry: (entry.name.casefold(), entry.name))


def _content(entry: Entry) -> bytes:
    if not entry.is_file():
        raise ValueError(f"{entry.name} is not a plain file")
    with entry.open("rb") as file:
        content: bytes = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValueError(f"{entry.name} is larger than {MOST_BYTES // 2**20} MiB: clear its outputs")
    return content


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
