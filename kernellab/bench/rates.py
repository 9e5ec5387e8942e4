"""The suite's dense attention in TFLOP/s, and its bars."""

import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernellab.bench.contenders import DECODE, DENSE, way_name
from kernellab.bench.figures import NOTHING
from kernellab.bench.rows import Row


class Bar(NamedTuple):
    """The least speed-up over torch's default that we aim for on an H100: in the mean, and on every row."""

    title: str
    group: str
    backward: bool
    mean: float
    worst: float | None


BARS = (
    Bar("dense, forward", DENSE, False, 1.0, 0.85),
    Bar("dense, both passes", DENSE, True, 0.9, None),
    Bar("decode", DECODE, False, 1.0, None),
)


def rate_cells(rows: Sequence[Row]) -> dict[str, list[str]]:
    """A column for each contender. Torch's ways are left out, as `torch` is the fastest of them."""
    columns = {"Workload": [row.workload.name for row in rows]}
    for name in dict.fromkeys(name for row in rows for name in row.contenders):
        if not name.startswith(way_name("")):
            columns[name] = [_rate(row, name) for row in rows]
    columns["Speed-up"] = [f"{ratio:.2f}×" if (ratio := row.speedup()) else NOTHING for row in rows]
    return columns


def _rate(row: Row, contender: str) -> str:
    if rate := row.tflops(contender):
        return f"{rate:,.0f}"
    found = row.contenders.get(contender)
    return found.status if found and found.status in ("wrong", "failed") else NOTHING


def bar_cells(rows: Sequence[Row]) -> dict[str, list[str]]:
    lines = list(_bar_lines(rows))
    headings = (
        "Calls",
        "Rows right",
        "Mean speed-up",
        "Bar for the mean",
        "Worst",
        "Bar for each",
        "Worst row",
    )
    return dict(zip(headings, map(list, zip(*lines, strict=True)), strict=True)) if lines else {}


def _bar_lines(rows: Sequence[Row]) -> Iterator[tuple[str, ...]]:
    for bar in BARS:
        own = [
            row for row in rows if (row.workload.group, row.workload.backward) == (bar.group, bar.backward)
        ]
        ratios = [(ratio, row.workload.name) for row in own if row.flops and (ratio := row.speedup())]
        if ratios:
            mean, (worst, name) = statistics.geometric_mean(ratio for ratio, _ in ratios), min(ratios)
            counted, is_whole = f"{len(ratios)} of {len(own)}", len(ratios) == len(own)
            verdicts = *_against(mean, bar.mean, is_whole), *_against(worst, bar.worst, is_whole)
            yield bar.title, counted, *verdicts, name


def _against(ratio: float, bar: float | None, is_whole: bool) -> tuple[str, str]:
    """A row that was wrong or did not run misses every bar."""
    verdict = NOTHING if bar is None else f"{bar:.2f}× ({'met' if is_whole and ratio >= bar else 'missed'})"
    return f"{ratio:.2f}×", verdict
