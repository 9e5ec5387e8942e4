"""Rewrites the docs' tables and chart from `data/results`."""

import argparse
import re
import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from kernellab.bench import Results, Row
from kernellab.bench.contenders import FLAG_GEMS, OURS, TORCH
from kernellab.bench.table import LARGE_FLOOR_US, microseconds
from kernellab.lab.display.style import MUTED, Picture, drawing, looks
from kernellab.lab.display.text import figure
from kernellab.resources import DATA
from kernellab.runtime.report import printable
from kernellab.workloads.documents import write_atomically

Runs = Mapping[str, Results]
"""By the name of their file, such as `cat-h100`."""

_TABLE = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- /table -->)", re.DOTALL)
_NOTHING = "–"
_TITLES = {
    "cat-pr": "`cat`, the pull requests' own rows",
    "cat": "`cat`, large and strided rows",
    "triangular": "`triu`, `tril`",
    "scan": "the five scans",
    "attention": "attention, against torch's fastest way",
}
# Its time goes into arithmetic, so the memory floor says nothing of it.
_BOUND_BY_ARITHMETIC = "attention"


def load_runs(folder: Path) -> Runs:
    return {path.stem: Results.load(path) for path in sorted(folder.glob("*.json"))}


def with_tables(page: str, runs: Runs) -> str:
    """The page, with what stands between each `<!-- table: NAME -->` and `<!-- /table -->` made afresh."""

    def table(match: re.Match[str]) -> str:
        name = match[2]
        if name not in ("summary", *runs):
            raise ValueError(f"there is no table {name!r}; the tables are summary, {', '.join(runs)}")
        if "<!-- table:" in match[0][len(match[1]) :]:
            raise ValueError(f"the table {name!r} lacks its <!-- /table -->")
        return f"{match[1]}\n{_summary(runs) if name == 'summary' else _rows(runs[name].rows)}\n\n{match[3]}"

    return _TABLE.sub(table, page)


def chart(runs: Runs) -> Picture:
    """Every row's speed-up as a dot, in a panel for each machine."""
    machines = _by_machine(runs)
    groups = _groups(machines)
    ours, theirs = (looks([name])[name].colour for name in (OURS, TORCH))
    with drawing(1.3 + 0.5 * len(groups)) as page:
        (panels,) = page.subplots(1, len(machines), sharex=True, sharey=True, squeeze=False)
        for axes, (machine, rows) in zip(panels, machines.items(), strict=True):
            for place, group in enumerate(groups):
                speedups = [ratio for row in rows.get(group, ()) if (ratio := row.speedup())]
                heights = [place + 0.09 * (at % 5 - 2) for at in range(len(speedups))]
                colours = [ours if ratio >= 1 else theirs for ratio in speedups]
                axes.scatter(speedups, heights, s=16, c=colours, alpha=0.8, linewidths=0)
                if speedups:
                    axes.vlines(statistics.geometric_mean(speedups), place - 0.32, place + 0.32, "k")
            axes.axvline(1, color=MUTED, linewidth=0.8, linestyle="--")
            axes.set(xscale="log", title=printable(machine), xlabel="speed-up over torch")
            axes.xaxis.set_major_locator(LogLocator(numticks=10))
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{figure(value)}×"))
            axes.xaxis.set_minor_formatter(NullFormatter())
            axes.grid(axis="x")
        titles = [
            printable(_TITLES.get(group, group)).replace("`", "").replace(", against", ",\nagainst")
            for group in groups
        ]
        panels[0].set_yticks(range(len(groups)), titles)
        panels[0].set_ylim(len(groups) - 0.5, -0.5)
        keys = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in (ours, theirs)]
        keys.append(Line2D([], [], color="k", marker="|", markersize=11, markeredgewidth=1.5, linestyle=""))
        labels = ["a row that kernellab wins", "a row that torch wins", "geometric mean"]
        page.legend(keys, labels, loc="outside upper right", ncols=3)
        return Picture(page, "Speed-up over torch on every row of the standard suite")


def _by_machine(runs: Runs) -> dict[str, dict[str, list[Row]]]:
    """Rows by machine and group. A file's name ends in its machine's, and GPUs come first."""
    machines: dict[str, dict[str, list[Row]]] = {}
    for name, results in sorted(runs.items(), key=lambda item: item[1].machine.device == "cpu"):
        groups = machines.setdefault(name.rpartition("-")[2].upper(), {})
        for row in results.rows:
            groups.setdefault(row.workload.group, []).append(row)
    return machines


def _groups(machines: Mapping[str, Mapping[str, object]]) -> list[str]:
    found = dict.fromkeys(group for groups in machines.values() for group in groups)
    return [group for group in {**_TITLES, **found} if group in found]


def _summary(runs: Runs) -> str:
    machines = _by_machine(runs)
    groups = _groups(machines)
    columns = {"": [_TITLES.get(group) or _plain(group) for group in groups]}
    for machine, rows in machines.items():
        columns[f"{machine}: speed-up over torch"] = [
            _mean(row.speedup() for row in rows.get(group, ())) for group in groups
        ]
        if machine != "CPU":
            columns[f"{machine}: time over the memory floor, large rows"] = [
                _over_floor(() if group == _BOUND_BY_ARITHMETIC else rows.get(group, ())) for group in groups
            ]
    return _markdown(columns, text_columns=("",))


def _over_floor(rows: Sequence[Row]) -> str:
    large = [row for row in rows if row.floor_us >= LARGE_FLOOR_US]
    ours, theirs = (
        _mean(1 / share for row in large if (share := row.floor_share(name))) for name in (OURS, TORCH)
    )
    return f"{ours} (torch: {theirs})" if large else _NOTHING


def _rows(rows: Sequence[Row]) -> str:
    columns = {
        "Workload": [_plain(row.workload.name) for row in rows],
        "Floor": [microseconds(row.floor_us) if row.status == "ok" else _NOTHING for row in rows],
    }
    for name in dict.fromkeys(name for row in rows for name in row.contenders):
        times = [_time(row, name) for row in rows]
        if set(times) != {_NOTHING}:
            columns["FlagGems" if name == FLAG_GEMS else _plain(name)] = times
    columns["Speed-up"] = [_mean([row.speedup()]) for row in rows]
    columns["Path"] = [_plain(row.path if row.status == "ok" else row.status) for row in rows]
    return _markdown(columns, text_columns=("Workload", "Path"))


def _time(row: Row, contender: str) -> str:
    found = row.contenders.get(contender)
    if found is None or found.timing is None:
        return "failed" if found and found.status == "failed" else _NOTHING
    return microseconds(found.timing.us) + (" (wrong)" if found.status == "wrong" else "")


def _mean(ratios: Iterable[float | None]) -> str:
    known = [ratio for ratio in ratios if ratio]
    return f"{statistics.geometric_mean(known):,.2f}×" if known else _NOTHING


def _plain(text: str) -> str:
    return re.sub(r"[\\|<\[`*$]", r"\\\g<0>", printable(text))


def _markdown(columns: Mapping[str, Sequence[str]], text_columns: Sequence[str]) -> str:
    header, *body = (
        f"| {' | '.join(cells)} |".replace("|  |", "| |")
        for cells in (columns, *zip(*columns.values(), strict=True))
    )
    rule = "|".join("---" if name in text_columns else "--:" for name in columns)
    return "\n".join([header, f"|{rule}|", *body])


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m kernellab.maintenance.publish", description=__doc__)
    pages = [Path("README.md"), Path("docs/performance.md")]
    parser.add_argument("pages", nargs="*", type=Path, default=pages, metavar="PAGE", help="Markdown files")
    parser.add_argument("--results", type=Path, default=DATA / "results", metavar="DIR")
    parser.add_argument("--chart", type=Path, default=Path("docs/speedups.png"), metavar="PNG")
    options = parser.parse_args(arguments)
    try:
        runs = load_runs(options.results)
        if not runs:
            raise ValueError(f"there are no result files in {options.results}")
        rewritten = {page: with_tables(page.read_text(encoding="utf-8"), runs) for page in options.pages}
        write_atomically(options.chart, chart(runs).png)
        for page, text in rewritten.items():
            write_atomically(page, text.encode())
            print(f"{page}: {len(_TABLE.findall(text))} tables")
    except (ValueError, OSError) as error:
        parser.error(str(error))
    return 0


if __name__ == "__main__":
    sys.exit(main())
