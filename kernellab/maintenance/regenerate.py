"""Measures every timing in `data/` that this device can give."""

import argparse
import importlib.util
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import torch

from kernellab import bench
from kernellab.bench.contenders import COMPILED, FLAG_GEMS, OURS, TORCH
from kernellab.bench.devices import resolve_device
from kernellab.bench.timing import check_budget
from kernellab.lab.lessons.attention import call_profile
from kernellab.lab.lessons.scan.errors import ERRORS
from kernellab.lab.lessons.scan.timelines import TIMELINES
from kernellab.lab.sweeps.catalogue import RECORDINGS
from kernellab.maintenance.record import faults, record
from kernellab.workloads import load

_STAGING = ".unfinished"
Part = Callable[[Path], object]
"""Measures one group or sweep into a results file."""
_EXPERIMENTS: dict[str, Callable[[Path], None]] = {
    "recorded/scan/timelines": lambda path: TIMELINES.save(TIMELINES.measure(), path.parent),
    "recorded/scan/errors": lambda path: ERRORS.save(ERRORS.measure(), path.parent),
    "recorded/attention/jagged-profile": lambda path: call_profile.measure_profile("cuda").save(path),
}
"""The lessons' recordings of a GPU that are no race. Each has a format of its own, and is made in one go."""


def files_for(device: torch.device, seconds: float) -> dict[str, dict[str, Part]]:
    """The files, by their place in `data/` and without an ending, and the parts that each is made of."""
    bandwidth = cache(partial(bench.copy_bandwidth, device))
    gpu = device.type == "cuda"
    peers = [COMPILED, *([FLAG_GEMS] if importlib.util.find_spec(FLAG_GEMS) else [])] if gpu else []

    def run_group(group: str, path: Path) -> None:
        results = bench.run(
            None,
            device,
            groups=[group],
            contenders=[OURS, TORCH, *peers],
            seconds=seconds,
            bandwidth_gbs=bandwidth(),
        )
        if results.interrupted:
            raise KeyboardInterrupt
        results.save(path)

    files: dict[str, dict[str, Part]] = {}
    for group in dict.fromkeys(row.group for row in load() if device.type in row.devices):
        family = group.partition("-")[0]
        files.setdefault(f"results/{family}-{_short_name(device)}", {})[group] = partial(run_group, group)
    for name, sweeps in RECORDINGS.items() if gpu else ():
        files[f"recorded/{name}"] = {
            sweep.name: partial(lambda sweep, path: record([sweep], path, bandwidth()), sweep)
            for sweep in sweeps
        }
    return files


def regenerate(files: dict[str, dict[str, Part]], out: Path, experiments: Sequence[str] = ()) -> list[str]:
    """Each file is replaced once it is whole. Parts wait in a folder of their own, so a rerun resumes."""
    staging = out / _STAGING
    found = []
    for file, parts in files.items():
        runs = [_finished(staging / file / f"{name}.json", part) for name, part in parts.items()]
        results = replace(runs[-1], rows=tuple(row for run in runs for row in run.rows))
        found += faults(results) if file.startswith("recorded/") else _our_faults(results)
        (out / file).parent.mkdir(parents=True, exist_ok=True)
        results.save(out / f"{file}.json")
        print(f"{file}.json: {len(results.rows)} rows", flush=True)
    for file in experiments:
        (out / file).parent.mkdir(parents=True, exist_ok=True)
        _EXPERIMENTS[file](out / f"{file}.json")
        print(f"{file}.json", flush=True)
    for file in files:
        shutil.rmtree(staging / file)
    for folder in (staging / "results", staging / "recorded", staging):
        with suppress(OSError):  # It may hold the parts of other files.
            folder.rmdir()
    return found


def _finished(path: Path, part: Part) -> bench.Results:
    with suppress(FileNotFoundError):
        if not (kept := bench.Results.load(path)).interrupted:
            print(f"{path.stem}: kept from the unfinished run of {kept.date}", flush=True)
            return kept
    path.parent.mkdir(parents=True, exist_ok=True)
    part(path)
    return bench.Results.load(path)


def _our_faults(results: bench.Results) -> list[str]:
    """A peer that fails is a result like any other."""
    missed = [row for row in results.rows if not row.passed or row.status == "skipped"]
    return faults(replace(results, rows=tuple(missed)))


def _short_name(device: torch.device) -> str:
    """`cpu`, or a card's model, such as `h100`."""
    if device.type == "cpu":
        return "cpu"
    model = re.search(r"[a-z]*[0-9]+[a-z]*", torch.cuda.get_device_name(device).lower())
    return model[0] if model else "gpu"


def _chosen(files: Sequence[str], texts: Sequence[str]) -> list[str]:
    for text in texts:
        if not any(text in file for file in files):
            raise ValueError(f"--only: no file has {text!r} in its path; they are {', '.join(files)}")
    return [file for file in files if any(text in file for text in texts)]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m kernellab.maintenance.regenerate", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="`data`, or a folder like it")
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: the GPU, if there is one")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="only the files with TEXT in their path")
    parser.add_argument("--seconds", type=float, default=0.5, metavar="S", help="for each row of the suite")
    parser.add_argument("--list", action="store_true", help="show the files and their parts, and stop")
    options = parser.parse_args(arguments)
    try:
        check_budget(options.seconds)
        device = resolve_device(options.device)
        files = files_for(device, options.seconds)
        chosen = _chosen([*files, *(_EXPERIMENTS if device.type == "cuda" else ())], options.only or [""])
        if options.list:
            for file in chosen:
                print(f"{file}.json: {', '.join(files[file])}" if file in files else f"{file}.json")
            return 0
        experiments = [file for file in chosen if file not in files]
        found = regenerate({file: files[file] for file in chosen if file in files}, options.out, experiments)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        print("Interrupted: run the same command again to go on.", file=sys.stderr)
        return 130
    print("\n".join(found) or "Every row ran, and kernellab was right on each.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
