"""The rows of a run that most need a look: those far from the floor, and those behind torch."""

from collections.abc import Sequence

from kernellab.bench.rows import Row
from kernellab.bench.table import LARGE_FLOOR_US
from kernellab.runtime.report import counted, printable

NEAR_FLOOR = 1.5
BEHIND_TORCH = 1.1
_WORST = 8


def describe_cliffs(rows: Sequence[Row]) -> str:
    lines = []
    for group in dict.fromkeys(row.workload.group for row in rows):
        timed = [row for row in rows if row.workload.group == group and row.speedup()]
        large = [row for row in timed if row.floor_us >= LARGE_FLOOR_US]
        far = _beyond([(1 / share, row) for row in large if (share := row.floor_share())], NEAR_FLOOR)
        behind = _beyond([(1 / speedup, row) for row in large if (speedup := row.speedup())], BEHIND_TORCH)
        # Attention is bound by arithmetic, so its memory floor points at nothing.
        cliffs = {"floor": (far, NEAR_FLOOR, "the floor")} if group != "attention" else {}
        if sectors := [(ratio, row) for row in large if (ratio := row.over_sector_floor())]:
            cliffs["sector floor"] = (_beyond(sectors, NEAR_FLOOR), NEAR_FLOOR, "the sector floor")
        cliffs["torch"] = (behind, BEHIND_TORCH, "torch's time")
        counts = [f"{len(found)} over {limit} times {what}" for found, limit, what in cliffs.values()]
        lines.append(f"{group}: {', '.join([counted(len(large), 'large row'), *counts])}.")
        for what, (worst, _, _) in cliffs.items():
            lines += [
                f"  {ratio:6.2f}x {what}  {row.workload.name}  ({row.path})" for ratio, row in worst[:_WORST]
            ]
    return "\n".join(map(printable, lines))


def _beyond(ratios: list[tuple[float, Row]], limit: float) -> list[tuple[float, Row]]:
    return sorted((pair for pair in ratios if pair[0] > limit), key=lambda pair: -pair[0])
