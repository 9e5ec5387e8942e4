import csv

import pytest

from kernellab.bench import Measurement, Results, Row, compare
from tests.bench.results import results, row, timed


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        (timed(130), "slower"),
        (timed(70), "faster"),
        (timed(105), "same"),
        (timed(130, spread=0.4), "same"),
        (timed(130, spread=0, rounds=1), "unsure"),
        (timed(10, status="wrong"), "ok, now wrong"),
        (Measurement("failed", "no"), "ok, now failed"),
    ],
)
def test_only_what_is_beyond_the_noise_is_a_change(after, verdict):
    changes = compare(results(row("a", 100)), results(row("a", after)))
    assert [(one.contender, one.verdict) for one in changes.rows] == [
        ("kernellab", verdict),
        ("torch", "same"),
    ]
    assert ("  a  " in repr(changes)) == (verdict != "same") and not changes.warnings


def test_rows_are_paired_by_name_order_and_call():
    skipped = Row(row("big", 1).workload, "skipped", "too large")
    before = results(row("twin", 10), row("twin", 50), row("gone", 1), row("grown", 1), row("big", 1))
    after = results(row("grown", 9, size=9), row("twin", 10), row("twin", 100), row("new", 1), skipped)
    changes = compare(before, after)
    assert [one.verdict for one in changes.rows if one.contender != "torch"] == [
        "same",
        "slower",
        "ok, now skipped",
    ]
    assert changes.notes == (
        "Only before: gone.",
        "Only after: new.",
        "Not compared, as the call differs: grown.",
    )
    with pytest.raises(ValueError, match="no measurement in common"):
        compare(results(row("a", 1)), results(row("b", 1)))


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"name": "Loom", "processor": "Loom"}, "the device was Abacus, and is Loom"),
        ({"processor": "Loom"}, "host's CPU was Abacus"),
        ({"threads": 8}, "threads was 2, and is 8"),
        ({"bandwidth_gbs": 30.0}, "a copy ran at 10.0 GB/s"),
    ],
)
def test_other_hardware_is_warned_of(machine, words):
    changes = compare(results(row("a", 1)), results(row("a", 1), **machine))
    assert len(changes.warnings) == 1 and words in changes.warnings[0] and "Warning" in repr(changes)


def test_names_stay_text_in_html_terminals_and_csv(tmp_path):
    names = ["=1+1", " @SUM(A1)", "-2", "<script>\x1b[2J", 'µ;"\n=x']
    before, after = (results(*(row(name, us, **{"+note": "=2"}) for name in names)) for us in (10, 20))
    changes = compare(before, after)
    assert "<script>" not in changes._repr_html_() and "\x1b" not in repr(changes)
    for saved in (changes, after):
        saved.save(tmp_path / "table.csv")
        with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
            lines = list(csv.DictReader(file))
        assert [line["name"] for line in lines[::2]] == [
            "'=1+1",
            "' @SUM(A1)",
            "'-2",
            "<script>\\x1b[2J",
            'µ;"\\n=x',
        ]
    assert (lines[0]["'+note"], float(lines[0]["us"]), float(lines[0]["speedup"])) == ("'=2", 20, 5)
    with pytest.raises(ValueError, match="cannot be read back"):
        Results.load(tmp_path / "table.csv")
