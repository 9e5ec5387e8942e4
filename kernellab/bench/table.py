"""The results as plain text."""

import statistics
from collections.abc import Sequence

from kernellab.bench.contenders import DENSE, OURS, TORCH, way_name
from kernellab.bench.figures import NOTHING
from kernellab.bench.machine import Machine
from kernellab.bench.rates import bar_cells, rate_cells
from kernellab.bench.rows import BAR_FACTOR, BAR_US, Measurement, Row
from kernellab.bench.timing import Timing
from kernellab.runtime.report import printable

# Below this floor a call is bound by its launch, not by memory.
LARGE_FLOOR_US = 40

_NOTHING = "-"


def format_table(machine: Machine, date: str, rows: Sequence[Row]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row.contenders))
    blocks = [_heading(machine, date), _timings(rows, names), _bars(rows), *_rates(rows)]
    blocks += [_means(rows, names), _notes(rows)]
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def _heading(machine: Machine, date: str) -> list[str]:
    lines = [
        f"{machine.name} ({machine.device}), {machine.threads} threads, "
        f"copy {machine.bandwidth_gbs:,.1f} GB/s, {date}",
        ", ".join(f"{package} {version}" for package, version in machine.versions.items()),
        "Times are µs per call, ± half the interquartile range.",
    ]
    if machine.device == "cuda":
        lines[-1] += " Device time is in brackets."
    return lines


def _timings(rows: Sequence[Row], names: list[str]) -> list[str]:
    if not names:
        return []
    # Among other operations, torch's ways of doing one would be wide and mostly empty columns.
    if len({row.workload.group for row in rows}) > 1:
        names = [name for name in names if not name.startswith(way_name(""))]
    subject = OURS if OURS in names else next((name for name in names if name != TORCH), TORCH)
    lines = [["workload", "floor", *names, "speed-up", "of floor", "path"]]
    for row in rows:
        if row.status != "ok":
            lines.append([row.workload.name, *[_NOTHING] * (len(names) + 3), row.status])
            continue
        share = row.floor_share(subject)
        lines.append(
            [
                row.workload.name,
                microseconds(row.floor_us),
                *(_cell(row.contenders.get(name)) for name in names),
                _ratio(row.speedup(subject)),
                _NOTHING if share is None else f"{share:.0%}",
                row.path,
            ]
        )
    legend = f"Speed-up over torch and share of the floor are those of {subject}."
    return [*_aligned(lines, text_columns=(0, len(lines[0]) - 1)), legend]


def _bars(rows: Sequence[Row]) -> list[str]:
    lines = [["ever new shapes", OURS, TORCH, "bar", "", f"repeated: {OURS}", TORCH]]
    for row in rows:
        ours, theirs = (row.contenders.get(name, Measurement("skipped")).timing for name in (OURS, TORCH))
        if ours and theirs and (bar := row.bar_us()):
            new = map(microseconds, (ours.us, theirs.us, bar))
            again = (microseconds(one.repeated_us) if one.repeated_us else _NOTHING for one in (ours, theirs))
            lines.append([row.workload.name, *new, "met" if row.meets_bar() else "MISSED", *again])
    legend = (
        f"No shape comes twice, but in the last two columns. The bar is {BAR_FACTOR}x torch + {BAR_US} µs."
    )
    return [*_aligned(lines, text_columns=(0, 4)), legend] if lines[1:] else []


def _rates(rows: Sequence[Row]) -> list[list[str]]:
    def block(cells: dict[str, list[str]], text_columns: tuple[int, ...], legend: str) -> list[str]:
        lines = [[heading.lower() for heading in cells], *zip(*cells.values(), strict=True)]
        plain = [[cell.replace("×", "x").replace(NOTHING, _NOTHING) for cell in line] for line in lines]
        return [*_aligned(plain, text_columns), legend] if lines[1:] else []

    dense = [row for row in rows if row.workload.group == DENSE and row.flops]
    return [
        block(rate_cells(dense), (0,), "TFLOP/s, for the keys that a query sees."),
        block(bar_cells(rows), (0, 6), "Speed-up over torch's default. The bars are meant for an H100."),
    ]


def _means(rows: Sequence[Row], names: list[str]) -> list[str]:
    lines = [["group", "contender", "rows right", "speed-up", "large rows", "time / floor"]]
    for group in dict.fromkeys(row.workload.group for row in rows):
        for name in names:
            entered = [row for row in rows if row.workload.group == group and name in row.contenders]
            entered = [row for row in entered if row.contenders[name].status != "skipped"]
            if not entered:
                continue
            right = [row for row in entered if row.contenders[name].status == "ok"]
            speedups = [speedup for row in right if (speedup := row.speedup(name))]
            large = [row for row in right if row.floor_us >= LARGE_FLOOR_US]
            over_floor = [1 / share for row in large if (share := row.floor_share(name))]
            counted = f"{len(right)} of {len(entered)}"
            lines.append(
                [group or _NOTHING, name, counted, _mean(speedups), str(len(large)), _mean(over_floor)]
            )
    legend = f"Geometric means. Large rows have a floor of {LARGE_FLOOR_US} µs or more."
    return [*_aligned(lines, text_columns=(0, 1)), legend] if names else []


def _notes(rows: Sequence[Row]) -> list[str]:
    """One line per cause, as a missing peer or operation would else repeat itself for every row."""
    causes: dict[str, list[str]] = {}
    for row in rows:
        if row.status != "ok":
            causes.setdefault(f"{row.status}: {row.reason}", []).append(row.workload.name)
        for name, measurement in row.contenders.items():
            if measurement.status != "ok":
                cause = f"{name} {_status(measurement)}: {measurement.reason}"
                causes.setdefault(cause, []).append(row.workload.name)
    return [
        f"{first}{f' and {len(others)} more' if others else ''}: {cause}"
        for cause, (first, *others) in causes.items()
    ]


def _cell(measurement: Measurement | None) -> str:
    if measurement is None:
        return _NOTHING
    timing = measurement.timing
    if timing is None:
        return _status(measurement)
    parts = [] if measurement.status == "ok" else [_status(measurement)]
    parts.append(microseconds(timing.us))
    parts.append(spread(timing))
    if timing.device_us is not None:
        parts.append(f"[{microseconds(timing.device_us)}]")
    return " ".join(parts)


def _status(measurement: Measurement) -> str:
    return "WRONG" if measurement.status == "wrong" else measurement.status


def spread(timing: Timing) -> str:
    """That of a single round is unknown, which is not the same as none."""
    return f"±{(timing.high_us - timing.low_us) / 2 / timing.us:.0%}" if timing.rounds > 1 else "±?"


def microseconds(us: float) -> str:
    return f"{us:.1f}" if us < 100 else f"{us:,.0f}"


def _ratio(ratio: float | None) -> str:
    return _NOTHING if ratio is None else f"{ratio:.2f}x"


def _mean(ratios: list[float]) -> str:
    return _ratio(statistics.geometric_mean(ratios) if ratios else None)


def _aligned(lines: list[list[str]], text_columns: tuple[int, ...]) -> list[str]:
    lines = [[printable(cell) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if column in text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    ]
