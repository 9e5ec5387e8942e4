"""Timelines of the host and the GPU, with a slider over the host's own work."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from kernellab.lab.display.slider import Slider
from kernellab.lab.display.style import Picture, drawing, fill, footnote, headline, looks
from kernellab.lab.display.text import figure
from kernellab.lab.lessons.scan.timelines import HOST_WORK, TIMELINES, Timeline

_COLOURS = {"prepare": "#cccccc", "matmul": fill(2)}
_FIRST_SHOWN = 3


@dataclass(frozen=True, repr=False)
class Timelines:
    rows: Sequence[Timeline]
    origin: str

    def us(self, contender: str, host_work: int) -> float:
        """Microseconds for the whole loop. `host_work` is in quarters of the GPU's work."""
        for row in self.rows:
            if (row.contender, row.host_work) == (contender, host_work):
                return row.us
        names = ", ".join(dict.fromkeys(row.contender for row in self.rows))
        raise ValueError(
            f"us(): expected one of {names} and a host_work from 0 to {HOST_WORK[-1]}, "
            f"but got {contender!r} and {host_work!r}"
        )

    def slide(self) -> Slider:
        """The timelines, with a slider over the host's work."""
        return Slider("host work", HOST_WORK, _FIRST_SHOWN, self._draw)

    def __repr__(self) -> str:
        return f"<Timelines: {self.origin}>"

    def _draw(self, host_work: int) -> Picture:
        rows = [row for row in self.rows if row.host_work == host_work]
        verdicts = [f"{row.contender}: {figure(row.us)} µs, GPU idle {row.idle_share:.0%}" for row in rows]
        title = f"The host's own work is {host_work / 4:.0%} of the GPU's"
        with drawing(1.4 + 0.95 * len(rows)) as page:
            panels = page.subplots(len(rows), sharex=True, squeeze=False)[:, 0]
            keys = [Patch(color=_COLOURS["prepare"], label="the host's own work")]
            keys.append(Patch(color=_COLOURS["matmul"], label="matmul"))
            for axes, row, verdict in zip(panels, rows, verdicts, strict=True):
                colour = looks([row.contender])[row.contender].colour
                _draw_lanes(axes, row, colour)
                axes.set_title(verdict)
                keys.append(Patch(color=colour, label=f"scan: {row.contender}"))
            panels[-1].set(xlabel="time (µs)", xlim=(0, 1.01 * max(row.us for row in rows)))
            panels[-1].xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
            panels[0].legend(
                handles=keys, loc="lower left", bbox_to_anchor=(0, 1.45), ncols=5, borderaxespad=0
            )
            headline(page, title)
            foot = f"{self.origin} The median run. Awaiting a launch counts as busy."
            footnote(page, foot)
            return Picture(page, f"{title}. {'; '.join(verdicts)}. {self.origin}")


def _draw_lanes(axes: Axes, row: Timeline, scan_colour: str) -> None:
    for lane, spans in enumerate((row.host, row.device)):
        colours = [_COLOURS.get(task, scan_colour) for task, _, _ in spans]
        bars = [(start, end - start) for _, start, end in spans]
        axes.broken_barh(bars, (lane - 0.38, 0.76), facecolors=colours, linewidth=0)
    axes.set_yticks((0, 1), ("host", "GPU"))
    axes.set_ylim(1.55, -0.5)
    axes.tick_params(axis="y", length=0)


def scan_timelines() -> Timelines:
    """A loop of host work, a matmul and a scan: measured on this GPU, or recorded if there is none."""
    return Timelines(*TIMELINES.obtain())
