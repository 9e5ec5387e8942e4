"""The scan lesson's measurements that are no race: made on this GPU, or read from a recording."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch

from kernellab import bench
from kernellab.bench.devices import resolve_device
from kernellab.lab.sweeps import sources
from kernellab.workloads import fields
from kernellab.workloads.documents import Format
from kernellab.workloads.records import Record, read_rows

Row = TypeVar("Row")

FOLDER = sources.RECORDED / "scan"

_VERSION = 1


@dataclass(frozen=True)
class Findings(Record, Generic[Row]):
    machine: bench.Machine
    date: str
    rows: tuple[Row, ...]


@dataclass(frozen=True)
class Experiment(Generic[Row]):
    name: str
    """Its file is `NAME.json`, and its format `kernellab-NAME`."""
    row: type[Row]
    run: Callable[[torch.device], Sequence[Row]]

    @property
    def file(self) -> str:
        return f"{self.name}.json"

    def measure(self) -> Findings[Row]:
        device = resolve_device("cuda")
        machine = sources.this_machine(device)
        return Findings(machine, datetime.now(UTC).isoformat(timespec="seconds"), tuple(self.run(device)))

    def save(self, findings: Findings[Any], folder: Path) -> None:
        self._format.save(findings, folder / self.file)

    def load(self, folder: Path) -> Findings[Row]:
        findings = self._format.load(folder / self.file)
        with fields.inside(self.file):
            return replace(findings, rows=read_rows("rows", findings.rows, self.row))

    @property
    def _format(self) -> Format[Findings[Any]]:
        return Format(f"kernellab-{self.name}", _VERSION, Findings)

    def obtain(self) -> tuple[tuple[Row, ...], str]:
        """The rows, live if there is a GPU, and a line that says where they came from."""
        live = sources.triton_device() == "cuda"
        findings = self.measure() if live else self.load(FOLDER)
        return findings.rows, sources.origin(findings.machine, not live)
