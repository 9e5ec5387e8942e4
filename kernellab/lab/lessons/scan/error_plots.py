"""The error of `cumsum` against shape, dim and dtype."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from kernellab.lab.display.style import Look, Picture, drawing, footnote, headline, looks
from kernellab.lab.lessons.scan.errors import DTYPES, ERRORS, Accuracy
from kernellab.workloads import fields


@dataclass(frozen=True, repr=False)
class Errors:
    rows: Sequence[Accuracy]
    origin: str

    def repeats(self, dtype: str = "float32") -> None:
        """Print how many different results each contender gave for one long vector."""
        fields.choice("dtype", dtype, DTYPES)
        for row in self.rows:
            if row.dtype == dtype and row.runs > 1:
                results = "the same bits" if row.distinct == 1 else f"{row.distinct} different results"
                print(f"{row.contender}: {results} in {row.runs} runs")
        print(self.origin)

    def plot(self) -> Picture:
        """A panel for each dtype, and a line of dots for each shape and dim."""
        cases = list(dict.fromkeys(map(_case, self.rows)))
        contenders = looks([row.contender for row in self.rows])
        title = "The largest relative error of cumsum, on positive values"
        with drawing(1.7 + 0.27 * len(cases)) as page:
            panels = page.subplots(1, len(DTYPES), sharey=True)
            for axes, dtype in zip(panels, DTYPES, strict=True):
                _draw_panel(axes, [row for row in self.rows if row.dtype == dtype], cases, contenders)
            panels[0].set_yticks(range(len(cases)), cases)
            panels[0].set_ylim(len(cases) - 0.5, -0.5)
            keys = [
                Line2D([], [], color=look.colour, marker=look.marker, linestyle="", label=name)
                for name, look in contenders.items()
            ]
            keys.append(Line2D([], [], color="k", linestyle="--", label="rounding the exact sum once"))
            panels[0].legend(handles=keys, loc="lower left", bbox_to_anchor=(0, 1.07), ncols=4).set_in_layout(
                False
            )
            headline(page, f"{title}\n", linespacing=1.8)
            foot = f"{self.origin} Against sums in float64; an error of 1 is as large as the sum itself."
            footnote(page, foot)
            return Picture(page, f"{title}: {', '.join(contenders)}. {self.origin}")

    def __repr__(self) -> str:
        return f"<Errors: {self.origin}>"


def _case(row: Accuracy) -> str:
    return f"{'×'.join(map(str, row.shape))}, dim {row.dim}"


def _tick(value: float, position: int) -> str:
    return f"{value:g}" if value >= 1e-3 else f"{value:.0e}".replace("e-0", "e−")


def _draw_panel(axes: Axes, rows: Sequence[Accuracy], cases: list[str], contenders: dict[str, Look]) -> None:
    for name, look in contenders.items():
        own = [row for row in rows if row.contender == name]
        places = [cases.index(_case(row)) for row in own]
        axes.plot([row.error for row in own], places, look.marker, color=look.colour, markersize=5.5)
    rounding = torch.finfo(fields.DTYPES[rows[0].dtype]).eps / 2
    axes.axvline(rounding, color="k", linestyle="--", linewidth=1.2)
    axes.set(xscale="log", title=rows[0].dtype, xlabel="relative error")
    axes.set_xlim(rounding / 3, 3 * max(rounding, *(row.error for row in rows)))
    axes.xaxis.set_major_formatter(FuncFormatter(_tick))
    axes.minorticks_off()
    axes.tick_params(axis="y", length=0)
    axes.grid()


def scan_errors() -> Errors:
    """The errors of `cumsum`: measured on this GPU, or recorded if there is none."""
    return Errors(*ERRORS.obtain())
