"""The plot of `kernellab compare`."""

import io
import math
from pathlib import Path

from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from kernellab.bench.changes import SAME, Change, Changes
from kernellab.lab.display.style import drawing, footnote, looks
from kernellab.lab.display.text import figure
from kernellab.runtime.report import printable
from kernellab.workloads.documents import FilePath, write_atomically

_MOST_WORKLOADS = 40
_LONGEST_NAME = 48


def save_change_plot(changes: Changes, path: FilePath) -> None:
    """A line for each workload, with each contender's time after over its time before."""
    lines = _lines(changes)
    if not lines:
        raise ValueError("there is nothing to plot: no contender was right in both runs")
    shown = sorted(lines, key=lambda line: -max(abs(math.log(one.ratio or 1)) for one in line))[
        :_MOST_WORKLOADS
    ]
    styles = looks(list(dict.fromkeys(one.contender for line in shown for one in line)))
    with drawing(1.8 + 0.12 * max(2, len(styles)) * len(shown)) as page:
        axes = page.add_subplot()
        axes.axvspan(1 / (1 + changes.threshold), 1 + changes.threshold, color="#eeeeee", linewidth=0)
        axes.axvline(1, color="k", linewidth=1)
        for place, line in enumerate(shown):
            for order, one in enumerate(line):
                colour, marker = styles[one.contender]
                at = place + 0.6 * (order - (len(line) - 1) / 2) / len(line)
                axes.plot([one.low or 1, one.high or 1], [at, at], color=colour, linewidth=1.4)
                fill = "white" if one.verdict in (SAME, "unsure") else colour
                axes.plot(one.ratio or 1, at, color=colour, marker=marker, markerfacecolor=fill)
        axes.set(xscale="log", ylim=(len(shown) - 0.5, -0.5))
        axes.set_xlabel("time after ÷ time before (left of 1 is faster)")
        low, high = axes.get_xlim()
        steps = (1, 2, 5) if high > 12 * low else (1, 1.2, 1.5, 2, 3, 4, 5, 6, 7, 8, 9)
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 2000 * low else steps, numticks=30))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: figure(value)))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_yticks(range(len(shown)), [_shortened(line[0].name) for line in shown])
        axes.grid(axis="y")
        keys = [
            Line2D([], [], color=colour, marker=marker, linestyle="") for colour, marker in styles.values()
        ]
        axes.legend(keys, list(map(_shortened, styles)), loc="lower left", bbox_to_anchor=(0, 1), ncols=6)
        cut = (
            f" The {len(shown)} of {len(lines)} workloads that moved most." if len(shown) < len(lines) else ""
        )
        foot = [f"Warning: {warning}" for warning in changes.warnings]
        foot.append(f"Filled marks changed beyond the noise. Bars pair opposite quartiles.{cut}")
        footnote(page, *foot)
        drawn = io.BytesIO()
        page.savefig(drawn, format=Path(path).suffix[1:].lower())
    write_atomically(path, drawn.getvalue())


def _lines(changes: Changes) -> list[list[Change]]:
    """A workload's contenders follow one another, and a repeated one starts another workload of that name."""
    lines: list[list[Change]] = []
    for one in changes.rows:
        if one.ratio is None:
            continue
        last = lines[-1] if lines else []
        fits = all((one.group, one.name) == (other.group, other.name) for other in last)
        if last and fits and one.contender not in [other.contender for other in last]:
            last.append(one)
        else:
            lines.append([one])
    return lines


def _shortened(name: str) -> str:
    text = printable(name)
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…"
