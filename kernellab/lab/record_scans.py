"""Records the timelines and errors of the lesson on scans: `python -m kernellab.lab.record_scans`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from kernellab.lab import sources
from kernellab.lab.errors import ERRORS
from kernellab.lab.timelines import TIMELINES


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m kernellab.lab.record_scans", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="such as data/recorded/scan")
    folder = parser.parse_args(arguments).out
    if sources.triton_device() != "cuda":
        parser.error("recording needs a CUDA device and Triton")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for experiment in (TIMELINES, ERRORS):
            findings = experiment.measure()
            experiment.save(findings, folder)
            print(f"{experiment.file}: {len(findings.rows)} rows", flush=True)
    except OSError as error:
        parser.error(f"--out: {error}")


if __name__ == "__main__":
    main()
