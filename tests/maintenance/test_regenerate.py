import pickle
from dataclasses import replace

import pytest
import torch

from kernellab.bench import Results
from kernellab.lab.lessons.attention import call_profile
from kernellab.lab.lessons.scan.errors import ERRORS
from kernellab.lab.lessons.scan.experiments import FOLDER, Experiment
from kernellab.lab.lessons.scan.timelines import TIMELINES
from kernellab.maintenance import regenerate
from kernellab.maintenance.recipes import Race, recipes
from kernellab.maintenance.rehearsal import compiled_ahead
from kernellab.resources import DATA
from kernellab.workloads import TensorSpec, Workload
from tests.bench.results import results, row, timed

EXPERIMENTS = ["--device", "cuda", "--only", "timelines", "errors", "profile"]
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _known_bandwidth(monkeypatch):
    monkeypatch.setattr("kernellab.bench.copy_bandwidth", lambda device: 10.0)


@pytest.fixture
def pretended_h100(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "NVIDIA H100 80GB HBM3")
    monkeypatch.setattr(regenerate, "resolve_device", torch.device)


def test_an_interrupted_run_resumes_and_replaces_only_whole_files(tmp_path, monkeypatch):
    measured, old = [], results(row("old", 1))

    def run(rows, device, **options):
        measured.append(rows[0].workload.name)
        return replace(results(*rows), interrupted=measured == ["a", "other", "b", "c"])

    def race(name, ours=10):
        return Race(lambda: [row(name, ours)], 0.01)

    def other(path):
        measured.append("other")
        path.write_text("{}")

    monkeypatch.setattr("kernellab.bench.run", run)
    files = {
        "results/one": {"a": race("a")},
        "figures/other": other,
        "results/two": {"b": race("b"), "c": race("c", timed(1, status="wrong"))},
    }
    (tmp_path / "results").mkdir()
    old.save(tmp_path / "results/two.json")
    with pytest.raises(KeyboardInterrupt):
        regenerate.regenerate(files, tmp_path, CPU)
    assert Results.load(tmp_path / "results/two.json") == old
    (fault,) = regenerate.regenerate(files, tmp_path, CPU)
    assert measured == ["a", "other", "b", "c", "c"] and "kernellab wrong" in fault
    assert [one.workload.name for one in Results.load(tmp_path / "results/two.json").rows] == ["b", "c"]
    assert {path.name for path in tmp_path.iterdir()} == {"results", "figures"}


def test_a_file_that_cannot_be_made_stays_as_it_was_and_costs_no_other(tmp_path):
    (tmp_path / "skipped.json").write_text("good")
    files = {
        "skipped": {"a": Race(lambda: [Workload.of("unknown")], 0.01)},
        "broken": lambda path: 1 / 0,
        "fine": lambda path: path.write_text("new"),
    }
    skipped, broken = regenerate.regenerate(files, tmp_path, CPU)
    assert "no operation 'unknown'" in skipped and "ZeroDivisionError" in broken
    assert {path.stem: path.read_text() for path in tmp_path.glob("*.json")} == {
        "skipped": "good",
        "fine": "new",
    }


def test_every_race_can_be_sent_to_a_worker(pretended_h100):
    for recipe in recipes(torch.device("cuda"), 1).values():
        for race in recipe.values() if isinstance(recipe, dict) else ():
            assert pickle.loads(pickle.dumps(race._replace(rows=list))).contenders == race.contenders


@pytest.mark.slow
def test_workers_compile_ahead(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    with compiled_ahead([Race(lambda: [Workload.of("triu", TensorSpec((4, 4)))], 1)], CPU, jobs=1):
        assert any(tmp_path.rglob("*.nbc")) and "1 of 1 rows" in capsys.readouterr().out


def test_every_timing_in_data_has_its_recipe(pretended_h100, capsys):
    for kind in ("cpu", "cuda"):
        assert regenerate.main(["--out", "data", "--device", kind, "--list"]) == 0
    listed = {line.partition(":")[0] for line in capsys.readouterr().out.splitlines()}
    assert {path.relative_to(DATA).as_posix() for path in DATA.glob("*/**/*.json")} <= listed


def test_the_experiments_are_written_where_the_lessons_read_them(pretended_h100, tmp_path, monkeypatch):
    profile = call_profile.Profile.load(call_profile.RECORDING)
    monkeypatch.setattr(Experiment, "measure", lambda self: self.load(FOLDER))
    monkeypatch.setattr(call_profile, "measure_profile", lambda device: profile)
    assert regenerate.main(["--out", str(tmp_path), *EXPERIMENTS]) == 0
    assert call_profile.Profile.load(tmp_path / "recorded/attention/jagged-profile.json") == profile
    for experiment in (TIMELINES, ERRORS):
        assert experiment.load(tmp_path / "recorded/scan") == experiment.load(FOLDER)


@pytest.mark.gpu
def test_the_experiments_run_on_a_gpu(tmp_path):
    assert regenerate.main(["--out", str(tmp_path), *EXPERIMENTS]) == 0
    for experiment in (TIMELINES, ERRORS):
        assert len(experiment.load(tmp_path / "recorded/scan").rows) == len(experiment.load(FOLDER).rows)
    profile = call_profile.Profile.load(tmp_path / "recorded/attention/jagged-profile.json")
    assert call_profile.KERNEL in [step.name for step in profile.steps]


def test_the_command_measures_the_chosen_files(tmp_path, monkeypatch):
    suite = [Workload.of("triu", TensorSpec((4, 4)), group="triangular")]
    monkeypatch.setattr("kernellab.lab.sweeps.settings.load", lambda: suite)
    words = ["--out", str(tmp_path), "--device", "cpu", "--seconds", "0.01", "--only"]
    assert regenerate.main([*words, "triangular"]) == 0
    (path,) = tmp_path.rglob("*.json")
    assert path.name == "triangular-cpu.json" and Results.load(path).rows[0].speedup()
    with pytest.raises(SystemExit):
        regenerate.main([*words, "nothing"])
