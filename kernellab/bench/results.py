"""The results of a run, as a table, a DataFrame and a versioned file."""

from dataclasses import asdict, dataclass
from dataclasses import fields as dataclass_fields
from functools import partial
from typing import TYPE_CHECKING, Any

from kernellab.bench.export import is_csv, write_csv
from kernellab.bench.machine import Machine
from kernellab.bench.rows import Measurement, Row
from kernellab.bench.table import format_table
from kernellab.bench.timing import Timing
from kernellab.workloads import fields
from kernellab.workloads.documents import FilePath, read_document, write_document
from kernellab.workloads.files import decode_workload, encode_workload
from kernellab.workloads.records import from_named_records, from_record, from_rows, to_record

if TYPE_CHECKING:
    import pandas as pd

_FORMAT = "kernellab-results"
_VERSION = 1

_TIMING_COLUMNS = [field.name for field in dataclass_fields(Timing)]
_TEXT_COLUMNS = ["name", "group", "op", "contender", "status", "reason", "path"]
_FIGURE_COLUMNS = [*_TIMING_COLUMNS, "speedup", "floor_us", "floor_share", "least_bytes", "launches"]


@dataclass(frozen=True, repr=False)
class Results:
    """`print(results)` gives the table."""

    machine: Machine
    date: str
    rows: tuple[Row, ...]
    interrupted: bool = False

    def __post_init__(self) -> None:
        fields.text("date", self.date)
        fields.flag("interrupted", self.interrupted)

    def __repr__(self) -> str:
        table = format_table(self.machine, self.date, self.rows)
        return f"{table}\n\nInterrupted: the remaining rows were not measured." if self.interrupted else table

    @property
    def passed(self) -> bool:
        """Whether every workload was a valid call, and kernellab right wherever it ran."""
        return all(row.passed for row in self.rows)

    def to_frame(self) -> "pd.DataFrame":
        """One line per workload and contender, and one for each workload that did not run."""
        import pandas as pd  # It takes half a second to load, and the command line does without.

        columns = [*_TEXT_COLUMNS, *_FIGURE_COLUMNS]
        labels = {label: None for row in self.rows for label in row.workload.labels if label not in columns}
        lines = [line for row in self.rows for line in _frame_lines(row)]
        frame = pd.DataFrame(lines, columns=[*columns, *labels])
        return frame.astype(dict.fromkeys(_FIGURE_COLUMNS, float))

    def save(self, path: FilePath) -> None:
        """Write a result file atomically; or, if the name ends in `.csv`, the lines of `to_frame`."""
        if is_csv(path):
            write_csv(self.to_frame(), path)
            return
        header = {"machine": asdict(self.machine), "date": self.date, "interrupted": self.interrupted}
        write_document(path, _FORMAT, _VERSION, header, "rows", map(_encode_row, self.rows))

    @classmethod
    def load(cls, path: FilePath) -> "Results":
        """Read a result file. A ValueError names the file, row and field."""
        with fields.inside(str(path)):
            if is_csv(path):
                raise ValueError("a CSV export cannot be read back: save the results as JSON too")
            return from_record(
                cls,
                read_document(path, _FORMAT, _VERSION),
                machine=_decode_machine,
                rows=lambda rows: from_rows("rows", rows, _decode_row),
            )


def _frame_lines(row: Row) -> list[dict[str, Any]]:
    workload = row.workload
    common = {label: value for label, value in workload.labels.items() if label not in _FIGURE_COLUMNS}
    common |= {"name": workload.name, "group": workload.group, "op": workload.op, "path": row.path}
    if row.status != "ok":
        return [common | {"contender": "", "status": row.status, "reason": row.reason}]
    common |= {"floor_us": row.floor_us, "least_bytes": row.least_bytes, "launches": row.launches}
    return [
        common
        | {"contender": name, "status": measurement.status, "reason": measurement.reason}
        | {"speedup": row.speedup(name), "floor_share": row.floor_share(name)}
        | (asdict(measurement.timing) if measurement.timing else {})
        for name, measurement in row.contenders.items()
    ]


def _encode_row(row: Row) -> dict[str, Any]:
    record = to_record(row) | {"workload": encode_workload(row.workload)}
    if row.contenders:
        record["contenders"] = {
            name: to_record(measurement)
            | ({"timing": to_record(timing)} if (timing := measurement.timing) else {})
            for name, measurement in row.contenders.items()
        }
    return record


def _decode_machine(record: Any) -> Machine:
    with fields.inside("machine"):
        return from_record(Machine, record)


def _decode_row(record: Any) -> Row:
    read_measurement = partial(from_record, Measurement, timing=partial(from_record, Timing))
    return from_record(
        Row,
        record,
        workload=decode_workload,
        contenders=lambda records: from_named_records("contenders", records, read_measurement),
    )
