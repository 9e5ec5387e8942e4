"""An instructor's own exercise, from its definition through the handout to the grades."""

import json
import zipfile
from multiprocessing import forkserver

import pandas as pd
import pytest
import torch

from kernellab import lab
from kernellab.cli import main
from kernellab.lab.exercises import catalogue

nbformat = pytest.importorskip("nbformat")

DEFINITION = """\
import torch
from kernellab import lab
from kernellab.lab import tl, triton

cases = [torch.randn(count) for count in (1, 5, 40)]
lab.define_exercise("negate", "Write `-x` to `out`.", cases=cases, reference=torch.neg)"""
ANSWER = """\
@triton.jit
def negate_kernel(out, x, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    ### BEGIN SOLUTION
    tl.store(out + index, -tl.load(x + index, index < count), index < count)
    ### END SOLUTION


def negate(out, x):
    negate_kernel[(triton.cdiv(len(x), 16),)](out, x, len(x), 16)


lab.check("negate", negate)"""


def notebook(*sources):
    return nbformat.writes(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources))))


@pytest.fixture(scope="module", autouse=True)
def own_fork_server():
    """A process has only one. The grader's has kernellab loaded, which other tests' children must not."""
    forkserver._forkserver._stop()
    yield
    forkserver._forkserver._stop()


@pytest.fixture
def sheet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(catalogue, "DEFINED", {})
    (tmp_path / "sheet.ipynb").write_text(notebook(DEFINITION, ANSWER))
    return tmp_path / "sheet.ipynb"


def test_an_exercise_in_plain_python(sheet):
    lab.define_exercise("blocks", "Round up.", kind="python", cases=[(9, 4), (8, 4)], reference=[3, 2])
    assert lab.check("blocks", lambda count, block: -(-count // block)).passed
    assert lab.check("blocks", lambda count, block: count // block).kind == "wrong value"
    assert "Solution" not in lab.exercise("blocks")._repr_markdown_()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "cat-rows"}, "choose another name"),
        ({"cases": []}, "no cases"),
        ({"reference": lambda x: None}, "`return` missing"),
        ({"reference": lambda x, out: x}, "fails on case 1"),
    ],
)
def test_a_bad_definition_is_explained(sheet, change, message):
    usual = {"name": "mine", "statement": "", "cases": [torch.ones(2)], "reference": torch.neg}
    with pytest.raises(ValueError, match=message):
        lab.define_exercise(**usual | change)


def test_a_handout_has_no_solution(sheet, capsys):
    assert main(["handout", sheet.name]) == 0
    handed = (sheet.parent / "handout" / sheet.name).read_text()
    assert "tl.store" not in handed and "your code here" in handed and "def negate(out, x)" in handed
    assert "Exercises: negate." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("### END SOLUTION", "", "has no END"),
        ("    ### ", "    # ..", "marker|solved"),
        ("###", "pass # x", "solved"),
    ],
    ids=["unclosed", "misspelt", "unmarked"],
)
def test_a_solution_that_would_slip_through_stops_the_handout(sheet, capsys, old, new, message):
    sheet.write_text(notebook(DEFINITION, ANSWER.replace(old, new)))
    assert main(["handout", sheet.name]) == 2
    error = capsys.readouterr().err
    assert any(words in error for words in message.split("|")) and not (sheet.parent / "handout").exists()


def test_prose_loses_its_solutions_too_or_says_why_not():
    from kernellab.lab.teaching.documents import Cell
    from kernellab.lab.teaching.solutions import notebook_without_solutions

    def handed(text):
        return notebook_without_solutions(
            [Cell("markdown", f"Start solutions with a guess.\n\n{text}")]
        ).decode()

    for text in ("[//]: # (secret)", "=== BEGIN MARK SCHEME ===\nsecret\n=== END MARK SCHEME ==="):
        assert "secret" not in handed(text) and "a guess" in handed(text)
    for marker in ("**{} SOLUTION**", "### {} SOLUTION: prose", "*{} solution*"):
        with pytest.raises(ValueError, match="looks like a marker"):
            handed(f"{marker.format('BEGIN')}\nsecret\n{marker.format('END')}")


def test_each_submission_costs_only_its_own_row(sheet):
    right = notebook(DEFINITION, ANSWER)
    files = {
        "=1+1.ipynb": right.encode("utf-16"),
        "cut short.ipynb": right[:90].encode(),
        "crash.ipynb": notebook("import os; os.abort()").encode(),
        "endless.ipynb": notebook("while True: pass").encode(),
        "greedy.ipynb": notebook("kept = []\nwhile True: kept.append(b'x' * 10**7)").encode(),
        "own cases.ipynb": notebook(
            DEFINITION.replace("torch.neg", "torch.clone"), ANSWER.replace("-tl", "tl")
        ).encode(),
    }
    (sheet.parent / "class").mkdir()
    for name, content in files.items():
        (sheet.parent / "class" / name).write_bytes(content)
    with zipfile.ZipFile(sheet.parent / "class" / "zipped.zip", "w") as archive:
        archive.writestr(
            "homework/sheet.ipynb",
            json.dumps(json.loads(notebook("!pip install x", DEFINITION, "1 / 0", ANSWER))),
        )

    assert main(["grade", "class", "--assignment", sheet.name, "--seconds", "8", "--gigabytes", "1"]) == 0
    grades = pd.read_csv("grades.csv").set_index("submission")
    assert {name: (row.status, row.negate) for name, row in grades.iterrows()} == {
        "'=1+1.ipynb": ("graded", "passed"),
        "crash.ipynb": ("crashed", "missing"),
        "cut short.ipynb": ("unreadable", "missing"),
        "endless.ipynb": ("out of time", "missing"),
        "greedy.ipynb": ("out of memory", "missing"),
        "own cases.ipynb": ("graded", "wrong value"),
        "zipped.zip/homework/sheet.ipynb": ("graded", "passed"),
    }
    assert "ZeroDivisionError" in grades.notes["zipped.zip/homework/sheet.ipynb"]


@pytest.mark.slow
def test_the_course_itself_is_handed_out_without_solutions(sheet):
    assert main(["handout"]) == 0
    handed = (sheet.parent / "handout" / "02-cat-on-the-gpu.ipynb").read_text()
    assert "<summary>Answer" not in handed and "solution=False" in handed
