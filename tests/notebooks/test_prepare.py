from dataclasses import replace

import nbformat

from kernellab.cli import main, prepare
from kernellab.lab.sweeps import catalogue


def test_it_runs_each_notebook_and_setting_and_goes_on_after_a_failure(tmp_path, monkeypatch, capsys):
    mark, sweep, dtypes = tmp_path / "ran", catalogue.SWEEPS["pr17032-grid"], []
    for name, code in {"1.ipynb": "1 / 0", "2.ipynb": f"open({str(mark)!r}, 'w').close()"}.items():
        nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]), tmp_path / name)
    before = (tmp_path / "2.ipynb").read_bytes()

    def study(tensors, dim):
        dtypes.append(tensors[0].dtype)

    grid = replace(sweep.rows, choices={**sweep.rows.choices, "dim": [0], "layout": ["contiguous"]})
    monkeypatch.setattr(catalogue, "SWEEPS", {"": replace(sweep, rows=grid, studies=lambda: {"mine": study})})
    monkeypatch.setattr(prepare, "NOTEBOOKS", tmp_path)

    assert main(["prepare"]) == 1
    assert "1.ipynb: FAILED" in capsys.readouterr().out
    assert mark.exists() and (tmp_path / "2.ipynb").read_bytes() == before
    assert len(set(dtypes)) == len(grid.choices["dtype"])


def test_the_course_can_be_copied_without_starting_jupyter(tmp_path):
    assert main(["lab", "--copy-only", str(tmp_path)]) == 0
    assert (tmp_path / "00-start.ipynb").is_file()
