"""The start page's table of passed exercises, and what comes next."""

import json
import re
from dataclasses import dataclass
from typing import NamedTuple

from kernellab.lab.exercises import passes
from kernellab.resources import NOTEBOOKS


class Notebook(NamedTuple):
    file: str
    title: str
    exercises: list[str]

    def link(self) -> str:
        return f"[{self.title}]({self.file})"


def course() -> list[Notebook]:
    """The notebooks after the start page. They alone say where each exercise is, and in what order."""
    notebooks = []
    for path in sorted(NOTEBOOKS.glob("*.ipynb"))[1:]:
        cells = json.loads(path.read_bytes())["cells"]
        sources = ["".join(cell["source"]) for cell in cells]
        first_text = next("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
        title = first_text.partition("\n")[0].removeprefix("# ")
        notebooks.append(Notebook(path.name, title, re.findall(r'lab\.exercise\("(.+?)"', "".join(sources))))
    return notebooks


@dataclass(frozen=True, repr=False)
class Progress:
    notebooks: list[Notebook]
    passed: list[str]
    unreadable: list[str]

    @property
    def next(self) -> str | None:
        """The first open exercise after the furthest pass, or else the first that was left out."""
        names = [name for notebook in self.notebooks for name in notebook.exercises]
        furthest = max(map(names.index, self.passed), default=0)
        return next((name for name in names[furthest:] + names if name not in self.passed), None)

    def _summary(self) -> str:
        count = sum(len(notebook.exercises) for notebook in self.notebooks)
        done = f"You have passed {len(self.passed)} of {count} exercises."
        for notebook in self.notebooks:
            if self.next in notebook.exercises:
                return f"{done} **Next:** `{self.next}`, in {notebook.link()}."
        reading = [notebook.link() for notebook in self.notebooks if not notebook.exercises]
        return f"{done} **Next:** {' and '.join(reading) or 'a kernel of your own'}."

    def _repr_markdown_(self) -> str:
        lines = [self._summary(), "", "| Notebook | Passed | Exercises |", "|:--|--:|:--|"]
        for notebook in self.notebooks:
            if names := notebook.exercises:
                ticks = ", ".join(f"**✓ {name}**" if name in self.passed else name for name in names)
                share = f"{sum(name in self.passed for name in names)}/{len(names)}"
                lines.append(f"| {notebook.link()} | {share} | {ticks} |")
        if self.unreadable:
            lines += ["", f"The record of {', '.join(self.unreadable)} cannot be read. Check it again."]
        return "\n".join(lines)

    __repr__ = _repr_markdown_


def progress() -> Progress:
    """Which exercises you have passed with `lab.check`, in any notebook, and which comes next."""
    notebooks, passed, unreadable = course(), [], []
    for name in (name for notebook in notebooks for name in notebook.exercises):
        try:
            if passes.is_noted(name):
                passed.append(name)
        except ValueError:
            unreadable.append(name)
    return Progress(notebooks, passed, unreadable)
