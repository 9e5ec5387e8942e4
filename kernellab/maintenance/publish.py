"""Rewrites the docs' tables and chart from `data/results` and `data/figures`."""

import argparse
import re
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from kernellab.bench.contenders import OURS, TORCH
from kernellab.lab.display.style import MUTED, Picture, drawing, looks
from kernellab.lab.display.text import figure
from kernellab.maintenance.tables import TITLES, Stored
from kernellab.resources import DATA
from kernellab.runtime.report import printable
from kernellab.workloads.documents import write_atomically

TABLE = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- /table -->)", re.DOTALL)


def with_tables(page: str, stored: Stored) -> str:
    """The page, with what stands between each `<!-- table: NAME -->` and `<!-- /table -->` made afresh."""
    tables = stored.tables()

    def table(match: re.Match[str]) -> str:
        name = match[2]
        if name not in tables:
            raise ValueError(f"there is no table {name!r}; the tables are {', '.join(tables)}")
        if "<!-- table:" in match[0][len(match[1]) :]:
            raise ValueError(f"the table {name!r} lacks its <!-- /table -->")
        return f"{match[1]}\n{tables[name]()}\n\n{match[3]}"

    return TABLE.sub(table, page)


def chart(stored: Stored) -> Picture:
    """Every row's speed-up as a dot, in a panel for each machine."""
    machines, groups = stored.suite(), stored.groups()
    ours, theirs = (looks([name])[name].colour for name in (OURS, TORCH))
    median: dict[str, Any] = {"color": "k", "marker": "D", "fillstyle": "none", "linestyle": ""}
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
                    axes.plot(statistics.median(speedups), place, **median)
            axes.axvline(1, color=MUTED, linewidth=0.8, linestyle="--")
            axes.set(xscale="log", title=printable(machine), xlabel="speed-up over torch")
            axes.xaxis.set_major_locator(LogLocator(numticks=10))
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{figure(value)}×"))
            axes.xaxis.set_minor_formatter(NullFormatter())
            axes.tick_params(axis="x", labelrotation=30)
            axes.grid(axis="x")
        titles = [
            printable(TITLES.get(group, group)).replace("`", "").replace(", against", ",\nagainst")
            for group in groups
        ]
        panels[0].set_yticks(range(len(groups)), titles)
        panels[0].set_ylim(len(groups) - 0.5, -0.5)
        keys = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in (ours, theirs)]
        keys.append(Line2D([], [], color="k", marker="|", markersize=11, markeredgewidth=1.5, linestyle=""))
        labels = ["a row that kernellab wins", "a row that torch wins", "geometric mean", "median"]
        page.legend([*keys, Line2D([], [], **median)], labels, loc="outside upper right", ncols=4)
        return Picture(page, "Speed-up over torch on every row of the standard suite")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m kernellab.maintenance.publish", description=__doc__)
    pages = [Path("README.md"), *sorted(Path("docs").glob("*.md"))]
    parser.add_argument("pages", nargs="*", type=Path, default=pages, metavar="PAGE", help="Markdown files")
    parser.add_argument("--results", type=Path, default=DATA / "results", metavar="DIR")
    parser.add_argument("--figures", type=Path, default=DATA / "figures", metavar="DIR")
    parser.add_argument("--chart", type=Path, default=Path("docs/speedups.png"), metavar="PNG")
    options = parser.parse_args(arguments)
    try:
        stored = Stored.load(options.results, options.figures)
        if not stored.suite():
            raise ValueError(f"there are no result files in {options.results}")
        rewritten = {page: with_tables(page.read_text(encoding="utf-8"), stored) for page in options.pages}
        write_atomically(options.chart, chart(stored).png)
        for page, text in rewritten.items():
            if tables := TABLE.findall(text):
                write_atomically(page, text.encode())
                print(f"{page}: {len(tables)} tables")
    except (ValueError, OSError) as error:
        parser.error(str(error))
    return 0


if __name__ == "__main__":
    sys.exit(main())
