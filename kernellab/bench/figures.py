"""A table of measured figures that is no race of workloads, such as the times of first calls."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Self

import torch
from msgspec import Meta

from kernellab.bench.machine import Machine, copy_bandwidth, describe_machine
from kernellab.bench.timing import rounded
from kernellab.runtime.report import printable
from kernellab.workloads.documents import FilePath, Format
from kernellab.workloads.fields import Scalar
from kernellab.workloads.records import Record

NOTHING = "–"


@dataclass(frozen=True)
class Column(Record):
    heading: str
    decimals: Annotated[int, Meta(ge=0, le=9)] = 0
    unit: str = ""
    """Written after each number, as `×` is."""

    def shown(self, cell: Scalar) -> str:
        if isinstance(cell, str):
            return re.sub(r"[\\|<\[]", r"\\\g<0>", printable(cell))
        return NOTHING if cell is None else f"{cell:,.{self.decimals}f}{self.unit}"


@dataclass(frozen=True, repr=False)
class Figures(Record):
    """`print(figures)` gives the table in Markdown."""

    machine: Machine
    date: str
    columns: tuple[Column, ...]
    rows: Sequence[Sequence[Scalar]]
    """Numbers, text, or None where there is no figure."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for number, row in enumerate(self.rows, start=1):
            if len(row) != len(self.columns):
                raise ValueError(f"row {number}: expected {len(self.columns)} cells, got {len(row)}")

    @classmethod
    def of(
        cls,
        device: torch.device,
        columns: Iterable[Column],
        rows: Iterable[Sequence[Scalar]],
        packages: Sequence[str] = (),
    ) -> Self:
        """Figures just measured here. The versions of `packages` are noted beside the usual ones."""
        kept = [[rounded(cell) if isinstance(cell, float) else cell for cell in row] for row in rows]
        machine = describe_machine(device, copy_bandwidth(device), list(packages))
        return cls(machine, now(), tuple(columns), kept)

    def cells(self) -> dict[str, list[str]]:
        """As they are shown, by heading."""
        return {
            column.heading: [column.shown(row[at]) for row in self.rows]
            for at, column in enumerate(self.columns)
        }

    def __repr__(self) -> str:
        return markdown(self.cells())

    def save(self, path: FilePath) -> None:
        _FORMAT.save(self, path)

    @classmethod
    def load(cls, path: FilePath) -> "Figures":
        return _FORMAT.load(path)


_FORMAT = Format("kernellab-figures", 1, Figures)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def markdown(columns: Mapping[str, Sequence[str]]) -> str:
    """Of cells by heading. A column is aligned to the right if a cell of it begins with a figure."""
    header, *body = (
        f"| {' | '.join(cells)} |".replace("|  |", "| |")
        for cells in (columns, *zip(*columns.values(), strict=True))
    )
    is_figure = re.compile(r"[0-9][0-9,.]*(×|%| \(|$)").match
    rule = "|".join("--:" if any(map(is_figure, cells)) else "---" for cells in columns.values())
    return "\n".join([header, f"|{rule}|", *body])
