"""What `kl.explain` returns, as text and as a notebook table."""

from dataclasses import dataclass
from html import escape

from kernellab.runtime.report import counted
from kernellab.runtime.tables import html_table, text_table


@dataclass(frozen=True)
class Step:
    """One launch on a GPU, or one parallel loop on the CPU."""

    path: str
    inputs: int
    workers: int
    """Triton programs, or CPU threads."""
    bytes: int
    """Loaded and stored. An expanded input counts each time it is loaded."""
    detail: str


@dataclass(frozen=True)
class Refusal:
    path: str
    reason: str


@dataclass(frozen=True, repr=False)
class Explanation:
    """How a call would run."""

    operation: str
    backend: str
    result: str
    launches: tuple[Step, ...]
    refused: tuple[Refusal, ...]
    notes: tuple[str, ...] = ()

    @property
    def path(self) -> str:
        """The paths taken, joined by ` + `, or `nothing` where there is no work."""
        return " + ".join(dict.fromkeys(step.path for step in self.launches)) or "nothing"

    @property
    def bytes(self) -> int:
        return sum(step.bytes for step in self.launches)

    def _headline(self) -> str:
        launches = counted(len(self.launches), "launch", "launches")
        return (
            f"{self.operation} on {self.backend} gives {self.result}: {launches}, {self.bytes:,} bytes moved"
        )

    def _rows(self) -> list[tuple[str, str, str]]:
        worker = "thread" if self.backend == "cpu" else "program"
        rows = [
            (
                "taken",
                step.path,
                f"{counted(step.inputs, 'input')}, {counted(step.workers, worker)}, "
                f"{step.bytes:,} bytes; {step.detail}",
            )
            for step in self.launches
        ]
        rows += [("refused", refusal.path, refusal.reason) for refusal in self.refused]
        return rows + [("note", "", note) for note in self.notes]

    def __repr__(self) -> str:
        return f"{self._headline()}\n{text_table(self._rows(), '  ')}".rstrip()

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._headline())}</p>{html_table(('', 'path', 'why, or how'), self._rows())}"
