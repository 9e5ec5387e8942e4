"""The docs' tables, made from the stored measurements."""

import re
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from kernellab.bench import Machine, Results, Row
from kernellab.bench.attention_peers import FLEX
from kernellab.bench.cliffs import BEHIND_TORCH, NEAR_FLOOR
from kernellab.bench.contenders import DECODE, DENSE, FLAG_GEMS, HEADS, OURS, TORCH, way_name
from kernellab.bench.figures import NOTHING, Figures, markdown
from kernellab.bench.rates import bar_cells, rate_cells
from kernellab.bench.table import LARGE_FLOOR_US, microseconds
from kernellab.runtime.report import printable

Cells = dict[str, list[str]]
"""A table's columns, by heading."""

TITLES = {
    "cat-pr": "`cat`, the pull requests' own rows",
    "cat": "`cat`, large and strided rows",
    "triangular": "`triu`, `tril`",
    "scan": "the five scans",
    "recurrence": "the recurrence against a loop, and resets",
    "attention": "attention, against torch's fastest way",
    "window": "attention in a window",
    DENSE: "dense attention, against torch's default",
    HEADS: "the same on short sequences",
    DECODE: "few queries over a long cache",
    "new-shapes": "small calls, no shape twice",
}
_OFF_THE_SUITE = ("random", "hard")
_PACKAGES = {"triton": "Triton", "numba": "Numba", "cuda": "CUDA", FLAG_GEMS: "FlagGems"}
_PEERS = {FLAG_GEMS: "FlagGems", "cudnn": "cuDNN", FLEX: "FlexAttention"}


@dataclass(frozen=True)
class Stored:
    """Files by their name, which ends in their machine's: `cat-h100`. Those of GPUs come first."""

    runs: Mapping[str, Results]
    figures: Mapping[str, Figures]

    @classmethod
    def load(cls, results: Path, figures: Path) -> Self:
        def files(folder: Path) -> list[Path]:
            return sorted(folder.glob("*.json"), key=lambda path: (path.stem.endswith("-cpu"), path))

        return cls(
            {path.stem: Results.load(path) for path in files(results)},
            {path.stem: Figures.load(path) for path in files(figures)},
        )

    def suite(self) -> dict[str, dict[str, list[Row]]]:
        """The standard suite's rows, by machine and group."""
        machines: dict[str, dict[str, list[Row]]] = {}
        for name, results in self.runs.items():
            if _subject(name) not in _OFF_THE_SUITE:
                machines.setdefault(_machine(name), {}).update(_by_group(results.rows))
        return machines

    def groups(self) -> list[str]:
        found = dict.fromkeys(group for groups in self.suite().values() for group in groups)
        return [group for group in {**TITLES, **found} if group in found]

    def tables(self) -> dict[str, Callable[[], str]]:
        """Each file has one. Its name without the machine's gives the rows of all machines."""
        cells: dict[str, Callable[[], Cells]] = {name: one.cells for name, one in self.figures.items()}
        for name, results in self.runs.items():
            cells[name] = partial(_LAYOUTS.get(_subject(name), _every_contender), results.rows)
        files = dict(cells)
        for subject in (
            *map(_subject, files),
            *_LAYOUTS,
            "unpad",
            "patch",
            "recurrence",
            "window",
            "first-calls",
            "growth",
        ):
            cells[subject] = partial(
                _stacked, {name: files[name] for name in files if _subject(name) == subject}
            )
        cells |= {"summary": partial(_summary, self), "machines": partial(_machines, self)}
        bars = {name: partial(_bars, results.rows) for name, results in self.runs.items()}
        for group in (DENSE, DECODE):
            own = {name: make for name, make in bars.items() if _subject(name) == group}
            cells[f"{group}-bars"] = partial(_stacked, own)
        cells["unpad-headline"] = partial(_unpad_headline, cells["unpad"])
        return {name: partial(_shown, make) for name, make in cells.items()}


def _subject(file: str) -> str:
    return file.rpartition("-")[0]


def _machine(file: str) -> str:
    return file.rpartition("-")[2].upper()


def _shown(make: Callable[[], Cells]) -> str:
    return markdown(cells) if (cells := make()) else "Not recorded."


def _stacked(files: Mapping[str, Callable[[], Cells]]) -> Cells:
    lines = [
        {"": _plain(_machine(name)), **dict(zip(cells, line, strict=True))}
        for name, make in files.items()
        for cells in [make()]
        for line in zip(*cells.values(), strict=True)
    ]
    return _columns(lines)


def _columns(lines: Sequence[Mapping[str, str]]) -> Cells:
    return {heading: [one.get(heading, NOTHING) for one in lines] for line in lines for heading in line}


def _by_group(rows: Iterable[Row]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.workload.group, []).append(row)
    return groups


def _summary(stored: Stored) -> Cells:
    groups = stored.groups()
    columns = {"": [TITLES.get(group) or _plain(group) for group in groups]}
    for machine, rows in stored.suite().items():
        speedups = [[row.speedup() for row in rows.get(group, ())] for group in groups]
        columns[f"{machine}: mean speed-up"] = list(map(_mean, speedups))
        columns[f"{machine}: median"] = [_mean(each, statistics.median) for each in speedups]
        if machine != "CPU":
            floors = [[_over_floor(rows.get(group, ()), name) for name in (OURS, TORCH)] for group in groups]
            columns[f"{machine}: time over the memory floor, large rows"] = [
                f"{_mean(ours)} (torch: {_mean(theirs)})" if ours else NOTHING for ours, theirs in floors
            ]
    return columns


def _unpad_headline(whole: Callable[[], Cells]) -> Cells:
    """The batches with a quarter real tokens, without the other ways to skip padding."""
    cells = whole()
    kept = [at for at, share in enumerate(cells.get("Real tokens", ())) if share == "25%"]
    left_out = ("Real tokens", "sorted, ms", "nested, ms")
    return {name: [column[at] for at in kept] for name, column in cells.items() if name not in left_out}


def _machines(stored: Stored) -> Cells:
    """A line for each set-up, so that files which were measured with other versions show."""
    setups: dict[tuple[str, ...], list[tuple[str, Machine]]] = {}
    every: dict[str, Results | Figures] = {**stored.runs, **stored.figures}
    for name, file in every.items():
        core = (file.machine.versions.get(package, "") for package in ("torch", "triton", "numba"))
        setups.setdefault((_machine(name), file.machine.name, *core), []).append((name, file.machine))
    lines = []
    for (short, model, *_), files in setups.items():
        machines = [machine for _, machine in files]
        versions = {
            _PACKAGES.get(name, name): one for each in machines for name, one in each.versions.items()
        }
        threads = f", {machines[0].threads} threads" * (machines[0].device == "cpu")
        rate = statistics.median(machine.bandwidth_gbs for machine in machines)
        line = {
            "": short,
            "Hardware": f"{model}{threads}, copying at {rate:,.0f} GB/s",
            "Software": ", ".join(f"{name} {one}" for name, one in versions.items() if name != "python"),
            "Tables": ", ".join(_subject(name) for name, _ in files),
        }
        lines.append({heading: _plain(cell) for heading, cell in line.items()})
    return _columns(lines)


def _every_contender(rows: Sequence[Row]) -> Cells:
    columns = {
        "Workload": [_plain(row.workload.name) for row in rows],
        "Floor": [microseconds(row.floor_us) if row.status == "ok" else NOTHING for row in rows],
    }
    for name in dict.fromkeys(name for row in rows for name in row.contenders):
        times = [_time(row, name) for row in rows]
        if set(times) != {NOTHING}:
            columns[_PEERS.get(name) or _plain(name)] = times
    columns["Speed-up"] = [_mean([row.speedup()]) for row in rows]
    columns["Path"] = [_plain(row.path if row.status == "ok" else row.status) for row in rows]
    return columns


def _new_shapes(rows: Sequence[Row]) -> Cells:
    def line(row: Row) -> dict[str, str]:
        bar = row.bar_us()
        return {
            "Workload": _plain(row.workload.name),
            **{f"New: {name}": _time(row, name) for name in (OURS, TORCH)},
            "Bar": microseconds(bar) + ("" if row.meets_bar() else " (missed)") if bar else NOTHING,
            **{f"Repeated: {name}": _time(row, name, "repeated_us") for name in (OURS, TORCH)},
        }

    return _columns(list(map(line, rows)))


def _random(rows: Sequence[Row]) -> Cells:
    def line(group: str, rows: Sequence[Row]) -> dict[str, str]:
        speedups, floors = [row.speedup() for row in rows], _over_floor(rows, OURS)
        large = [row.speedup() for row in rows if row.floor_us >= LARGE_FLOOR_US]
        behind = [1 / ratio for ratio in large if ratio and 1 / ratio > BEHIND_TORCH]
        return {
            "Family": _plain(group),
            "Rows right": f"{sum(row.status == 'ok' and row.passed for row in rows)} of {len(rows)}",
            "Mean speed-up": _mean(speedups),
            "Median": _mean(speedups, statistics.median),
            "Large rows": str(len(large)),
            "Their time over the floor": _mean(floors),
            f"Within {NEAR_FLOOR}× of the floor": _near(floors),
            "Of the sector floor": _near(_over_sector_floor(rows)),
            f"Over {BEHIND_TORCH}× torch's time": (
                f"{len(behind)} (at most {max(behind):.2f}×)" if behind else "0"
            ),
        }

    groups = {
        **_by_group(rows),
        "all but attention": [row for row in rows if row.workload.group != "attention"],
    }
    return _columns([line(*pair) for pair in groups.items()])


def _near(ratios: Sequence[float]) -> str:
    count = sum(ratio <= NEAR_FLOOR for ratio in ratios)
    return f"{count} ({count / len(ratios):.0%})" if ratios else NOTHING


def _hard(rows: Sequence[Row]) -> Cells:
    return {
        "Call": [_plain(row.workload.name) for row in rows],
        **{name: [_time(row, name) for row in rows] for name in (OURS, TORCH)},
        "Speed-up": [_mean([row.speedup()]) for row in rows],
        "Time over the floor": [_mean(_over_floor([row], OURS)) for row in rows],
        "Over the sector floor": [_mean(_over_sector_floor([row])) for row in rows],
        "Why": [_plain(str(row.workload.labels.get("why", ""))) for row in rows],
    }


def _dense(rows: Sequence[Row]) -> Cells:
    cells = rate_cells(rows)
    return {_PEERS.get(name) or _plain(name): list(map(_plain, column)) for name, column in cells.items()}


def _decode(rows: Sequence[Row]) -> Cells:
    cells = _every_contender(rows)
    return {
        name: column for name, column in cells.items() if name != "Path" and not name.startswith(way_name(""))
    }


def _bars(rows: Sequence[Row]) -> Cells:
    return {heading: list(map(_plain, column)) for heading, column in bar_cells(rows).items()}


_LAYOUTS = {"new-shapes": _new_shapes, "random": _random, "hard": _hard, DENSE: _dense, DECODE: _decode}


def _over_floor(rows: Sequence[Row], contender: str) -> list[float]:
    """Of the large rows. Attention's time goes into arithmetic, so the memory floor says nothing of it."""
    large = [row for row in rows if row.floor_us >= LARGE_FLOOR_US and "attention" not in row.workload.op]
    return [1 / share for row in large if (share := row.floor_share(contender))]


def _over_sector_floor(rows: Sequence[Row]) -> list[float]:
    """Of the same large rows."""
    return [ratio for row in rows if row.floor_us >= LARGE_FLOOR_US and (ratio := row.over_sector_floor())]


def _time(row: Row, contender: str, field: str = "us") -> str:
    found = row.contenders.get(contender)
    if found is None or (us := getattr(found.timing, field, None)) is None:
        return "failed" if found and found.status == "failed" else NOTHING
    return microseconds(us) + (" (wrong)" if found.status == "wrong" else "")


def _mean(
    ratios: Iterable[float | None], average: Callable[[list[float]], float] = statistics.geometric_mean
) -> str:
    known = [ratio for ratio in ratios if ratio]
    return f"{average(known):,.2f}×" if known else NOTHING


def _plain(text: str) -> str:
    return re.sub(r"[\\|<\[`*$]", r"\\\g<0>", printable(text))
