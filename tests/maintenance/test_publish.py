from dataclasses import replace

import pytest

from kernellab.bench import Measurement
from kernellab.resources import DATA
from tests.bench.results import results, row, timed

pytest.importorskip("matplotlib")

from kernellab.maintenance import publish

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
    scans(row("won", 12.5), lost, failed, row("d", timed(1, status="wrong")), device="cuda").save(
        tmp_path / "scan-h100.json"
    )
    scans(row("won", 25)).save(tmp_path / "scan-cpu.json")
    page, chart = tmp_path / "page.md", tmp_path / "chart.png"
    page.write_text(PAGE)
    texts = []
    for _ in range(2):
        assert publish.main([str(page), "--results", str(tmp_path), "--chart", str(chart)]) == 0
        texts.append(page.read_text(encoding="utf-8"))
    lines = texts[0].splitlines()
    assert texts[0] == texts[1] and (lines[0], lines[-1]) == ("Before", "After") and "old" not in lines
    assert "| the five scans | 2.00× | 0.25× (torch: 2.00×) | 4.00× |" in lines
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
        publish.with_tables(page, {"scan-h100": scans(row("a", 1))})


@pytest.mark.parametrize("name", ["README.md", "docs/performance.md"])
def test_the_docs_show_the_recorded_results(name):
    page = (DATA.parent / name).read_text(encoding="utf-8")
    fresh = publish.with_tables(page, publish.load_runs(DATA / "results"))
    assert fresh == page, "run `python -m kernellab.maintenance.publish`"
