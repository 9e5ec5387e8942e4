"""A sweep's figures, which know where they came from and show as a table or a plot."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kernellab import bench
from kernellab.lab.display.style import Picture
from kernellab.lab.figures import plots
from kernellab.lab.figures.tables import html_table
from kernellab.lab.sweeps import sources
from kernellab.lab.sweeps.sweep import Grid

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Timings:
    results: bench.Results
    recorded: bool = False

    def plot(self, x: str | None = None, y: str = "time", title: str = "") -> Picture:
        """Draw `y` against the setting `x`, or against `"bytes"`; with no `x`, a line of dots for each row.

        `y` is `"time"`, `"device time"`, `"bandwidth"`, or with no `x`, `"gain"`: before's time over after's.
        """
        if x is not None:
            return plots.against(self.results.rows, x, y, title, self.origin)
        if y == "gain":
            return plots.gains(self.results.rows, title, self.origin)
        return plots.by_row(self.results.rows, y, title, self.origin)

    def us(self, contender: str, **settings: Any) -> float:
        """Microseconds per call of a contender, or of `"floor"`, on the one row that has these settings.

        A row's `name` counts as a setting.
        """
        rows = [
            row
            for row in self.results.rows
            if settings.items() <= {"name": row.workload.name, **row.workload.labels}.items()
        ]
        if len(rows) != 1:
            raise ValueError(f"us(): expected one row with the settings {settings}, but found {len(rows)}")
        if contender == "floor" and rows[0].status == "ok":
            return rows[0].floor_us
        found = rows[0].contenders.get(contender)
        if found is None or found.timing is None or found.status != "ok":
            why = f"{found.status}: {found.reason}" if found else rows[0].reason or "it did not take part"
            raise ValueError(f"us(): {contender!r} has no valid time on {rows[0].workload.name} ({why})")
        return found.timing.us

    def to_frame(self) -> "pd.DataFrame":
        """One line per row and contender."""
        return self.results.to_frame()

    @property
    def origin(self) -> str:
        return sources.origin(self.results.machine, self.recorded)

    def __repr__(self) -> str:
        return f"{self.origin}\n{self.results!r}"

    def _repr_html_(self) -> str:
        return html_table(self.results.rows, self.origin)


def measure(sweep: str, /, **contenders: Callable[..., Any]) -> Timings:
    """Check and time a lesson's sweep, or load its recording if it is for a GPU and there is none.

    Functions of your own, with the operation's signature, join the race under the names that you give them.
    """
    chosen = sources.find_sweep(sweep)
    if not sources.is_live(chosen):
        if contenders:
            raise ValueError(
                f"measure(): {sweep} is a recording here, as there is no GPU, so none can join it"
            )
        return Timings(sources.load_recorded(chosen), recorded=True)
    if isinstance(chosen.rows, Grid):
        raise ValueError(f"measure(): {sweep} has too many rows to time at once; explore({sweep!r}) shows it")
    return Timings(sources.time_live(chosen, chosen.workloads(), contenders, progress=True))
