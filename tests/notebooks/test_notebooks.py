import re
from pathlib import Path

import nbformat

from kernellab import lab, studies
from kernellab.lab.exercises.catalogue import by_lesson
from kernellab.lab.sweeps.catalogue import SWEEPS
from kernellab.maintenance.execute import main
from tests.notebooks.notebooks import (
    PATHS,
    assert_clean,
    cells,
    each_notebook,
    outputs,
    read,
    skipped,
    text_of,
)


@each_notebook
def test_is_committed_executed_and_clean(path):
    notebook = read(path)
    nbformat.validate(notebook)
    assert path.stat().st_size <= 600_000
    code = cells(notebook, "code")
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert_clean(notebook)
    assert not skipped(notebook)
    for cell in code:
        if re.search(r"^lab\.(explore\w*|draw_accesses)\(", cell.source, re.MULTILINE):
            assert "image/png" in cell.outputs[-1].data


@each_notebook
def test_shows_the_source_as_it_is_today(path):
    package = "".join(file.read_text(encoding="utf-8") for file in Path(studies.__file__).parent.glob("*.py"))
    for cell in cells(read(path), "code"):
        if cell.source.startswith("lab.source"):
            for function in cell.outputs[0].data["text/plain"].split("\n\n\n"):
                assert function in package, "run `python -m kernellab.maintenance.execute`"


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


def test_the_command_saves_outputs_without_widgets(tmp_path):
    sources = ["import ipywidgets; ipywidgets.IntSlider()", "6 * 7"]
    path = tmp_path / "small.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources))), path)
    main([str(path)])
    assert list(map(text_of, outputs(read(path)))) == ["42"]
