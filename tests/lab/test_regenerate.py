import pytest
import torch

from kernellab.bench import Results
from kernellab.lab import regenerate
from kernellab.resources import DATA
from kernellab.workloads import TensorSpec, Workload
from tests.bench.results import results, row, timed


def test_an_interrupted_run_resumes_and_replaces_only_whole_files(tmp_path):
    measured, old = [], results(row("old", 1))

    def part(name, ours=10):
        def measure(path):
            measured.append(name)
            if measured == ["a", "b", "c"]:
                raise KeyboardInterrupt
            results(row(name, ours)).save(path)

        return measure

    files = {
        "results/one": {"a": part("a")},
        "results/two": {"b": part("b"), "c": part("c", timed(1, status="wrong"))},
    }
    (tmp_path / "results").mkdir()
    old.save(tmp_path / "results/two.json")
    with pytest.raises(KeyboardInterrupt):
        regenerate.regenerate(files, tmp_path)
    assert Results.load(tmp_path / "results/two.json") == old
    (fault,) = regenerate.regenerate(files, tmp_path)
    assert measured == ["a", "b", "c", "c"] and "kernellab wrong" in fault
    assert [one.workload.name for one in Results.load(tmp_path / "results/two.json").rows] == ["b", "c"]
    assert [path.name for path in tmp_path.iterdir()] == ["results"]


def test_every_timing_in_data_has_its_recipe(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "NVIDIA H100 80GB HBM3")
    made = {file for kind in ("cpu", "cuda") for file in regenerate.files_for(torch.device(kind), 1)}
    assert {f"{path.parent.name}/{path.stem}" for path in DATA.glob("*/*.json")} <= made


def test_the_command_measures_the_chosen_files(tmp_path, monkeypatch):
    suite = [Workload.of("triu", TensorSpec((4, 4)), group="triangular")]
    monkeypatch.setattr("kernellab.bench.runner.load", lambda: suite)
    monkeypatch.setattr("kernellab.bench.copy_bandwidth", lambda device: 10.0)
    words = ["--out", str(tmp_path), "--device", "cpu", "--seconds", "0.01", "--only"]
    assert regenerate.main([*words, "triangular"]) == 0
    (path,) = tmp_path.rglob("*.json")
    assert path.name == "triangular-cpu.json" and Results.load(path).rows[0].speedup()
    with pytest.raises(SystemExit):
        regenerate.main([*words, "nothing"])
