"""A program's call sites, ranked by the time that kernellab would save at each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from kernellab.bench.contenders import OURS, TORCH
from kernellab.bench.export import frame_of
from kernellab.bench.results import Results
from kernellab.bench.rows import Row
from kernellab.bench.timing import Timing
from kernellab.runtime.report import Page, Report, counted
from kernellab.workloads import Workload

if TYPE_CHECKING:
    import pandas as pd

_FASTER, _SLOWER, _TIE, _UNTIMED = (
    "kernellab is faster",
    "torch is faster",
    "no clear difference",
    "not timed",
)
_LEAST_DIFFERENCE = 0.05
# Below this floor, a call's time is mostly the price of making it.
_SMALL_FLOOR_US = 10
_SMALL_ATTENTION_US = 50


class Replayed(NamedTuple):
    """A measured row, and what else is known of its call."""

    row: Row
    planning_us: float = 0.0
    how: str = ""


@dataclass(frozen=True)
class CallSite:
    """One line of a program. Times are sums over all its calls, and None if it was not timed."""

    site: str
    code: str
    op: str
    calls: int
    layouts: int
    verdict: str
    reason: str
    path: str = ""
    torch_us: float | None = None
    kernellab_us: float | None = None
    floor_us: float | None = None
    saved_us: float | None = None
    """Once its layouts are known. Negative where torch is faster."""
    planning_us: float | None = None
    """What kernellab spends on top, the first time that it meets the site's layouts."""


@dataclass(frozen=True, repr=False)
class Ranking(Report):
    sites: tuple[CallSite, ...]
    """The greatest saving first."""
    results: Results
    """The rows that were timed."""
    patch_us: float | None = None
    """What `kl.patch()` would add to all the program's calls to torch, if their number is known."""
    notes: tuple[str, ...] = ()

    @property
    def worth_patching(self) -> list[str]:
        """The operations that save time, taken over all their sites, and clearly so at one of them."""
        return [op for op, us in self._saved_by_operation().items() if us > 0]

    def to_frame(self) -> "pd.DataFrame":
        """One line per site."""
        return frame_of(CallSite, self.sites)

    def _saved_by_operation(self) -> dict[str, float]:
        winners = dict.fromkeys(site.op for site in self.sites if site.verdict == _FASTER)
        return {op: sum(site.saved_us or 0 for site in self.sites if site.op == op) for op in winners}

    def _page(self) -> Page:
        header = ("", "op", "site", "verdict", "calls", "torch", "kernellab", "floor", "saved", "planning")
        rows = [
            (
                str(place),
                site.op.removeprefix("scaled_dot_product_"),
                site.site,
                site.verdict,
                f"{site.calls:,}",
                *map(_ms, (site.torch_us, site.kernellab_us, site.floor_us, site.saved_us, site.planning_us)),
            )
            for place, site in enumerate(self.sites, start=1)
        ]
        places: dict[str, list[str]] = {}
        for place, site in enumerate(self.sites, start=1):
            places.setdefault(site.reason, []).append(str(place))
        reasons = [f"{', '.join(numbers)}: {reason}." for reason, numbers in places.items() if reason]
        legend = (
            f"Times are ms over all of a site's calls, on {self.results.machine.name}. "
            "Planning comes on top, the first time that a layout is met."
        )
        return Page(self._advice(), header, rows, [legend, *reasons, *self.notes])

    def _advice(self) -> str:
        if self.results.interrupted:
            return f"Interrupted after {counted(len(self.sites), 'site')}: too soon for any advice."
        worth = self.worth_patching
        if not any(site.saved_us is not None for site in self.sites):
            return "No site could be timed."
        if not worth:
            return "Leave this program to torch: no operation would save time."
        saved = sum(self._saved_by_operation()[op] for op in worth)
        advice = f"kl.patch({', '.join(map(repr, worth))}) would save {_ms(saved)} ms in these calls"
        if self.patch_us is None:
            return f"{advice}."
        loss = ": leave this program to torch" if self.patch_us >= saved else ""
        return f"{advice}, and add at least {_ms(self.patch_us)} ms to all calls to torch{loss}."


def site_of(workload: Workload) -> tuple[str, str, str]:
    """A row that names no site is one of its own."""
    return str(workload.labels.get("site", workload.name)), str(workload.labels.get("code", "")), workload.op


def count_of(workload: Workload, label: str = "calls") -> int:
    count = workload.labels.get(label, 1)
    return count if isinstance(count, int) and count > 0 else 1


def rank_sites(replayed: Sequence[Replayed]) -> tuple[CallSite, ...]:
    groups: dict[tuple[str, str, str], list[Replayed]] = {}
    for one in replayed:
        groups.setdefault(site_of(one.row.workload), []).append(one)
    sites = [_sum_up(site, group) for site, group in groups.items()]
    return tuple(sorted(sites, key=lambda site: (site.saved_us is None, -(site.saved_us or 0))))


def _sum_up(site: tuple[str, str, str], group: list[Replayed]) -> CallSite:
    calls = sum(count_of(one.row.workload) for one in group)
    layouts = sum(count_of(one.row.workload, "layouts") for one in group)
    timed = [one for one in group if one.row.speedup()]
    untimed = [one.row for one in group if not one.row.speedup()]
    if not timed:
        return CallSite(*site, calls, layouts, _UNTIMED, _why_untimed(untimed[0]))

    rows = [one.row for one in timed]
    ours, theirs = _total(rows, OURS), _total(rows, TORCH)
    floor = sum(row.floor_us * count_of(row.workload) for row in rows)
    planning = sum(one.planning_us * count_of(one.row.workload, "layouts") for one in timed)
    verdict = {-1: _FASTER, 0: _TIE, 1: _SLOWER}[ours.against(theirs, _LEAST_DIFFERENCE)]
    paths: Counter[str] = Counter()
    for row in rows:
        paths[row.path] += count_of(row.workload)

    reasons = [max(timed, key=lambda one: _total([one.row], OURS).us).how]
    # Attention's arithmetic can take long over few bytes.
    is_small = theirs.us < _SMALL_ATTENTION_US * calls or not site[2].endswith("attention")
    if verdict != _TIE and 1 in (ours.rounds, theirs.rounds):
        reasons.append("A call was timed only once, so the noise is unknown: give the race more seconds")
    if verdict == _SLOWER and is_small and floor < _SMALL_FLOOR_US * calls:
        reasons.append("These calls are so small that the price of calling from Python decides")
    if verdict == _FASTER and planning > theirs.us - ours.us:
        reasons.append(f"Planning {counted(layouts, 'layout')} costs more than one run saves")
    if untimed:
        missed = sum(count_of(row.workload) for row in untimed)
        reasons.append(f"The times leave out {counted(missed, 'call')}: {_why_untimed(untimed[0])}")
    reason = ". ".join(filter(None, reasons))
    path = ", ".join(path for path, _ in paths.most_common())
    saved = theirs.us - ours.us
    return CallSite(*site, calls, layouts, verdict, reason, path, theirs.us, ours.us, floor, saved, planning)


def _total(rows: Sequence[Row], contender: str) -> Timing:
    parts = [(timing, count_of(row.workload)) for row in rows if (timing := row.contenders[contender].timing)]
    return Timing(
        us=sum(timing.us * calls for timing, calls in parts),
        low_us=sum(timing.low_us * calls for timing, calls in parts),
        high_us=sum(timing.high_us * calls for timing, calls in parts),
        rounds=min(timing.rounds for timing, _ in parts),
    )


def _why_untimed(row: Row) -> str:
    faults = (
        f"{name} {one.status}: {one.reason}" for name, one in row.contenders.items() if one.status != "ok"
    )
    return row.reason or next(faults, "")


def _ms(us: float | None) -> str:
    return "-" if us is None else f"{us / 1e3:,.{2 if abs(us) >= 100 else 3}f}"
