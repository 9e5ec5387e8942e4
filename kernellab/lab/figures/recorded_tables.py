"""The manual's measured tables, for a lesson to show."""

from dataclasses import dataclass

from kernellab.bench.figures import Figures
from kernellab.lab.sweeps.sources import origin
from kernellab.resources import DATA


@dataclass(frozen=True, repr=False)
class RecordedTable:
    figures: Figures

    def __repr__(self) -> str:
        return f"{self.figures}\n\n{origin(self.figures.machine, recorded=True)}"

    _repr_markdown_ = __repr__


def recorded_table(name: str) -> RecordedTable:
    """A table such as `"unpad-h100"`, with the machine that it was measured on."""
    files = {path.stem: path for path in sorted((DATA / "figures").glob("*.json"))}
    if name not in files:
        raise ValueError(f"recorded_table(): there is no table {name!r}; the tables are {', '.join(files)}")
    return RecordedTable(Figures.load(files[name]))
