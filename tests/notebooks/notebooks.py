"""Finding, reading and running the course's notebooks."""

import re

import nbformat
import pytest

from kernellab.lab.execute import WIDGET, execute
from kernellab.resources import NOTEBOOKS

PATHS = sorted(NOTEBOOKS.glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)

LOCAL_PATH = re.compile(r"(?<![\w.<:/])/(?:\w[\w.-]*/)+\w|\b[A-Za-z]:\\|site-packages")
ANSWER = re.compile(r"<details>.*?</details>", re.DOTALL)


def read(path):
    return nbformat.read(path, as_version=4)


def cells(notebook, kind):
    return [cell for cell in notebook.cells if cell.cell_type == kind]


def outputs(notebook):
    return [output for cell in cells(notebook, "code") for output in cell.outputs]


def text_of(output):
    data = output.get("data", {})
    return output.get("text", "") + "".join(data[kind] for kind in data if kind.startswith("text/"))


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


def run(path, kernel):
    """With its answers. Notebooks share a kernel, as its start costs as much as a lesson, but no names."""
    notebook = with_answers(read(path))
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    assert_clean(execute(notebook, kernel))
    wrong = re.findall(r"(\w+)(?:: wrong|: failed)", "".join(map(text_of, outputs(notebook))))
    assert set(wrong) <= {"forgetful", "mine"}
    return notebook


def skipped(notebook):
    return [text for text in map(text_of, outputs(notebook)) if text.startswith("Skipped")]
