"""Check and time the kernels against torch and the memory floor."""

import argparse
import logging
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from kernellab.cli.statuses import FAILED

if TYPE_CHECKING:
    from kernellab.bench import Results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", metavar="D", help="cpu, cuda or cuda:N (default: the GPU, if there is one)"
    )
    parser.add_argument(
        "--group", metavar="G", nargs="+", action="extend", default=[], help="run only these groups"
    )
    parser.add_argument(
        "--match", metavar="TEXT", default="", help="run only the rows with TEXT in their name"
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--random", metavar="N", type=int, help="N random workloads, of all four families")
    parser.add_argument("--seed", metavar="S", type=int, help="the seed of --random (default: 0)")
    source.add_argument(
        "--workloads", metavar="FILE", help="a workload file, JSON or CSV (default: the standard suite)"
    )
    parser.add_argument(
        "--out",
        metavar="FILE",
        nargs="+",
        action="extend",
        default=[],
        help="save the results as JSON, or as CSV if FILE ends in .csv",
    )
    parser.add_argument(
        "--peer",
        nargs="+",
        action="extend",
        default=[],
        choices=("torch.compile", "flag_gems", "cudnn", "flash", "efficient", "flex"),
        help="time these too, beside torch",
    )
    parser.add_argument(
        "--seconds", metavar="T", type=float, help="the time spent timing each row (default: 0.4)"
    )
    parser.add_argument("--no-progress", action="store_true", help="show no progress bar")


def run(arguments: argparse.Namespace) -> int:
    from kernellab import bench, workloads
    from kernellab.bench.cliffs import describe_cliffs
    from kernellab.bench.contenders import OURS, TORCH
    from kernellab.bench.devices import resolve_device
    from kernellab.bench.export import is_csv
    from kernellab.bench.replay import rank
    from kernellab.bench.stopping import Stopping
    from kernellab.bench.timing import DEFAULT_SECONDS
    from kernellab.workloads.documents import check_writable
    from kernellab.workloads.random_calls import random_workloads
    from kernellab.workloads.sheets import is_sheet

    # Where torch's jagged attention refuses a row, the table says so once.
    logging.getLogger("torch.nested").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "The PyTorch API of nested tensors")
    device = resolve_device(arguments.device)
    chosen: list[workloads.Workload] | None
    if arguments.random is not None:
        chosen = random_workloads(arguments.random, arguments.seed or 0, device.type)
    elif arguments.seed is not None:
        raise ValueError("--seed goes with --random")
    else:
        chosen = None if arguments.workloads is None else workloads.load(arguments.workloads)
    for out in arguments.out:
        check_writable(out)
        if is_sheet(out) and not is_csv(out):
            raise ValueError(f"--out {out}: results are saved as JSON, or for a spreadsheet as .csv")
        if arguments.workloads is not None and Path(out).resolve() == Path(arguments.workloads).resolve():
            raise ValueError("--out would overwrite the workload file")
    if chosen and is_sheet(arguments.workloads or ""):
        _name_the_notes([label for workload in chosen for label in workload.labels if label != "calls"])
    with Stopping() as stopping:
        results = bench.run(
            chosen,
            device,
            groups=arguments.group,
            match=arguments.match,
            contenders=(OURS, TORCH, *arguments.peer),
            seconds=DEFAULT_SECONDS if arguments.seconds is None else arguments.seconds,
            progress=not arguments.no_progress,
        )
        with stopping.held():
            errors = _save(results, arguments.out)
    print(results)
    if errors:
        raise OSError("; ".join(errors))
    if not results.interrupted and any("calls" in row.workload.labels for row in results.rows):
        print(f"\n{rank(results, device)}")
    if arguments.random is not None:
        print(f"\n{describe_cliffs(results.rows)}")
    if not results.passed:
        return FAILED
    if results.interrupted or stopping.signal:
        return stopping.status
    if results.is_empty:
        raise ValueError("every row was skipped, so nothing was measured")
    return 0


def _save(results: "Results", paths: list[str]) -> list[str]:
    """Gives the errors, as one full disk must not cost the other files and the table too."""
    errors = []
    for path in paths:
        if results.is_empty and Path(path).exists():
            print(f"kernellab bench: nothing was measured, so {path} is left as it was", file=sys.stderr)
            continue
        try:
            results.save(path)
        except OSError as error:
            errors.append(f"{path} was not saved: {error}")
    return errors


def _name_the_notes(columns: list[str]) -> None:
    """A column such as `batch` or `strides` looks as if it shaped the calls."""
    if columns:
        names = ", ".join(map(repr, dict.fromkeys(columns)))
        print(f"kernellab bench: these columns are only notes, and change no call: {names}", file=sys.stderr)
