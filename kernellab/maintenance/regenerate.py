"""Measures every timing in `data/` that this device can give."""

import argparse
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from time import perf_counter

import torch

from kernellab import bench
from kernellab.bench.devices import resolve_device
from kernellab.bench.measuring import reason_of
from kernellab.bench.stopping import Stopping
from kernellab.bench.timing import check_budget
from kernellab.maintenance.recipes import SECONDS, Race, Recipe, recipes
from kernellab.maintenance.record import faults
from kernellab.maintenance.rehearsal import compiled_ahead
from kernellab.workloads import fields
from kernellab.workloads.documents import write_atomically

_STAGING = ".unfinished"
_MOST_JOBS = 16


def regenerate(files: Mapping[str, Recipe], out: Path, device: torch.device, jobs: int = 0) -> list[str]:
    """Gives the faults. Each file is replaced once it is whole, and finished parts wait for a rerun."""
    staging = out / _STAGING
    waiting = [
        race
        for file, recipe in files.items()
        if isinstance(recipe, dict)
        for name, race in recipe.items()
        if not (staging / file / f"{name}.json").exists()
    ]
    bandwidth = cache(partial(bench.copy_bandwidth, device))
    found: list[str] = []
    broken = False
    with compiled_ahead(waiting, device, jobs):
        for file, recipe in files.items():
            started, path = perf_counter(), out / f"{file}.json"
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                if isinstance(recipe, dict):
                    results = _joined(recipe, staging / file, partial(_run, device, bandwidth))
                    results.save(path)
                    found += faults(results) if file.startswith("recorded/") else _our_faults(results)
                else:
                    write_atomically(path, _staged(staging / file / path.name, recipe).read_bytes())
                print(f"{file}.json: {perf_counter() - started:.0f} s", flush=True)
            except Exception as error:  # The card's time is too dear to lose the other files.
                broken = True
                found.append(f"{file}.json was not made: {reason_of(error)}")
                print(found[-1], flush=True)
            torch.cuda.empty_cache()
    if not broken:
        _clear(staging, list(files))
    return found


def _joined(races: Mapping[str, Race], folder: Path, run: Callable[[Race, Path], None]) -> bench.Results:
    runs = [
        bench.Results.load(_staged(folder / f"{name}.json", partial(run, race)))
        for name, race in races.items()
    ]
    return replace(runs[-1], rows=tuple(row for one in runs for row in one.rows))


def _run(device: torch.device, bandwidth: Callable[[], float], race: Race, path: Path) -> None:
    results = bench.run(
        race.rows(),
        device,
        contenders=race.contenders,
        extra=race.studies(),
        seconds=race.seconds,
        bandwidth_gbs=bandwidth(),
        progress=sys.stderr.isatty(),
    )
    if results.interrupted:
        raise KeyboardInterrupt
    if results.is_empty:
        raise ValueError(f"no row of {path.stem} ran: {results.rows[0].reason}")
    results.save(path)


def _staged(path: Path, make: Callable[[Path], object]) -> Path:
    if path.exists():
        print(f"{path.stem}: kept from an unfinished run", flush=True)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        make(path)
    return path


def _clear(staging: Path, files: Sequence[str]) -> None:
    """It may also hold the parts of other files."""
    for file in files:
        for part in (staging / file).glob("*.json"):
            part.unlink()
    if not any(staging.rglob("*.json")):
        with suppress(FileNotFoundError):
            shutil.rmtree(staging)


def _our_faults(results: bench.Results) -> list[str]:
    """A peer that fails is a result like any other."""
    missed = [row for row in results.rows if not row.passed or row.status == "skipped"]
    return faults(replace(results, rows=tuple(missed)))


def _chosen(files: Mapping[str, Recipe], texts: Sequence[str]) -> dict[str, Recipe]:
    for text in texts:
        if not any(text in file for file in files):
            raise ValueError(f"--only: no file has {text!r} in its path; they are {', '.join(files)}")
    return {file: recipe for text in texts for file, recipe in files.items() if text in file}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m kernellab.maintenance.regenerate", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="`data`, or a folder like it")
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: the GPU, if there is one")
    parser.add_argument(
        "--only", nargs="+", metavar="TEXT", help="only the files with TEXT in their path, in this order"
    )
    parser.add_argument("--seconds", type=float, metavar="S", help="for each row of the suite")
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="processes that compile ahead (default: on a GPU, up to 16)"
    )
    parser.add_argument("--list", action="store_true", help="show the files and their parts, and stop")
    options = parser.parse_args(arguments)
    stopping = Stopping()
    try:
        device = resolve_device(options.device)
        seconds = SECONDS[device.type] if options.seconds is None else options.seconds
        check_budget(seconds)
        usual_jobs = min(os.cpu_count() or 1, _MOST_JOBS) if device.type == "cuda" else 0
        jobs = usual_jobs if options.jobs is None else fields.integer("--jobs", options.jobs)
        files = _chosen(recipes(device, seconds), options.only or [""])
        if options.list:
            for file, recipe in files.items():
                print(f"{file}.json: {', '.join(recipe)}" if isinstance(recipe, dict) else f"{file}.json")
            return 0
        with stopping:
            found = regenerate(files, options.out, device, jobs)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        print("Interrupted: run the same command again to go on.", file=sys.stderr)
        return stopping.status
    print("\n".join(found) or "Every row ran, and kernellab was right on each.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
