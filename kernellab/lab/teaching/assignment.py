"""An instructor's files, the handout that is made of them, and the exercises that they set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernellab.lab.teaching.documents import Cell, has_checks, notebook_cells, python_cells, python_text
from kernellab.lab.teaching.limits import FINISHED, Limits, run_limited
from kernellab.lab.teaching.session import Files, Job, Outcome
from kernellab.lab.teaching.solutions import code_without_solutions, notebook_without_solutions
from kernellab.workloads import fields


@dataclass(frozen=True)
class Assignment:
    paths: Sequence[Path]
    files: Files

    @classmethod
    def read(cls, sources: Sequence[Path]) -> "Assignment":
        """A folder stands for the notebooks and Python files in it."""
        paths = list(dict.fromkeys(path.resolve() for source in sources for path in _paths(source)))
        _require_distinct([path.name for path in paths])
        return cls(paths, {path.name: path.read_bytes() for path in paths})

    def handout(self) -> Files:
        made = []
        for name, content in self.files.items():
            with fields.inside(name):
                made.append(_handed_out(name, content))
        _require_distinct([name for name, _ in made])
        return dict(made)


def cells_of(name: str, content: bytes) -> list[Cell]:
    """A file of data has none."""
    if _suffix(name) == ".py":
        return [Cell("code", python_text(content))]
    return notebook_cells(content) if _suffix(name) == ".ipynb" else []


def try_out(files: Files, limits: Limits) -> dict[str, Outcome]:
    """Run each file that may have exercises, as if a student had handed it in."""
    outcomes = {}
    for name, content in files.items():
        cells = cells_of(name, content)
        code = "".join(cell.text for cell in cells if cell.cell_type == "code")
        if "check" in code or "exercise" in code:
            status, outcome = run_limited(Job(cells, files), limits)
            if status != FINISHED:
                raise ValueError(f"{name}: {status} at {outcome.running}")
            outcomes[name] = outcome
    return outcomes


def _paths(source: Path) -> Iterator[Path]:
    if source.is_file():
        yield source
    elif not source.is_dir():
        raise FileNotFoundError(f"there is no file {source}")
    elif found := [path for path in source.glob("[!.]*") if _suffix(path.name) in (".ipynb", ".py")]:
        yield from sorted(found)
    else:
        raise ValueError(f"{source} holds no notebook and no Python file")


def _suffix(name: str) -> str:
    return Path(name).suffix.lower()


def _require_distinct(names: Sequence[str]) -> None:
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two files would both be handed out as {twice[0]}: rename one")


def _handed_out(name: str, content: bytes) -> tuple[str, bytes]:
    if _suffix(name) == ".ipynb":
        return name, notebook_without_solutions(notebook_cells(content))
    if _suffix(name) != ".py":
        if b"SOLUTION" in content or b'"cells"' in content:
            raise ValueError("solutions are taken out only of files whose names end in .ipynb or .py")
        return name, content
    text = code_without_solutions(python_text(content))
    cells = python_cells(text)
    if has_checks(text):
        return f"{Path(name).stem}.ipynb", notebook_without_solutions(cells)
    return name, text.encode()
