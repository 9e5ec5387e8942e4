"""The results of a run, as a table, a DataFrame and a versioned file."""

from dataclasses import asdict, dataclass
from dataclasses import fields as dataclass_fields
from typing import TYPE_CHECKING, Any

from kernellab.bench.export import is_csv, write_csv
from kernellab.bench.machine import Machine
from kernellab.bench.rows import Row
from kernellab.bench.table import format_table
from kernellab.bench.timing import Timing
from kernellab.workloads.documents import FilePath, Format
from kernellab.workloads.records import Record

if TYPE_CHECKING:
    import pandas as pd

_TIMING_COLUMNS = [field.name for field in dataclass_fields(Timing)]
_TEXT_COLUMNS = ["name", "group", "op", "contender", "status", "reason", "path"]
_FIGURE_COLUMNS = [*_TIMING_COLUMNS, "speedup", "floor_us", "floor_share", "least_bytes", "launches"]
_FIGURE_COLUMNS += ["sector_floor_us", "tflops"]


@dataclass(frozen=True, repr=False)
class Results(Record):
    """`print(results)` gives the table."""

    machine: Machine
    date: str
    rows: tuple[Row, ...]
    interrupted: bool = False

    def __repr__(self) -> str:
        table = format_table(self.machine, self.date, self.rows)
        return f"{table}\n\nInterrupted: the remaining rows were not measured." if self.interrupted else table

    @property
    def is_empty(self) -> bool:
        """Whether no contender ran on any row."""
        return not any(row.contenders for row in self.rows)

    @property
    def passed(self) -> bool:
        """Whether every workload was a valid call, and kernellab right wherever it ran."""
        return all(row.passed for row in self.rows)

    def to_frame(self) -> "pd.DataFrame":
        """One line per workload and contender, and one for each workload that did not run."""
        import pandas as pd  # It takes half a second to load, and the command line does without.

        labels = _label_columns(self.rows)
        lines = [line for row in self.rows for line in _frame_lines(row, labels)]
        frame = pd.DataFrame(lines, columns=[*_TEXT_COLUMNS, *_FIGURE_COLUMNS, *labels.values()])
        return frame.astype(dict.fromkeys(_FIGURE_COLUMNS, float))

    def save(self, path: FilePath) -> None:
        """Write a result file atomically; or, if the name ends in `.csv`, the lines of `to_frame`."""
        if is_csv(path):
            write_csv(self.to_frame(), path)
        else:
            _FORMAT.save(self, path)

    @classmethod
    def load(cls, path: FilePath) -> "Results":
        """Read a result file. A ValueError names the file, row and field."""
        if is_csv(path):
            raise ValueError(f"{path}: a CSV export cannot be read back: save the results as JSON too")
        return _FORMAT.load(path)


_FORMAT = Format("kernellab-results", 1, Results)


def _label_columns(rows: tuple[Row, ...]) -> dict[str, str]:
    """Each label's column. One named like a column of ours, as `status` is, becomes `label_status`."""
    columns = {label: label for row in rows for label in row.workload.labels}
    for label in (*_TEXT_COLUMNS, *_FIGURE_COLUMNS):
        while label in columns and (columns[label] == label or columns[label] in columns):
            columns[label] = f"label_{columns[label]}"
    return columns


def _frame_lines(row: Row, columns: dict[str, str]) -> list[dict[str, Any]]:
    workload = row.workload
    # Beside a gap, pandas would round a long number, or fail on one that no float can hold.
    common = {
        columns[label]: str(value) if isinstance(value, int) and abs(value) > 2**53 else value
        for label, value in workload.labels.items()
    }
    common |= {"name": workload.name, "group": workload.group, "op": workload.op, "path": row.path}
    if row.status != "ok":
        return [common | {"contender": "", "status": row.status, "reason": row.reason}]
    common |= {"floor_us": row.floor_us, "least_bytes": row.least_bytes, "launches": row.launches}
    common["sector_floor_us"] = row.sector_floor_us
    return [
        common
        | {"contender": name, "status": measurement.status, "reason": measurement.reason}
        | {"speedup": row.speedup(name), "floor_share": row.floor_share(name), "tflops": row.tflops(name)}
        | (asdict(measurement.timing) if measurement.timing else {})
        for name, measurement in row.contenders.items()
    ]
