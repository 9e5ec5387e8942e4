import shutil
import subprocess
from types import SimpleNamespace

import pytest

from kernellab.resources import NOTEBOOKS

nbformat = pytest.importorskip("nbformat")
colab = pytest.importorskip("kernellab.maintenance.colab")


def setup_code(address=None):
    return colab.add_setup(nbformat.v4.new_notebook(), address).source


@pytest.fixture
def pip(monkeypatch):
    """Notes what it is asked to install."""
    pip = SimpleNamespace(asked=[], returncode=0, stderr="no such file")
    monkeypatch.setattr(subprocess, "run", lambda words, **_: pip.asked.append([*map(str, words[1:])]) or pip)
    return pip


def test_the_first_cell_does_nothing_where_kernellab_is_installed(pip, capsys):
    exec(setup_code("https://example.org/course"), {})
    assert not pip.asked and not capsys.readouterr().out


@pytest.mark.parametrize("found", [None, SimpleNamespace(origin=None)], ids=["absent", "a clone's folder"])
def test_the_first_cell_installs_from_an_address_or_a_path_and_never_by_name(
    pip, monkeypatch, tmp_path, found
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: found)
    exec(setup_code("https://example.org/course"), {})
    exec(setup_code(), {"input": lambda question: " kernellab "})
    places = ["git+https://example.org/course", str(tmp_path / "kernellab")]
    assert pip.asked == [["-m", "pip", "install", place] for place in places]
    pip.returncode = 1
    with pytest.raises(RuntimeError, match="no such file"):
        exec(setup_code("course.zip"), {})


def test_a_fork_gets_its_address_and_badges_and_keeps_them(tmp_path, monkeypatch, capsys):
    path = tmp_path / "00-start.ipynb"
    shutil.copy(NOTEBOOKS / path.name, path)
    monkeypatch.setattr(colab, "NOTEBOOKS", tmp_path)
    colab.main(["OWNER/OLD"])
    colab.main(["OWNER/NAME", "--branch", "autumn"])
    assert "/github/OWNER/NAME/blob/autumn/notebooks/00-start.ipynb)" in capsys.readouterr().out
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert 'COURSE = "https://github.com/OWNER/NAME@autumn"' in colab.add_setup(notebook).source
    assert sum("COURSE =" in cell.source for cell in notebook.cells) == 1


@pytest.mark.parametrize("arguments", [["NAME"], ['a/b"; 1 / 0; "'], ["a/b", "--branch", 'x"']])
def test_only_a_repository_s_name_reaches_the_cell(arguments, tmp_path, monkeypatch):
    monkeypatch.setattr(colab, "NOTEBOOKS", tmp_path)
    with pytest.raises(SystemExit):
        colab.main(arguments)
