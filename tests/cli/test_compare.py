from pathlib import Path

import pytest

from kernellab.cli import main
from tests.bench.results import results, row

NAME = r"$\frac{$ <script>"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results(row(NAME, 100), row("b", 100)).save("a.json")
    results(row(NAME, 150), row("b", 106), name="Loom").save("b.json")
    text = Path("a.json").read_text()
    Path("cut.json").write_text(text[:-40])
    Path("newer.json").write_text(text.replace('"version":1', '"version":99'))


def test_it_prints_draws_and_saves_the_changes(capsys):
    pytest.importorskip("matplotlib")
    assert main(["compare", "a.json", "b.json", "--plot", "p.svg", "--out", "c.csv"]) == 0
    printed = capsys.readouterr().out
    assert "3 same, 1 slower" in printed and "+50%" in printed and "Warning: the hardware differs" in printed
    assert "<svg" in Path("p.svg").read_text() and "<script>" not in Path("p.svg").read_text()
    assert Path("c.csv").read_text().count("\n") == 5


def test_the_threshold_is_in_percent(capsys):
    assert main(["compare", "a.json", "b.json", "--threshold", "4.5"]) == 0
    printed = capsys.readouterr().out
    assert "2 slower" in printed and "by 4.5%" in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["cut.json"], "cut.json: damaged"),
        (["newer.json"], "version 99 is newer"),
        (["missing.json"], "missing.json"),
        (["b.json", "--out", "a.json"], "the ending of --out"),
        (["b.json", "--plot", "nowhere/p.png"], "folder does not exist"),
        (["b.json", "--threshold", "-1"], "--threshold: expected"),
    ],
)
def test_bad_input_gets_a_clear_error(capsys, words, message):
    assert main(["compare", "a.json", *words]) == 2
    out, err = capsys.readouterr()
    assert message in err and not out
