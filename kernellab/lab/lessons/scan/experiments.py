"""The scan lesson's measurements that are no race: made on this GPU, or read from a recording."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch

from kernellab import bench
from kernellab.bench.devices import resolve_device
from kernellab.lab.sweeps import sources
from kernellab.workloads import fields
from kernellab.workloads.documents import read_document, write_document
from kernellab.workloads.records import from_record, from_rows

Row = TypeVar("Row")

FOLDER = sources.RECORDED / "scan"

_VERSION = 1


@dataclass(frozen=True)
class Findings(Generic[Row]):
    machine: bench.Machine
    date: str
    rows: tuple[Row, ...]

    def __post_init__(self) -> None:
        fields.text("date", self.date)


@dataclass(frozen=True)
class Experiment(Generic[Row]):
    name: str
    """Its file is `NAME.json`, and its format `kernellab-NAME`."""
    row: type[Row]
    """A dataclass that checks its own fields."""
    run: Callable[[torch.device], Sequence[Row]]

    @property
    def file(self) -> str:
        return f"{self.name}.json"

    def measure(self) -> Findings[Row]:
        device = resolve_device("cuda")
        machine = sources.this_machine(device)
        return Findings(machine, datetime.now(UTC).isoformat(timespec="seconds"), tuple(self.run(device)))

    def save(self, findings: Findings[Any], folder: Path) -> None:
        header = {"machine": asdict(findings.machine), "date": findings.date}
        rows = map(asdict, findings.rows)
        write_document(folder / self.file, f"kernellab-{self.name}", _VERSION, header, "rows", rows)

    def load(self, folder: Path) -> Findings[Row]:
        with fields.inside(self.file):
            return from_record(
                Findings,
                read_document(folder / self.file, f"kernellab-{self.name}", _VERSION),
                machine=partial(from_record, bench.Machine),
                rows=lambda rows: from_rows("rows", rows, partial(from_record, self.row)),
            )

    def obtain(self) -> tuple[tuple[Row, ...], str]:
        """The rows, live if there is a GPU, and a line that says where they came from."""
        live = sources.triton_device() == "cuda"
        findings = self.measure() if live else self.load(FOLDER)
        return findings.rows, sources.origin(findings.machine, not live)
