import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from kernellab import bench
from kernellab.lab.sweeps.catalogue import RECORDINGS, SWEEPS
from kernellab.maintenance import record


def test_records_one_row_of_each_layout_when_quick(tmp_path):
    results = record.record([SWEEPS["pr17032-grid"]], tmp_path / "r.json", 10.0, quick=True)
    assert bench.Results.load(tmp_path / "r.json") == results
    assert not results.interrupted and not record.faults(results)
    assert len({row.workload.labels["layout"] for row in results.rows}) == len(results.rows) == 3
    assert set(results.rows[0].contenders) == {"before", "after", "kernellab", "torch"}


def test_keeps_what_it_has_when_interrupted(tmp_path):
    def interrupt(*arguments, **keywords):
        raise KeyboardInterrupt

    good = SWEEPS["pr17032-published"]
    bad = replace(good, studies=lambda: {"after": interrupt})
    with pytest.raises(KeyboardInterrupt):
        record.record([good, bad], tmp_path / "r.json", 10.0, quick=True)
    saved = bench.Results.load(tmp_path / "r.json")
    assert saved.interrupted and len(saved.rows) == 1
    with pytest.raises(KeyboardInterrupt):
        record.record([bad], tmp_path / "r.json", 10.0, quick=True)
    assert bench.Results.load(tmp_path / "r.json") == saved


def test_names_a_wrong_contender(tmp_path):
    wrong = {"after": lambda tensors, dim: -torch.cat(tensors, dim)}
    sweep = replace(SWEEPS["pr17032-published"], studies=lambda: wrong)
    (fault,) = record.faults(record.record([sweep], tmp_path / "r.json", 10.0, quick=True))
    assert "after wrong" in fault


def test_needs_a_gpu_and_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit):
        record.main(["--out", str(tmp_path)])
    assert "needs a CUDA device" in capsys.readouterr().err


def test_loads_nothing_of_jupyter():
    code = "import sys, kernellab.maintenance.record\n"
    code += "print({'ipywidgets', 'IPython', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.gpu
def test_quick_recording_on_a_gpu(tmp_path):
    assert record.main(["--out", str(tmp_path), "--quick"]) == 0
    assert {path.stem for path in tmp_path.iterdir()} == set(RECORDINGS)
