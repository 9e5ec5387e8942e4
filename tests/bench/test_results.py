import csv
import re
from dataclasses import replace
from pathlib import Path

import pytest

from kernellab.bench import Results
from tests.bench.operations import JOIN, install, off_by_one, quick_run
from tests.bench.results import results, row

# Frozen: every later release must read this file. Its figures are invented, to make the arithmetic plain.
VERSION_1 = Path(__file__).with_name("version1.json")


def table_lines(results):
    return [" ".join(line.split()) for line in str(results).splitlines()]


def test_the_table():
    lines = table_lines(Results.load(VERSION_1))
    assert "large 100 125 ±4% [121] 1,000 ±? WRONG 50.0 ±0% - 8.00x 80% runs" in lines
    assert "small 0.0 5.0 ±0% 10.0 ±0% failed skipped 2.00x 0% runs" in lines
    assert "example kernellab 2 of 2 4.00x 1 1.25x" in lines
    assert "example before 0 of 2 - 0 -" in lines
    assert "huge: skipped: too large for the device" in lines
    assert lines[-1].startswith("Interrupted")


def test_the_frame():
    frame = Results.load(VERSION_1).to_frame().set_index(["name", "contender"])
    ours, wrong = frame.loc["large", "kernellab"], frame.loc["large", "before"]
    assert ours[["us", "device_us", "speedup", "floor_share", "layout"]].tolist() == [
        125,
        121,
        8,
        0.8,
        "dense",
    ]
    assert wrong["status"] == "wrong"
    assert wrong[["speedup", "floor_share"]].isna().all()
    assert frame.loc["huge", ""]["status"] == "skipped"


def test_a_label_that_is_named_like_a_column_of_ours_is_kept(tmp_path):
    labels = {"status": "todo", "us": 3, "path": "a/b", "label_path": "c", "hash": 10**400}
    results(row("one", 10, **labels), row("two", 10)).save(tmp_path / "r.csv")
    with (tmp_path / "r.csv").open(encoding="utf-8-sig") as file:
        line = next(csv.DictReader(file))
    assert [line[column] for column in ("status", "us", "path")] == ["ok", "10.0", "runs"]
    columns = ("label_status", "label_us", "label_label_path", "label_path", "hash")
    assert [line[column] for column in columns] == ["todo", "3.0", "a/b", "c", str(10**400)]


def test_a_run_without_rows_still_shows():
    results = replace(Results.load(VERSION_1), rows=())
    assert "Example GPU" in str(results)
    assert results.to_frame()["speedup"].empty


def test_ours_gets_no_credit_when_wrong(monkeypatch):
    install(monkeypatch, function=off_by_one)
    results = quick_run()
    assert results.rows[0].speedup() is None
    assert "joins kernellab 0 of 1 - 0 -" in table_lines(results)


def test_saving_and_loading_keeps_everything(tmp_path):
    for run in (Results.load(VERSION_1), quick_run(extra={"wrong": off_by_one})):
        run.save(tmp_path / "r.json")
        assert Results.load(tmp_path / "r.json") == run
        assert len((tmp_path / "r.json").read_text().splitlines()) == len(run.rows) + 2


def test_names_stay_text(capsys):
    results = quick_run(replace(JOIN, name="\x1b[2Ja\nb", group="\x07"), progress=True)
    assert "\\x1b[2Ja\\nb" in str(results)
    assert not re.search("\x1b\\[2J|\x07", str(results) + capsys.readouterr().err)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":2', "version 2 is newer"),
        ("\n]}", "", "damaged"),
        ('"threads":4,', "", "machine: the field 'threads' is missing"),
        ('"us":5.0', '"us":"5"', "row 2: contenders['kernellab']: timing: us: expected a time above 0"),
        ('"us":5.0', '"us":0', "row 2: contenders['kernellab']: timing: us: expected a time above 0"),
        ('"status":"failed",', "", "row 2: contenders['before']: timing: a contender has one exactly"),
        ('"floor_us":100.0', '"floor_us":NaN', "row 1: floor_us: expected a finite number"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, old, new, message):
    (tmp_path / "r.json").write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(ValueError, match=re.escape(f"r.json: {message}")):
        Results.load(tmp_path / "r.json")
