"""What was measured for one workload."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from kernellab.bench.contenders import OURS, TORCH
from kernellab.bench.timing import Timing
from kernellab.workloads import Workload
from kernellab.workloads.fields import Amount, Natural
from kernellab.workloads.records import Record

# A small call on a shape never seen before should take at most this many times torch's time, plus so many µs.
BAR_FACTOR, BAR_US = 2, 10


@dataclass(frozen=True)
class Measurement(Record):
    """One contender on one workload."""

    status: Literal["ok", "wrong", "failed", "skipped"] = "ok"
    """"ok"; "wrong", which is timed all the same; "failed", if it raised; or "skipped"."""
    reason: str = ""
    timing: Timing | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.timing is not None) != (self.status in ("ok", "wrong")):
            raise ValueError("timing: a contender has one exactly when its status is ok or wrong")


@dataclass(frozen=True)
class Row(Record):
    workload: Workload
    status: Literal["ok", "failed", "skipped"] = "ok"
    """"ok" if the contenders ran; "skipped"; or "failed", if the workload is no valid call."""
    reason: str = ""
    least_bytes: Natural = 0
    floor_us: Amount = 0.0
    path: str = ""
    """The path that kernellab chose."""
    launches: Natural = 0
    contenders: Mapping[str, Measurement] = field(default_factory=dict)
    sector_floor_us: Amount | None = None
    """The floor in whole sectors. Only on a GPU, and not for attention, gradients or ever new shapes."""
    flops: Natural = 0
    """Attention's additions and multiplications, for the keys that a query sees."""

    @property
    def passed(self) -> bool:
        """False if the workload is no valid call, or kernellab was wrong or failed. Peers do not count."""
        ours = self.contenders.get(OURS)
        return self.status != "failed" and (ours is None or ours.status == "ok")

    def speedup(self, contender: str = OURS) -> float | None:
        """Torch's time over the contender's. None unless the contender was right and torch was timed."""
        timing = self._credited(contender)
        baseline = self.contenders[TORCH].timing if TORCH in self.contenders else None
        return baseline.us / timing.us if timing and baseline else None

    def floor_share(self, contender: str = OURS) -> float | None:
        """The floor over the contender's time: 1 is the speed of a copy. None unless it was right."""
        timing = self._credited(contender)
        return self.floor_us / timing.us if timing else None

    def tflops(self, contender: str = OURS) -> float | None:
        """In TFLOP/s. None unless the contender was right, and the row's `flops` were counted."""
        timing = self._credited(contender)
        return self.flops / timing.us / 1e6 if timing and self.flops else None

    def over_sector_floor(self) -> float | None:
        """Kernellab's time over the sector floor. None unless it was right, and there is such a floor."""
        timing = self._credited(OURS)
        return timing.us / self.sector_floor_us if timing and self.sector_floor_us else None

    def bar_us(self) -> float | None:
        """The time that a row of ever new shapes should stay within. None unless torch was timed on one."""
        baseline = self.contenders[TORCH].timing if TORCH in self.contenders else None
        return BAR_FACTOR * baseline.us + BAR_US if baseline and self.workload.new_shapes else None

    def meets_bar(self) -> bool:
        """Whether kernellab was right, and within `bar_us`."""
        ours, bar = self._credited(OURS), self.bar_us()
        return bool(ours and bar and ours.us <= bar)

    def _credited(self, contender: str) -> Timing | None:
        measurement = self.contenders.get(contender)
        return measurement.timing if measurement and measurement.status == "ok" else None
