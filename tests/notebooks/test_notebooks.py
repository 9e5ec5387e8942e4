import ast
import re
from pathlib import Path

import nbformat

from kernellab import lab, studies
from kernellab.lab.display.stills import NOTE
from kernellab.lab.exercises.catalogue import by_lesson
from kernellab.lab.sweeps.attention_sweeps import LADDER
from kernellab.lab.sweeps.catalogue import SWEEPS
from kernellab.maintenance.execute import main
from kernellab.ops.scan import formulas
from tests.notebooks.edits import EDITS
from tests.notebooks.notebooks import (
    PATHS,
    assert_clean,
    cells,
    each_notebook,
    exercises,
    outputs,
    prose,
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
        if re.search(r"^lab\.(explore\w*|draw_\w+|slide_\w+)\(", cell.source, re.MULTILINE):
            assert "image/png" in cell.outputs[-1].data


@each_notebook
def test_shows_the_source_as_it_is_today(path):
    files = [*Path(studies.__file__).parent.glob("*.py"), Path(formulas.__file__)]
    package = "".join(file.read_text(encoding="utf-8") for file in files)
    for cell in cells(read(path), "code"):
        if cell.source.startswith("lab.source"):
            for function in cell.outputs[0].data["text/plain"].split("\n\n\n"):
                assert function in package, "run `python -m kernellab.maintenance.execute`"


def test_links_lead_to_notebooks_and_the_start_page_has_them_all():
    links = {
        path.name: set(
            re.findall(r"\]\(([^):]+\.\w+)\)", "".join(c.source for c in cells(read(path), "markdown")))
        )
        for path in PATHS
    }
    assert set().union(*links.values()) <= set(links)
    assert links[PATHS[0].name] == {path.name for path in PATHS[1:]}


@each_notebook
def test_every_edit_that_the_prose_suggests_is_made_by_a_test(path):
    text, said = prose(read(path)), [edit.says for edit in EDITS.get(path.stem, [])]
    assert [words for words in said if words not in text] == []
    suggestions = re.findall(
        r"^(?:\*\*Try it\.\*\*(?!.*menu)|\d\. \*\*(?:Set|Plot|With)|Try `).*", text, re.M
    )
    assert [line for line in suggestions if not any(words in line for words in said)] == []


@each_notebook
def test_what_an_exercise_gives_the_learner_fits_its_solution(path):
    def functions(source):
        return {node.name: node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)}

    notebook = read(path)
    for exercise in exercises(notebook):
        (cell,) = (one for one in cells(notebook, "code") if f'lab.check("{exercise.name}"' in one.source)
        assert "Not solved yet" in text_of(cell.outputs[-1]), exercise.name
        solution = functions(exercise.solution_source())
        for name, given in functions(cell.source).items():
            part = given.args if "..." in ast.unparse(given) else given
            assert ast.unparse(part) in ast.unparse(solution[name]), exercise.name


def test_every_exercise_and_sweep_is_used_and_every_promised_name_is_documented():
    code = "\n".join(cell.source for path in PATHS for cell in cells(read(path), "code"))
    docs = "".join(page.read_text(encoding="utf-8") for page in PATHS[0].parents[1].glob("docs/*.md"))
    assert [name for name in lab.__all__ if not re.search(rf"(`|lab\.){name}\b", docs)] == []
    names = {exercise.name for lesson in by_lesson().values() for exercise in lesson}
    for call in ("exercise", "check"):
        assert set(re.findall(rf'lab\.{call}\("([^"]+)"', code)) == names
    assert set(re.findall(r'lab\.(?:measure|explore)\("([^"]+)"', code)) == set(SWEEPS) - {LADDER.name}
    assert "lab.climb()" in code


def test_the_command_saves_outputs_without_widgets(tmp_path):
    bar = "from kernellab.bench.progress import progress_bar\nwith progress_bar(1, True) as bar: bar.update()"
    sources = ["import ipywidgets; ipywidgets.IntSlider()", bar, "6 * 7"]
    sources += ["from kernellab import lab; lab.shuffle_tiles()"]
    path = tmp_path / "small.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources))), path)
    main([str(path)])
    answer, note, still = outputs(read(path))
    assert text_of(answer) == "42" and NOTE in text_of(note)
    assert set(still.data) == {"image/png", "text/plain"}
