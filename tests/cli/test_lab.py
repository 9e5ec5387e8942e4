import pytest

from kernellab.cli import lab, main
from kernellab.resources import NOTEBOOKS

NAMES = sorted(path.name for path in NOTEBOOKS.glob("*.ipynb"))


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
    assert (folder / NAMES[1]).read_bytes() == (NOTEBOOKS / NAMES[1]).read_bytes()
    assert f"Kept your own {NAMES[0]}." in capsys.readouterr().out


def test_a_folder_that_cannot_be_made(served, tmp_path, capsys):
    (tmp_path / "file").write_text("kept")
    assert main(["lab", "file"]) == 2
    assert "cannot put the course in" in capsys.readouterr().err
    assert (served, (tmp_path / "file").read_text()) == ([], "kept")
