"""Timings as a notebook table, beside the pull request's own figures where it gave any."""

from collections.abc import Callable, Sequence

from kernellab.bench import Row
from kernellab.bench.table import spread
from kernellab.lab.display.style import ALARM, looks
from kernellab.lab.display.text import figure, html, html_block
from kernellab.lab.figures.readings import contenders_of, failures, gain, notes, published_gain

_NOTHING = "–"
Column = tuple[str, Callable[[Row], str]]


def html_table(rows: Sequence[Row], origin: str) -> str:
    names = list(looks(contenders_of(rows)))
    ours = [_time_column(name) for name in names] + [("floor", lambda row: _number(row.floor_us))]
    if names[:2] == ["before", "after"]:
        ours.insert(2, ("gain", lambda row: _ratio(found.middle if (found := gain(row)) else None)))
    groups: dict[str, list[Column]] = {"": [("", lambda row: html(row.workload.name))]}
    if any(map(published_gain, rows)):
        published = [_published_column("before"), _published_column("after")]
        groups["published, µs"] = [*published, ("gain", lambda row: _ratio(published_gain(row)))]
    groups["measured, µs per call"] = ours

    columns = [column for group in groups.values() for column in group]
    spans = "".join(
        f'<th colspan="{len(group)}" style="text-align:center">{title}</th>'
        for title, group in groups.items()
    )
    head = "".join(f"<th>{html(title)}</th>" for title, _ in columns)
    cell = '<td style="white-space:nowrap">{}</td>'.format
    body = "".join(f"<tr>{''.join(cell(read(row)) for _, read in columns)}</tr>" for row in rows)
    alarms = "".join(f'<p style="color:{ALARM}"><b>{html(line)}</b></p>' for line in failures(rows))
    foot = "<br>".join(map(html, [*notes(rows), f"{origin} ± is half the interquartile range."]))
    return html_block(
        f"{alarms}<table><thead><tr>{spans}</tr><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        f"<small>{foot}</small>"
    )


def _time_column(name: str) -> Column:
    def read(row: Row) -> str:
        found = row.contenders.get(name)
        if found is None or found.timing is None:
            return found.status if found else _NOTHING
        shown = f"{figure(found.timing.us)} <small>{spread(found.timing)}</small>"
        return shown if found.status == "ok" else f"<b>wrong</b> <s>{shown}</s>"

    return name, read


def _published_column(name: str) -> Column:
    return name, lambda row: _number(row.workload.published_us.get(name))


def _number(value: float | None) -> str:
    if not value:
        return _NOTHING
    return figure(value) if value >= 0.01 else "&lt;0.01"


def _ratio(value: float | None) -> str:
    return f"<b>{value:.2f}×</b>" if value else _NOTHING
