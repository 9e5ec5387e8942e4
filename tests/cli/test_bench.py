import os
import signal
from dataclasses import replace
from pathlib import Path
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


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_prints_and_saves_what_was_measured(command, monkeypatch, capsys, name, status):
    number = getattr(signal, name)
    handler, fsync = signal.getsignal(number), os.fsync

    def signalled_on_the_second_row(tensors, dim):
        if len(tensors) == 1:
            signal.raise_signal(number)
        return torch.cat(tensors, dim)

    install(monkeypatch, function=signalled_on_the_second_row)
    save(THREE_ROWS, "w.json")
    monkeypatch.setattr(os, "fsync", lambda file: (signal.raise_signal(number), fsync(file)))
    assert command() == status
    assert "small" in capsys.readouterr().out
    assert len(Results.load("r.json").rows) == 1 and signal.getsignal(number) is handler


@pytest.mark.parametrize(
    ("workload", "status"),
    [(replace(JOIN, op="sort"), 2), (replace(JOIN, kwargs={"dim": 7}), 1), (THREE_ROWS[1], 130)],
    ids=["skipped", "invalid", "interrupted"],
)
def test_a_run_that_measured_nothing_leaves_the_good_files(command, monkeypatch, capsys, workload, status):
    install(monkeypatch, function=interrupted_on_the_second_row)
    save([workload], "w.json")
    files = Path("r.json"), Path("r.csv")
    for file in files:
        file.write_text("good")
    assert command("--out", "r.csv") == status
    assert [file.read_text() for file in files] == ["good", "good"]
    assert "r.json is left as it was" in capsys.readouterr().err


def test_one_file_that_cannot_be_written_costs_neither_the_others_nor_the_table(command, monkeypatch, capsys):
    monkeypatch.setattr("kernellab.bench.results.write_csv", raising(OSError("No space left on device")))
    assert command("--out", "r.csv", "again.json") == 2
    printed, complaint = capsys.readouterr()
    assert printed == f"{Results.load('again.json')}\n" and "r.csv was not saved: No space" in complaint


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
