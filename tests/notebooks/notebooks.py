"""Finding, reading and running the course's notebooks."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest

from kernellab.lab.execute import WIDGET, execute
from kernellab.lab.exercises.catalogue import exercise
from kernellab.resources import NOTEBOOKS

PATHS = sorted(NOTEBOOKS.glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
# These run no Triton kernel, so only --slow runs them a second time, with Triton.
CPU_LESSONS = ("00-start", "01-cat-on-the-cpu", "06-your-own-model")

LOCAL_PATH = re.compile(r"(?<![\w.<:/])/(?:\w[\w.-]*/)+\w|\b[A-Za-z]:\\|site-packages")
ANSWER = re.compile(r"<details>.*?</details>", re.DOTALL)
DOTTED_NAME = re.compile(r"(?<![\w./])(?:math|torch|tl|triton|kl|lab|bench|pr\d+)(?:\.[A-Za-z_]\w*)+")


def read(path):
    return nbformat.read(path, as_version=4)


def cells(notebook, kind):
    return [cell for cell in notebook.cells if cell.cell_type == kind]


def outputs(notebook):
    return [output for cell in cells(notebook, "code") for output in cell.outputs]


def text_of(output):
    data = output.get("data", {})
    text = output.get("text", "") + "".join(data[kind] for kind in data if kind.startswith("text/"))
    return re.sub(r"data:image/png;base64,[\w+/=]+", "", text)


def exercises(notebook):
    code = "\n".join(cell.source for cell in cells(notebook, "code"))
    return list(map(exercise, re.findall(r'lab\.exercise\("(.+?)"', code)))


def prose(notebook):
    """With the statements, hints and solutions of its exercises."""
    texts = [cell.source for cell in cells(notebook, "markdown")]
    return "\n".join(texts + [one._repr_markdown_() for one in exercises(notebook)])


def compare_views(startup):
    shutil.copy(Path(__file__).with_name("fresh_views.py"), startup / "2-fresh-views.py")


def with_edits(notebook, edits):
    """Each edit is a cell after the one that it edits, so the lesson goes on from it, as a learner's does."""
    originals = cells(notebook, "code")
    for edit in reversed(edits):
        (cell,) = (cell for cell in originals if edit.applies_to(cell.source))
        edited = nbformat.v4.new_code_cell(edit.made(cell.source), metadata={"shows": edit.shows})
        notebook.cells.insert(notebook.cells.index(cell) + 1, edited)
    return notebook


def with_names(notebook):
    """A last cell looks up what the prose names, such as `math.prod`, among what the notebook imports."""
    code = re.findall(r"`([^`\n]+)`", re.sub(r"```.*?```", "", prose(notebook), flags=re.DOTALL))
    names = sorted(set(DOTTED_NAME.findall(" ".join(code))))
    notebook.cells.append(nbformat.v4.new_code_cell("\n".join(["from kernellab.lab import tl", *names])))
    return notebook


def with_answers(notebook):
    """Each hidden answer's code becomes a cell, so that its own assertions run."""
    answers = [answer for cell in cells(notebook, "markdown") for answer in ANSWER.findall(cell.source)]
    for code in re.findall(r"```python\n(.*?)```", "\n".join(answers), re.DOTALL):
        notebook.cells.append(nbformat.v4.new_code_cell(code))
    return notebook


def assert_clean(notebook):
    for output in outputs(notebook):
        assert output.output_type != "error" and output.get("name") != "stderr", output
        assert text_of(output).strip(), output
        assert WIDGET not in output.get("data", {})
        assert not LOCAL_PATH.search(text_of(output)), text_of(output)


def run(notebook, kernel):
    """With its answers. Notebooks share a kernel, as its start costs as much as a lesson, but no names."""
    # A reset collects garbage twice, among all objects that are not frozen.
    with_answers(notebook).cells.insert(0, nbformat.v4.new_code_cell("import gc; gc.freeze()\n%reset -f"))
    assert_clean(execute(notebook, kernel))
    for cell in notebook.cells:
        if pattern := cell.metadata.get("shows"):
            shown = "\n".join(map(text_of, cell.outputs))
            assert re.search(pattern, shown), f"{cell.source}\nshows\n{shown[:2000]}"
    wrong = re.findall(r"(\w+)(?:: wrong|: failed)", "".join(map(text_of, outputs(notebook))))
    # On a CPU, torch refuses the packed projection of lesson 5.
    refused = {"torch"} if any("pr87241-grid" in cell.source for cell in notebook.cells) else set()
    assert set(wrong) <= {"forgetful", "mine", *refused}
    return notebook


def skipped(notebook):
    return [text for text in map(text_of, outputs(notebook)) if text.startswith("Skipped")]
