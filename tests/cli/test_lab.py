import json
import shutil

import pytest

from kernellab.cli import lab, main
from kernellab.resources import NOTEBOOKS

NAMES = sorted(path.name for path in NOTEBOOKS.glob("*.ipynb"))


def cells(path):
    return json.loads(path.read_bytes())["cells"]


def sources(path):
    return [cell["source"] for cell in cells(path)]


@pytest.fixture
def served(monkeypatch, tmp_path):
    """The arguments that JupyterLab is started with. The browser test starts the real one."""
    calls = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jupyterlab.labapp.LabApp.launch_instance", lambda argv: calls.append(argv))
    return calls


def test_copies_the_course_and_adds_nothing_to_jupyters_defaults_but_the_first_page(served, tmp_path):
    assert main(["lab", "--", "--no-browser", "--port=9"]) == 0
    assert sorted(path.name for path in (tmp_path / "kernellab-course").iterdir()) == NAMES
    assert served == [[f"--LabApp.default_url=/lab/tree/{NAMES[0]}", "--no-browser", "--port=9"]]


def test_edits_are_kept_and_missing_notebooks_come_back(served, tmp_path, capsys):
    folder = tmp_path / "my course"
    lab.copy_course(folder)
    (folder / NAMES[0]).write_text("mine")
    (folder / NAMES[1]).unlink()
    assert main(["lab", str(folder)]) == 0
    assert (folder / NAMES[0]).read_text() == "mine"
    assert sources(folder / NAMES[1]) == sources(NOTEBOOKS / NAMES[1])
    assert f"Kept your own {NAMES[0]}." in capsys.readouterr().out


def test_a_fresh_copy_has_run_nothing_and_running_it_is_no_edit(tmp_path):
    lab.copy_course(tmp_path)
    copied = [cell for name in NAMES for cell in cells(tmp_path / name)]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in copied)
    shutil.copy(NOTEBOOKS / NAMES[0], tmp_path)
    assert lab.copy_course(tmp_path) == ([], [])


def test_a_folder_that_cannot_be_made(served, tmp_path, capsys):
    (tmp_path / "file").write_text("kept")
    assert main(["lab", "file"]) == 2
    assert "cannot put the course in" in capsys.readouterr().err
    assert (served, (tmp_path / "file").read_text()) == ([], "kept")
