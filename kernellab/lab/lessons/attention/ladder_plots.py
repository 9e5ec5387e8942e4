"""The ladder's timings in TFLOP/s: a table for each rung, and pictures of the climb and of the detours."""

from dataclasses import dataclass

from kernellab import bench
from kernellab.bench.contenders import TORCH
from kernellab.bench.figures import NOTHING, markdown
from kernellab.lab.display.style import MUTED, Picture, drawing, fill, footnote, headline, looks
from kernellab.lab.sweeps import sources
from kernellab.lab.sweeps.attention_sweeps import LADDER
from kernellab.studies.ladder import DETOURS, RUNGS
from kernellab.workloads import fields
from kernellab.workloads.workload import tensor_specs

_NOISE = 0.03
"""One kernel under two names differs by about this much, as the card's clock follows its power."""


@dataclass(frozen=True, repr=False)
class Table:
    text: str

    def __repr__(self) -> str:
        return self.text

    _repr_markdown_ = __repr__


@dataclass(frozen=True, repr=False)
class Climb:
    results: bench.Results
    recorded: bool

    @property
    def origin(self) -> str:
        return sources.origin(self.results.machine, self.recorded)

    def tflops(self, name: str, call: str = "causal") -> float:
        """Of a rung, a detour, `"kernellab"` or `"torch"`."""
        row = self._row(call)
        found = row.contenders[fields.choice("name", name, row.contenders)]
        if (rate := row.tflops(name)) is None:
            raise ValueError(
                f"tflops(): {name!r} has no valid time on {call!r} ({found.status}: {found.reason})"
            )
        return rate

    def step(self, name: str) -> Table:
        """What one rung or detour changes, on each call."""
        below, rows = (RUNGS | DETOURS)[fields.choice("name", name, RUNGS | DETOURS)].below, self.results.rows
        columns = {"TFLOP/s": [row.workload.name for row in rows]}
        for one in filter(None, (below, name)):
            columns[one] = [f"{rate:,.0f}" if (rate := row.tflops(one)) else NOTHING for row in rows]
        if below:
            columns["change"] = [_change(row, below, name) for row in rows]
        return Table(markdown(columns))

    def plot(self, call: str = "causal", up_to: str | None = None) -> Picture:
        """A bar for each rung, whose darker end is what that rung added."""
        names, row = list(RUNGS), self._row(call)
        names = names[: names.index(fields.choice("up_to", up_to, RUNGS)) + 1] if up_to else names
        with drawing(1.5 + 0.3 * len(names)) as page:
            axes = page.add_subplot(xlabel="TFLOP/s", ylim=(-0.6, len(names) - 0.4))
            for place, name in enumerate(names):
                below, rate = RUNGS[name].below, row.tflops(name) or 0
                axes.barh(place, rate, color=looks(["after"])["after"].colour)
                axes.barh(place, min(rate, (below and row.tflops(below)) or 0), color=fill(0))
                label = f" {rate:,.0f}" if rate else f" {row.contenders[name].status}"
                axes.text(rate, place, label, va="center", backgroundcolor="white", zorder=0.9)
            if theirs := row.tflops(TORCH):
                axes.axvline(
                    theirs, color=looks([TORCH])[TORCH].colour, zorder=0.8, label=f"torch: {theirs:,.0f}"
                )
                axes.legend(loc="lower right", frameon=True, edgecolor="white", framealpha=1)
            axes.set_yticks(range(len(names)), names)
            axes.set_xlim(0, 1.08 * max(row.tflops(name) or 1 for name in (*RUNGS, TORCH)))
            headline(page, title := f"The ladder: {_described(row)}")
            footnote(page, self.origin)
            return Picture(page, title)

    def detours(self) -> Picture:
        """Each detour's speed over that of the rung it starts from, with a dot for each call."""
        rows = self.results.rows
        with drawing(1.6 + 0.45 * len(DETOURS)) as page:
            axes = page.add_subplot(xlabel="change in speed, %", ylim=(len(DETOURS) - 0.5, -0.5))
            for at, (row, marker) in enumerate(zip(rows, "osD^", strict=True)):
                gains = [_gain(row, str(rung.below), name) for name, rung in DETOURS.items()]
                heights = [place + 0.16 * (at - 1.5) for place, gain in enumerate(gains) if gain is not None]
                percents = [100 * gain for gain in gains if gain is not None]
                style = {"marker": marker, "color": fill(at), "markeredgecolor": MUTED, "linestyle": ""}
                axes.plot(percents, heights, label=row.workload.name, **style)  # type: ignore[arg-type]
            axes.axvline(0, color=MUTED, linewidth=0.8, zorder=1)
            axes.set_yticks(
                range(len(DETOURS)), [f"{name}\nfrom “{rung.below}”" for name, rung in DETOURS.items()]
            )
            axes.grid(axis="y")
            page.legend(loc="outside upper right", ncols=len(rows))
            headline(page, "Steps that did not help")
            footnote(page, self.origin)
            return Picture(page, "Steps that did not help")

    def _row(self, call: str) -> bench.Row:
        rows = {row.workload.name: row for row in self.results.rows}
        row = rows[fields.choice("call", call, rows)]
        if row.status != "ok":
            raise ValueError(f"the call {call!r} was not timed: {row.reason}")
        return row

    def __repr__(self) -> str:
        rows = self.results.rows
        columns = {
            "Call": [row.workload.name for row in rows],
            "Is": list(map(_described, rows)),
            "GFLOP": [f"{row.flops / 1e9:,.0f}" for row in rows],
            "torch's TFLOP/s": [f"{rate:,.0f}" if (rate := row.tflops(TORCH)) else NOTHING for row in rows],
        }
        return f"{markdown(columns)}\n\n{self.origin}"

    _repr_markdown_ = __repr__


def climb(live: bool = False) -> Climb:
    """The ladder's recorded timings, or with `live` those of this GPU, on which some rungs may not run."""
    if not live:
        return Climb(sources.load_recorded(LADDER), recorded=True)
    if not sources.is_live(LADDER):
        raise ValueError("climb(): live=True needs an NVIDIA GPU and Triton; without it you get a recording")
    return Climb(sources.time_live(LADDER, LADDER.workloads(), {}, progress=True), recorded=False)


def _gain(row: bench.Row, below: str, name: str) -> float | None:
    before, after = row.tflops(below), row.tflops(name)
    return after / before - 1 if before and after else None


def _change(row: bench.Row, below: str, name: str) -> str:
    gain = _gain(row, below, name)
    return (
        NOTHING if gain is None else f"{gain:+.0%}".replace("-", "−") if abs(gain) >= _NOISE else "about none"
    )


def _described(row: bench.Row) -> str:
    batch, heads, tokens, dim = next(iter(tensor_specs(row.workload))).shape
    causal = "causal" if row.workload.kwargs["is_causal"] else "not causal"
    return f"{batch} × {heads} heads, {tokens:,} tokens, dim {dim}, {causal}"
