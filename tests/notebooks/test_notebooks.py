import re
from pathlib import Path

import nbformat
import pytest

from kernellab import lab, studies
from kernellab.lab.catalogue import SWEEPS
from kernellab.lab.checker.catalogue import by_lesson
from kernellab.lab.execute import WIDGET, execute, main
from kernellab.resources import NOTEBOOKS

PATHS = sorted(NOTEBOOKS.glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)

LOCAL_PATH = re.compile(r"(?<![\w.<:/])/(?:\w[\w.-]*/)+\w|\b[A-Za-z]:\\|site-packages")
ANSWER = re.compile(r"<details>.*?</details>", re.DOTALL)
# Importing a module that is None in sys.modules fails, and find_spec gives None for it.
HIDE_TRITON = "import sys; sys.modules['triton'] = None"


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


@each_notebook
def test_is_committed_executed_and_clean(path):
    notebook = read(path)
    nbformat.validate(notebook)
    assert path.stat().st_size <= 600_000
    code = cells(notebook, "code")
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert_clean(notebook)
    assert not any("Skipped" in text_of(output) for output in outputs(notebook))
    for cell in code:
        if "lab.explore" in cell.source:
            assert ["image/png" in output.data for output in cell.outputs] == [True]


@each_notebook
def test_shows_the_source_as_it_is_today(path):
    package = "".join(file.read_text(encoding="utf-8") for file in Path(studies.__file__).parent.glob("*.py"))
    for cell in cells(read(path), "code"):
        if cell.source.startswith("lab.source"):
            for function in cell.outputs[0].data["text/plain"].split("\n\n\n"):
                assert function in package, "run `python -m kernellab.lab.execute`"


def test_links_lead_to_notebooks_and_the_start_page_has_them_all():
    links = {
        path.name: set(
            re.findall(r"\]\(([^):]+)\)", "".join(c.source for c in cells(read(path), "markdown")))
        )
        for path in PATHS
    }
    assert set().union(*links.values()) <= set(links)
    assert links[PATHS[0].name] == {path.name for path in PATHS[1:]}


def test_every_promised_name_and_sweep_is_used():
    code = "\n".join(cell.source for path in PATHS for cell in cells(read(path), "code"))
    imported = re.findall(r"\w+", " ".join(re.findall(r"from kernellab\.lab import ([\w, ]+)", code)))
    assert {*re.findall(r"(?<![\w.])lab\.(\w+)", code), *imported} == set(lab.__all__)
    exercises = {exercise.name for lesson in by_lesson().values() for exercise in lesson}
    for call in ("exercise", "check"):
        assert set(re.findall(rf'lab\.{call}\("([^"]+)"', code)) == exercises
    assert set(re.findall(r'lab\.(?:measure|explore)\("([^"]+)"', code)) == set(SWEEPS)


@each_notebook
def test_runs_with_its_answers(path, tmp_path):
    notebook = execute(with_answers(read(path)), tmp_path)
    assert_clean(notebook)
    wrong = re.findall(r"(\w+)(?:: wrong|: failed)", "".join(map(text_of, outputs(notebook))))
    assert set(wrong) <= {"forgetful", "mine"}


@each_notebook
def test_runs_without_triton(path, tmp_path):
    notebook = with_answers(read(path))
    guarded = sum("lab.has_triton()" in cell.source for cell in cells(notebook, "code"))
    notebook.cells.insert(0, nbformat.v4.new_code_cell(HIDE_TRITON))
    assert_clean(execute(notebook, tmp_path))
    skipped = [text for text in map(text_of, outputs(notebook)) if text.startswith("Skipped")]
    assert [text.count("\n") for text in skipped] == [1] * guarded


def test_the_command_saves_outputs_without_widgets(tmp_path):
    sources = ["import ipywidgets; ipywidgets.IntSlider()", "6 * 7"]
    path = tmp_path / "small.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources))), path)
    main([str(path)])
    assert list(map(text_of, outputs(read(path)))) == ["42"]
