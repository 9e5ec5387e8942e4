from dataclasses import replace
from time import sleep

import pytest
import torch

from kernellab.bench import Results
from kernellab.cli import main
from kernellab.workloads import save
from tests.bench.operations import (
    JOIN,
    THREE_ROWS,
    install,
    interrupted_on_the_second_row,
    off_by_one,
    raising,
)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kernellab.bench.runner.copy_bandwidth", lambda device: 10.0)
    install(monkeypatch)
    save([JOIN], "w.json")
    usual = ["--device", "cpu", "--workloads", "w.json", "--seconds", "0.01", "--out", "r.json"]
    return lambda *words: main(["bench", *usual, *words])


def test_it_prints_the_table_and_saves_the_results(command, capsys):
    assert command("--group", "joins", "--no-progress") == 0
    assert capsys.readouterr() == (f"{Results.load('r.json')}\n", "")


def test_a_wrong_result_exits_with_1(command, monkeypatch, capsys):
    install(monkeypatch, function=off_by_one)
    assert command() == 1
    assert "kernellab WRONG" in capsys.readouterr().out
    assert Results.load("r.json").rows[0].contenders["kernellab"].status == "wrong"


def test_ctrl_c_prints_and_saves_what_was_measured(command, monkeypatch, capsys):
    install(monkeypatch, function=interrupted_on_the_second_row)
    save(THREE_ROWS, "w.json")
    assert command() == 130
    assert "small" in capsys.readouterr().out
    assert len(Results.load("r.json").rows) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--out", "missing/r.json"], "its folder does not exist"),
        (["--out", "."], "not a plain file"),
        (["--out", "w.json"], "would overwrite the workload file"),
        (["--out", "r.xlsx"], "for a spreadsheet as .csv"),
        (["--workloads", "missing.json"], "missing.json"),
        (["--group", "nope"], "there is no group 'nope'"),
        (["--match", "nope"], "none of the chosen workloads"),
        (["--device", "tpu"], "device: expected"),
        (["--seed", "1"], "--seed goes with --random"),
        (["--seconds", "nan"], "seconds: expected"),
    ],
)
def test_bad_input_is_reported_before_anything_is_measured(
    command, monkeypatch, capsys, tmp_path, words, message
):
    monkeypatch.setattr("kernellab.bench.runner.copy_bandwidth", raising(AssertionError("measured")))
    assert command(*words) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["w.json"]


def test_a_sheet_with_calls_is_ranked_and_exported(command, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("kernellab.bench.measuring.gc.collect", lambda: 0)
    (tmp_path / "w.csv").write_text("op;shape;calls;Batch\ntriu;8x8;300;16\ntril;1000000x1000000;1\n")
    assert command("--workloads", "w.csv", "--out", "r.json", "--out", "r.csv") == 0
    printed, notice = capsys.readouterr()
    assert "only notes, and change no call: 'batch'\n" in notice
    assert "verdict" in printed and "300" in printed and "too large for the device" in printed
    assert len(Results.load("r.json").rows) == 2 and (tmp_path / "r.csv").read_text().count("\n") == 4


def test_random_rows_end_with_the_cliffs(monkeypatch, capsys):
    far = replace(JOIN, name="far")
    monkeypatch.setattr("kernellab.bench.runner.copy_bandwidth", lambda device: 0.01)
    monkeypatch.setattr(
        "kernellab.workloads.random_calls.random_workloads", lambda *given: [far] * (given == (3, 5, "cpu"))
    )
    install(monkeypatch, function=lambda *args, **kwargs: sleep(0.002) or torch.cat(*args, **kwargs))
    assert main(["bench", "--device", "cpu", "--random", "3", "--seed", "5", "--seconds", "0.02"]) == 0
    summary, floor, behind = capsys.readouterr().out.splitlines()[-3:]
    assert summary.startswith("joins: 1 large row, 1 over 1.5 times the floor")
    assert "x floor  far" in floor and "x torch  far" in behind
