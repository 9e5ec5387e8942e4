"""Plots of timings, for any operation: against a setting, row by row, and as gains."""

import math
import textwrap
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from kernellab.bench import Row
from kernellab.lab.display.style import ALARM, MUTED, Look, Picture, drawing, footnote, headline, looks
from kernellab.lab.display.text import byte_size, figure
from kernellab.lab.figures.readings import (
    QUANTITIES,
    Quantity,
    Reading,
    contenders_of,
    failures,
    gain,
    notes,
    published_gain,
)
from kernellab.lab.figures.ticks import label_places, label_values
from kernellab.runtime.report import printable

_NO_READING = Reading(math.nan, math.nan, math.nan)
_MOST_NOTES = 3
_DEEPEST_FLOOR = 8
"""A floor more than this many times below every contender leaves the plot, rather than squash it."""
_AXIS_LABELS = {
    "bytes": "bytes read and written",
    "inputs": "number of inputs",
    "dims": "number of dims",
    "batch": "number of matrices",
    "matrix": "shape of a matrix, and bytes read and written by the call",
    "kept": "percentage of elements kept",
    "run": "elements in a run",
    "shape": "shape of an input, and bytes read and written by the call",
}


class _Series(NamedTuple):
    name: str
    look: Look
    readings: Any
    """Shape (rows, 3), with NaN where there is none."""
    wrong: Any
    """A bool for each row."""
    failed: bool = False
    """Whether it raised on any row."""


def against(rows: Sequence[Row], x: str, y: str, title: str, origin: str, joined: bool = True) -> Picture:
    """A curve for each contender along one setting. Without `joined`, groups of dots."""
    quantity, ran = _quantity(y), _that_ran(rows)
    settings = ["bytes", *(label for label in ran[0].workload.labels if _all_have(ran, label))]
    if x not in settings:
        raise ValueError(f"plot(): x must be one of {', '.join(settings)}, but got {x!r}")
    with drawing(4.1) as page:
        axes = page.add_subplot()
        places = _lay_out_x(axes, ran, x, joined)
        series = _series(ran, quantity)
        for order, one in enumerate(series):
            shift = 0 if joined else 0.1 * (order - (len(series) - 1) / 2)
            _draw(axes, one, places + shift, joined=joined, sideways=False)
        floors = np.array([quantity.floor(row) for row in ran])
        if joined:
            axes.plot(places, floors, "k--", linewidth=1.2)
        else:
            axes.hlines(floors, places - 0.3, places + 0.3, "k", "--", linewidth=1.2)
        low, high = _limits(series, floors)
        axes.set(yscale="log", ylim=(low, high), ylabel=quantity.label)
        _label_log(axes.yaxis, high / low)
        axes.grid(axis="y")
        floor = _floor_key(y, floors, low, linestyle="--")
        return _finish(
            page,
            axes,
            [*map(_key, series), floor],
            title or f"{y} against {_AXIS_LABELS.get(x, x)}",
            origin,
            rows,
        )


def by_row(rows: Sequence[Row], y: str, title: str, origin: str) -> Picture:
    """A line of dots for each row."""
    quantity, ran = _quantity(y), _that_ran(rows)
    with drawing(_height_for(ran, 0.16 * max(2, len(contenders_of(ran))))) as page:
        axes = page.add_subplot()
        series, floors = _series(ran, quantity), np.array([quantity.floor(row) for row in ran])
        low, high = _limits(series, floors)
        places = _lay_out_rows(axes, ran, quantity.label, low, high)
        for order, one in enumerate(series):
            _draw(axes, one, places + 0.16 * (order - (len(series) - 1) / 2), joined=False, sideways=True)
        axes.vlines(floors, places - 0.35, places + 0.35, "k", linewidth=1.4)
        floor = _floor_key(y, floors, low, linestyle="", marker="|", markersize=11, markeredgewidth=1.4)
        return _finish(page, axes, [*map(_key, series), floor], title or f"{y}, row by row", origin, rows)


def gains(rows: Sequence[Row], title: str, origin: str) -> Picture:
    """How many times faster `after` is than `before` on each row, beside what the pull request reported."""
    ran = [row for row in rows if gain(row)]
    if not ran:
        raise ValueError("plot(): a gain needs a row on which both before and after were right")
    right = np.zeros(len(ran), bool)
    series = [_Series("measured", looks(["after"])["after"], np.array(list(map(gain, ran))), right)]
    if any(map(published_gain, ran)):
        published = np.array([[published_gain(row) or math.nan] * 3 for row in ran])
        series.insert(0, _Series("published", Look(MUTED, "D"), published, right))
    with drawing(_height_for(ran, 0.22)) as page:
        axes = page.add_subplot()
        low, high = _limits(series, np.array([0.7, 1.5]))
        label = "gain: time before ÷ time after (right of 1 is faster)"
        places = _lay_out_rows(axes, ran, label, low, high)
        axes.axvline(1, color="k", linewidth=1)
        for one in series:
            _draw(axes, one, places, joined=False, sideways=True)
        return _finish(page, axes, list(map(_key, series)), title or "gain, row by row", origin, rows)


def _quantity(y: str) -> Quantity:
    if y not in QUANTITIES:
        raise ValueError(f"plot(): y must be one of {', '.join(QUANTITIES)}, or gain with no x; got {y!r}")
    return QUANTITIES[y]


def _that_ran(rows: Sequence[Row]) -> list[Row]:
    ran = [row for row in rows if row.status == "ok" and row.floor_us]
    if not ran:
        reasons = "; ".join([*failures(rows), *notes(rows)][:_MOST_NOTES])
        raise ValueError(f"plot(): there is nothing to draw. {reasons}".strip())
    return ran


def _all_have(rows: Sequence[Row], label: str) -> bool:
    return all(label in row.workload.labels for row in rows)


def _series(rows: Sequence[Row], quantity: Quantity) -> list[_Series]:
    series = []
    for name, look in looks(contenders_of(rows)).items():
        found = [row.contenders.get(name) for row in rows]
        readings = [
            (quantity.of(row, one.timing) if one and one.timing else None) or _NO_READING
            for row, one in zip(rows, found, strict=True)
        ]
        wrong = [one is not None and one.status == "wrong" for one in found]
        failed = any(one is not None and one.status == "failed" for one in found)
        series.append(_Series(name, look, np.array(readings), np.array(wrong), failed))
    if all(np.isnan(one.readings).all() for one in series):
        raise ValueError(f"plot(): no contender has a figure for {quantity.label}")
    return series


def _limits(series: Sequence[_Series], floors: Any) -> tuple[float, float]:
    readings = np.concatenate([one.readings for one in series])
    low, high = np.nanmin(readings), max(np.nanmax(readings), floors.max())
    if floors.max() >= low / _DEEPEST_FLOOR:
        low = max(min(low, floors.min()), low / _DEEPEST_FLOOR)
    return low / 1.25, high * 1.25


def _draw(axes: Axes, series: _Series, places: Any, joined: bool, sideways: bool) -> None:
    low, middle, high = series.readings.T
    colour = series.look.colour

    def plot(values: Any, **style: Any) -> None:
        axes.plot(*((values, places) if sideways else (places, values)), color=colour, **style)

    (axes.hlines if sideways else axes.vlines)(places, low, high, colour, linewidth=1.6)
    right = np.where(series.wrong, math.nan, middle)
    plot(right, marker=series.look.marker, markersize=5.5, linestyle="-" if joined else "")
    if series.wrong.any():
        plot(
            np.where(series.wrong, middle, math.nan),
            marker="x",
            markersize=8,
            markeredgewidth=2,
            linestyle="",
        )


def _lay_out_x(axes: Axes, rows: Sequence[Row], x: str, joined: bool) -> Any:
    """Sets up the axis, and gives each row's place on it."""
    axes.set_xlabel(printable(_AXIS_LABELS.get(x, x)))
    values = [row.least_bytes if x == "bytes" else row.workload.labels[x] for row in rows]
    labels = [[printable(str(value))] for value in values]
    if joined and all(isinstance(value, int | float) for value in values):
        doubles = len(values) > 2 and all(later == 2 * value for value, later in pairwise(values))
        if min(values) > 0 and (doubles or max(values) >= 16 * min(values)):
            axes.set_xscale("log")
            axes.minorticks_off()
        if x == "bytes":
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: byte_size(value)))
        else:
            label_values(axes, {value: figure(value) for value in values})
        return np.array(values, float)
    if len({row.least_bytes for row in rows}) > 1 or x == "shape":
        labels = [[*label, byte_size(row.least_bytes)] for label, row in zip(labels, rows, strict=True)]
    label_places(axes, labels)
    return np.arange(len(rows))


def _lay_out_rows(axes: Axes, rows: Sequence[Row], label: str, low: float, high: float) -> Any:
    axes.set(xscale="log", xlim=(low, high), xlabel=label, ylim=(len(rows) - 0.5, -0.5))
    _label_log(axes.xaxis, high / low)
    names = [textwrap.shorten(printable(row.workload.name), 48, placeholder="…") for row in rows]
    axes.set_yticks(range(len(rows)), names)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    for place in range(0, len(rows), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="#f4f4f4", linewidth=0, zorder=0)
    return np.arange(len(rows))


def _height_for(rows: Sequence[Row], each: float) -> float:
    return 1.6 + each * len(rows)


def _label_log(axis: Axis, span: float) -> None:
    """Plain numbers, and enough of them however few decades there are."""
    steps = (1.0,) if span > 2000 else (1, 2, 5) if span > 12 else (1, 1.5, 2, 3, 4, 5, 6, 8)
    axis.set_major_locator(LogLocator(subs=steps, numticks=30))
    axis.set_major_formatter(FuncFormatter(lambda value, _: figure(value)))
    axis.set_minor_formatter(NullFormatter())


def _key(series: _Series) -> Line2D:
    name = printable(series.name)
    if series.wrong.any():
        label = f"{name}: wrong" if series.wrong.all() else f"{name}: wrong at ×"
        return Line2D(
            [], [], color=series.look.colour, marker="x", markeredgewidth=2, linestyle="", label=label
        )
    if np.isnan(series.readings).all():
        name += ": failed" if series.failed else ": no figure"
    return Line2D([], [], color=series.look.colour, marker=series.look.marker, linestyle="", label=name)


def _floor_key(y: str, floors: Any, low: float, **style: Any) -> Line2D:
    label = "floor (a large copy)" if y == "bandwidth" else "floor"
    if floors.max() < low:
        label = f"floor: {figure(floors.max())} µs or less, off the plot"
    return Line2D([], [], color="k", label=label, **style)


def _finish(
    page: Figure, axes: Axes, keys: list[Line2D], title: str, origin: str, rows: Sequence[Row]
) -> Picture:
    title = printable(title[:1].upper() + title[1:])
    headline(page, textwrap.fill(title, 100))
    labels = [str(key.get_label()) for key in keys]
    columns = 6 if sum(len(label) + 6 for label in labels[:6]) <= 105 else 3
    axes.legend(keys, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, borderaxespad=0.1)
    alarms = [printable(line) for line in failures(rows)[:_MOST_NOTES]]
    if alarms:
        _raise_alarm(axes, alarms, legend_lines=math.ceil(len(keys) / columns))
    lines = notes(rows)
    if len(lines) > _MOST_NOTES:
        lines[_MOST_NOTES:] = [f"And {len(lines) - _MOST_NOTES} more like these."]
    footnote(page, *lines, f"{origin} Bars span the middle half of rounds.")
    return Picture(page, " ".join([f"{title}: {', '.join(labels)}.", *alarms, origin]))


def _raise_alarm(axes: Axes, lines: list[str], legend_lines: int) -> None:
    """Between the title and the legend."""
    axes.annotate(
        "\n".join(textwrap.fill(line, 88) for line in lines),
        (0.01, 1),
        (4, 16 + 15 * legend_lines),
        xycoords=("figure fraction", "axes fraction"),
        textcoords="offset points",
        va="bottom",
        color="white",
        fontweight="bold",
        bbox={"facecolor": ALARM, "linewidth": 0, "pad": 4},
    )
