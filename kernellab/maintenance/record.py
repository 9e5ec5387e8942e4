"""Records the GPU sweeps that the lessons show where there is no GPU."""

import argparse
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from kernellab import bench
from kernellab.bench.stopping import Stopping
from kernellab.lab.sweeps.catalogue import RECORDINGS
from kernellab.lab.sweeps.sweep import Sweep
from kernellab.workloads import Workload

_ROWS_BETWEEN_SAVES = 46
_QUICK_SECONDS = 0.02


def record(sweeps: Sequence[Sweep], path: Path, bandwidth_gbs: float, quick: bool = False) -> bench.Results:
    """Time the sweeps into one results file, which is marked as interrupted until its last row is in."""
    rows: tuple[bench.Row, ...] = ()
    started = time.perf_counter()
    for sweep in sweeps:
        workloads = _one_of_each_kind(sweep.workloads()) if quick else sweep.workloads()
        for first in range(0, len(workloads), _ROWS_BETWEEN_SAVES):
            part = bench.run(
                workloads[first : first + _ROWS_BETWEEN_SAVES],
                sweep.device,
                extra=sweep.studies(),
                seconds=_QUICK_SECONDS if quick else sweep.seconds,
                bandwidth_gbs=bandwidth_gbs,
                progress=False,
            )
            rows += part.rows
            if not (so_far := replace(part, rows=rows, interrupted=True)).is_empty:
                so_far.save(path)
            if part.interrupted:
                raise KeyboardInterrupt
            done, elapsed = first + len(part.rows), time.perf_counter() - started
            print(f"{path.name}: {sweep.name}, {done} of {len(workloads)} rows, {elapsed:.0f} s", flush=True)
    results = replace(part, rows=rows)
    if not results.is_empty or not path.exists():
        results.save(path)
    return results


def faults(results: bench.Results) -> list[str]:
    """A line for each row that did not run, and for each contender that was wrong or failed.

    A row's label `fails` names a contender whose failure is the lesson. There, its success is the fault.
    """
    lines = []
    for row in results.rows:
        outcomes: dict[str, bench.Row | bench.Measurement] = {"row": row, **row.contenders}
        lines += [
            f"{row.workload.group}, {row.workload.name}: {name} {outcome.status}: {outcome.reason}"
            for name, outcome in outcomes.items()
            if outcome.status != ("failed" if name == row.workload.labels.get("fails") else "ok")
        ]
    return lines


def _one_of_each_kind(workloads: Sequence[Workload]) -> list[Workload]:
    """The first row of each layout."""
    return list({row.labels.get("layout"): row for row in reversed(workloads)}.values())


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m kernellab.maintenance.record", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder for the files")
    parser.add_argument("--sweep", choices=RECORDINGS, help="record only the sweeps of this file")
    parser.add_argument("--quick", action="store_true", help="a trial run, with one row of each kind")
    options = parser.parse_args(arguments)
    if not torch.cuda.is_available():
        parser.error("recording needs a CUDA device, and torch finds none")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out: {error}")
    bandwidth = bench.copy_bandwidth("cuda")
    found = []
    stopping = Stopping()
    try:
        with stopping:
            for name in [options.sweep] if options.sweep else RECORDINGS:
                found += faults(
                    record(RECORDINGS[name], options.out / f"{name}.json", bandwidth, options.quick)
                )
    except KeyboardInterrupt:
        print("Interrupted: the rows measured so far are saved.", file=sys.stderr)
        return stopping.status
    print("\n".join(found) or "Every contender was right on every row.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
