"""What changed between two runs, beyond the noise."""

import statistics
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from kernellab.bench.export import frame_of, write_csv
from kernellab.bench.machine import Machine
from kernellab.bench.results import Results
from kernellab.bench.rows import Measurement, Row
from kernellab.bench.table import microseconds
from kernellab.runtime.report import Page, Report, counted
from kernellab.workloads import Workload, fields
from kernellab.workloads.documents import FilePath

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_THRESHOLD = 0.1
SAME = "same"
_HARDWARE = {
    "device": "kind of device",
    "name": "device",
    "processor": "host's CPU",
    "threads": "number of threads",
}
_BANDWIDTH_DRIFT = 1.25
_MOST_NAMED = 5


@dataclass(frozen=True)
class Change:
    """One contender on one workload, in both runs."""

    name: str
    group: str
    contender: str
    verdict: str
    """`faster`, `slower`, `same`, `unsure` if a single round leaves the noise unknown, or a new status."""
    before_us: float | None = None
    after_us: float | None = None
    ratio: float | None = None
    """The time after over the time before. `low` and `high` pair opposite quartiles."""
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, repr=False)
class Changes(Report):
    rows: tuple[Change, ...]
    threshold: float
    warnings: tuple[str, ...]
    """Each way in which the hardware differs."""
    notes: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """One line per workload and contender, unchanged ones included."""
        return frame_of(Change, self.rows)

    def save(self, path: FilePath) -> None:
        """Write the lines of `to_frame` as CSV."""
        write_csv(self.to_frame(), path)

    def _page(self) -> Page:
        changed = sorted(
            (row for row in self.rows if row.verdict != SAME), key=lambda row: -(row.ratio or 1e9)
        )
        lines = [
            (
                row.group,
                row.name,
                row.contender,
                _us(row.before_us),
                _us(row.after_us),
                _percent(row.ratio),
                row.verdict,
            )
            for row in changed
        ]
        verdicts = Counter(row.verdict for row in self.rows)
        tally = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        legend = (
            "Times are µs per call. A change counts if the middle halves of the rounds do not overlap, "
            f"and one time exceeds the other by {self.threshold * 100:g}%."
        )
        return Page(
            f"{counted(len(self.rows), 'measurement')} in both runs: {tally}",
            ("group", "workload", "contender", "before", "after", "time", "verdict"),
            lines,
            [*(f"Warning: {warning}" for warning in self.warnings), *self._means(), *self.notes, legend],
        )

    def _means(self) -> list[str]:
        ratios: dict[str, list[float]] = {}
        for row in self.rows:
            if row.ratio:
                ratios.setdefault(row.contender, []).append(row.ratio)
        means = [f"{name} {_percent(statistics.geometric_mean(some))}" for name, some in ratios.items()]
        return [f"Geometric mean of all times: {', '.join(means)}."] if means else []


def compare(before: Results, after: Results, threshold: float = DEFAULT_THRESHOLD) -> Changes:
    """Pair the rows that have one name and describe one call, and judge each contender on each."""
    for name, results in (("before", before), ("after", after)):
        if not isinstance(results, Results):
            fields.refuse(name, "Results, such as Results.load gives", results)
    fields.number("threshold", threshold, 0)
    old, new = _by_name(before), _by_name(after)
    shared = [key for key in old if key in new]
    paired = [key for key in shared if _call(old[key].workload) == _call(new[key].workload)]
    changes = [change for key in paired for change in _changes(old[key], new[key], threshold)]
    if not changes:
        raise ValueError("the two runs have no measurement in common")
    names = [{name for row in results.rows for name in row.contenders} for results in (before, after)]
    notes = [
        *_listed("Only before", [key[1] for key in old if key not in new]),
        *_listed("Only after", [key[1] for key in new if key not in old]),
        *_listed("Not compared, as the call differs", [key[1] for key in sorted({*shared} - {*paired})]),
        *_listed("Contenders in one run only", sorted(names[0] ^ names[1])),
        *_listed("Versions", _version_changes(before.machine, after.machine), most=None),
    ]
    return Changes(tuple(changes), threshold, _warnings(before.machine, after.machine), tuple(notes))


def _by_name(results: Results) -> dict[tuple[str, str, int], Row]:
    """Rows that share a name are told apart by their order."""
    seen: Counter[tuple[str, str]] = Counter()
    rows = {}
    for row in results.rows:
        name = row.workload.group, row.workload.name
        seen[name] += 1
        rows[*name, seen[name]] = row
    return rows


def _call(workload: Workload) -> Workload:
    return replace(workload, devices=(), published_us={}, labels={})


def _changes(old: Row, new: Row, threshold: float) -> list[Change]:
    name, group = old.workload.name, old.workload.group
    if old.status != new.status:
        return [Change(name, group, "all", f"{old.status}, now {new.status}")]
    return [
        _judge(Change(name, group, contender, SAME), measurement, new.contenders[contender], threshold)
        for contender, measurement in old.contenders.items()
        if contender in new.contenders
    ]


def _judge(change: Change, old: Measurement, new: Measurement, threshold: float) -> Change:
    before, after = old.timing, new.timing
    change = replace(change, before_us=before.us if before else None, after_us=after.us if after else None)
    if old.status != new.status:
        return replace(change, verdict=f"{old.status}, now {new.status}")
    if before is None or after is None or new.status != "ok":
        return replace(change, verdict="still wrong") if new.status == "wrong" else change
    verdict = {-1: "faster", 0: SAME, 1: "slower"}[after.against(before, threshold)]
    return replace(
        change,
        verdict="unsure" if verdict != SAME and 1 in (before.rounds, after.rounds) else verdict,
        ratio=after.us / before.us,
        low=after.low_us / before.high_us,
        high=after.high_us / before.low_us,
    )


def _warnings(old: Machine, new: Machine) -> tuple[str, ...]:
    # On a CPU, the device and the host's processor are one thing.
    aspects = {
        (getattr(old, field), getattr(new, field)): word for field, word in reversed(_HARDWARE.items())
    }
    lines = [
        f"the hardware differs: the {word} was {was}, and is {now}."
        for (was, now), word in reversed(aspects.items())
        if was != now
    ]
    slower, faster = sorted((old.bandwidth_gbs, new.bandwidth_gbs))
    if not lines and faster > _BANDWIDTH_DRIFT * slower:
        lines.append(
            f"a copy ran at {old.bandwidth_gbs:,.1f} GB/s, and now at {new.bandwidth_gbs:,.1f}: "
            "the hardware or its load differs."
        )
    return tuple(lines)


def _version_changes(old: Machine, new: Machine) -> list[str]:
    return [
        f"{package} {version} to {new.versions[package]}"
        for package, version in old.versions.items()
        if new.versions.get(package, version) != version
    ]


def _listed(title: str, names: list[str], most: int | None = _MOST_NAMED) -> list[str]:
    shown = names[:most]
    more = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
    return [f"{title}: {', '.join(shown)}{more}."] if names else []


def _us(us: float | None) -> str:
    return "-" if us is None else microseconds(us)


def _percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio - 1:+,.0%}"
