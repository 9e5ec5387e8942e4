from dataclasses import replace

import pytest

from kernellab.bench import Measurement
from kernellab.bench.figures import Column, Figures
from kernellab.maintenance.tables import Stored
from kernellab.resources import DATA
from tests.bench.results import MACHINE, results, row, timed

pytest.importorskip("matplotlib")

from kernellab.maintenance import publish

PAGES = [DATA.parent / "README.md", *sorted(DATA.parent.glob("docs/*.md"))]
PAGE = """Before
<!-- table: summary -->
old
<!-- /table -->
<!-- table: scan-h100 -->
<!-- /table -->
After
"""


def scans(*rows, **machine):
    return results(*(replace(one, workload=replace(one.workload, group="scan")) for one in rows), **machine)


def test_tables_are_rewritten_between_their_markers_and_lost_rows_stay(tmp_path):
    lost, failed = row("a|b", 200, floor_us=1), row("c", Measurement("failed", "no"))
    scans(
        row("won", 12.5), row("far", 1), lost, failed, row("d", timed(1, status="wrong")), device="cuda"
    ).save(tmp_path / "scan-h100.json")
    scans(row("won", 25)).save(tmp_path / "scan-cpu.json")
    page, chart = tmp_path / "page.md", tmp_path / "chart.png"
    page.write_text(PAGE)
    texts = []
    for _ in range(2):
        assert publish.main([str(page), "--results", str(tmp_path), "--chart", str(chart)]) == 0
        texts.append(page.read_text(encoding="utf-8"))
    lines = texts[0].splitlines()
    assert texts[0] == texts[1] and (lines[0], lines[-1]) == ("Before", "After") and "old" not in lines
    assert "| the five scans | 7.37× | 8.00× | 0.07× (torch: 2.00×) | 4.00× | 4.00× |" in lines
    assert r"| a\|b | 1.0 | 200 | 100 | 0.50× | runs |" in lines
    assert "| c | 50.0 | failed | 100 | – | runs |" in lines
    assert "| d | 50.0 | 1.0 (wrong) | 100 | – | runs |" in lines
    assert chart.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("page", "words"),
    [
        (PAGE.replace("h100", "t4"), "no table 'scan-t4'"),
        (PAGE.replace("<!-- /table -->", "", 1), "lacks its"),
    ],
)
def test_a_wrong_marker_is_refused(page, words):
    with pytest.raises(ValueError, match=words):
        publish.with_tables(page, Stored({"scan-h100": scans(row("a", 1))}, {}))


def test_a_name_without_a_machine_gives_the_rows_of_all(tmp_path):
    columns = Column("Call"), Column("Growth", 1, "×")
    for machine, cells in {"cpu": ["`a`|b", 1234.56], "h100": ["c", None]}.items():
        Figures(MACHINE, "2026-01-01", columns, [cells]).save(tmp_path / f"growth-{machine}.json")
    assert Stored.load(tmp_path / "none", tmp_path).tables()["growth"]().splitlines() == [
        "| | Call | Growth |",
        "|---|---|--:|",
        "| H100 | c | – |",
        r"| CPU | `a`\|b | 1,234.6× |",
    ]
    with pytest.raises(ValueError, match="row 1: expected 2 cells, got 1"):
        Figures(MACHINE, "2026-01-01", columns, [["a"]])


def test_rows_off_the_suite_have_tables_of_their_own():
    def fresh(name, ours):
        one = row(name, Measurement(timing=replace(timed(ours).timing, repeated_us=5)), 10)
        return replace(one, workload=replace(one.workload, new_shapes=True, group="new-shapes"))

    runs = {
        "new-shapes-cpu": results(fresh("met", 30), fresh("over", 31)),
        "random-cpu": scans(row("a", 50), row("b", 125), row("c", timed(1, status="wrong"), floor_us=1)),
        "random-h100": scans(replace(row("stepped", 200), sector_floor_us=150)),
        "hard-cpu": results(row("odd", 200, why="sectors")),
    }
    tables = {name: make() for name, make in Stored(runs, {}).tables().items()}
    assert "| CPU | met | 30.0 | 10.0 | 30.0 | 5.0 | – |" in tables["new-shapes"]
    assert "| over | 31.0 | 10.0 | 30.0 (missed) | 5.0 | – |" in tables["new-shapes-cpu"]
    assert (
        "| scan | 2 of 3 | 1.26× | 1.40× | 2 | 1.58× | 1 (50%) | – | 1 (at most 1.25×) |" in tables["random"]
    )
    assert "| 1 | 4.00× | 0 (0%) | 1 (100%) |" in tables["random-h100"]
    assert "| odd | 200 | 100 | 0.50× | 4.00× | – | sectors |" in tables["hard"]
    assert tables["summary"].splitlines()[2:] == ["| small calls, no shape twice | 0.33× | 0.33× |"]
    assert "Abacus, 2 threads, copying at 10 GB/s | torch 2.11 |" in tables["machines"]


@pytest.fixture(scope="module")
def stored():
    return Stored.load(DATA / "results", DATA / "figures")


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_docs_show_the_recorded_results(path, stored):
    page = path.read_text(encoding="utf-8")
    assert publish.with_tables(page, stored) == page, "run `python -m kernellab.maintenance.publish`"
