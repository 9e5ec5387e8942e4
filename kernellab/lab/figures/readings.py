"""The quantities that plots and tables read off a row of results."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kernellab.bench import Row, Timing


class Reading(NamedTuple):
    """A median and its quartiles."""

    low: float
    middle: float
    high: float


class Quantity(NamedTuple):
    label: str
    of: Callable[[Row, Timing], Reading | None]
    floor: Callable[[Row], float]


def _device_time(row: Row, timing: Timing) -> Reading | None:
    return Reading(*[timing.device_us] * 3) if timing.device_us else None


def _bandwidth(row: Row, timing: Timing) -> Reading:
    return Reading(*(row.least_bytes / us / 1e3 for us in (timing.high_us, timing.us, timing.low_us)))


QUANTITIES = {
    "time": Quantity(
        "time per call (µs)",
        lambda row, timing: Reading(timing.low_us, timing.us, timing.high_us),
        lambda row: row.floor_us,
    ),
    "device time": Quantity(
        "time on the GPU, from a cold cache (µs)", _device_time, lambda row: row.floor_us
    ),
    "bandwidth": Quantity(
        "bytes read and written (GB/s)", _bandwidth, lambda row: row.least_bytes / row.floor_us / 1e3
    ),
}


def contenders_of(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.contenders))


def gain(row: Row) -> Reading | None:
    """Before's time over after's, if both were right. The spread pairs opposite quartiles."""
    before, after = (
        found.timing if (found := row.contenders.get(name)) and found.status == "ok" else None
        for name in ("before", "after")
    )
    if before is None or after is None:
        return None
    return Reading(before.low_us / after.high_us, before.us / after.us, before.high_us / after.low_us)


def published_gain(row: Row) -> float | None:
    before, after = (row.workload.published_us.get(name) for name in ("before", "after"))
    return before / after if before and after else None


def failures(rows: Sequence[Row]) -> list[str]:
    """A line for each distinct error that a row or a contender raised, with the rows on which it did."""
    places: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        outcomes: dict[str, tuple[str, str]] = {"The call": (row.status, row.reason)}
        outcomes |= {name: (found.status, found.reason) for name, found in row.contenders.items()}
        for name, (status, reason) in outcomes.items():
            if status == "failed":
                places.setdefault((name, reason), []).append(row.workload.name)
    return [
        f"{name} failed on {first}{f' and {len(others)} more' if others else ''}: {reason}"
        for (name, reason), (first, *others) in places.items()
    ]


def notes(rows: Sequence[Row]) -> list[str]:
    """A line for each row that was skipped, and one for each contender that was ever wrong or skipped."""
    lines = {}
    for row in rows:
        if row.status not in ("ok", "failed"):
            lines[row.workload.name, ""] = f"{row.workload.name}: {row.status}, {row.reason}"
        for name, found in row.contenders.items():
            if found.status not in ("ok", "failed"):
                line = f"{name}: {found.status} on {row.workload.name} ({found.reason})"
                lines.setdefault((name, found.status), line)
    return list(lines.values())
