"""The workload file format, as docs/formats.md describes it."""

from collections.abc import Iterable
from dataclasses import dataclass

from kernellab.resources import DATA
from kernellab.workloads import fields
from kernellab.workloads.documents import FilePath, Format
from kernellab.workloads.records import Record
from kernellab.workloads.sheets import is_sheet, read_sheet
from kernellab.workloads.workload import Workload


@dataclass(frozen=True)
class _WorkloadFile(Record):
    workloads: tuple[Workload, ...]


_FORMAT = Format("kernellab-workloads", 1, _WorkloadFile, rows="workloads")


def load(path: FilePath | None = None) -> list[Workload]:
    """Read a JSON or CSV file, by default the standard suite. A ValueError names the file, row and field."""
    path = DATA / "workloads.json" if path is None else path
    if not is_sheet(path):
        return list(_FORMAT.load(path).workloads)
    with fields.inside(str(path)):
        return read_sheet(path)


def save(workloads: Iterable[Workload], path: FilePath) -> None:
    """Write a workload file atomically."""
    if is_sheet(path):
        raise ValueError(f"{path}: workloads are saved as JSON, as a sheet cannot hold every layout")
    _FORMAT.save(_WorkloadFile(tuple(workloads)), path)
