"""A process for each notebook, which is ended when it takes too long or too much memory."""

import contextlib
import math
import multiprocessing
import os
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import psutil

from kernellab.lab.teaching import session
from kernellab.lab.teaching.session import Job, Outcome

FINISHED = "graded"
_POLL_SECONDS = 0.02
_MOST_START_SECONDS = 600


@dataclass(frozen=True)
class Limits:
    seconds: float
    """From the notebook's first cell on, so that loading torch and the assignment is not counted."""
    gigabytes: float

    def __post_init__(self) -> None:
        for option, value in (("--seconds", self.seconds), ("--gigabytes", self.gigabytes)):
            if not 0 < value <= 1e6:
                raise ValueError(f"{option} must be above 0 and at most a million, but got {value:g}")


def run_limited(job: Job, limits: Limits) -> tuple[str, Outcome]:
    """How it ended, and the verdicts that it had reached by then."""
    # A server that has loaded torch, and never runs a notebook itself, saves each process some seconds.
    context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload([session.__name__])
    with TemporaryDirectory(prefix="kernellab-", ignore_cleanup_errors=True) as folder:
        report = Path(folder, "outcome.json")
        process = context.Process(target=session.run_job, args=(job, report, limits.seconds))
        with contextlib.chdir(folder):  # Python would import a student's `random.py` from where it starts.
            process.start()
        family: set[psutil.Process] = set()
        try:
            stopped = _watch(process, family, report, limits)
        finally:
            _end(process, family)
        try:
            outcome = msgspec.json.decode(report.read_bytes(), type=Outcome)
        except (OSError, msgspec.DecodeError):
            outcome = Outcome()
    return (stopped or "crashed") if outcome.running else FINISHED, outcome


def _watch(process: Any, family: set[psutil.Process], report: Path, limits: Limits) -> str:
    """Gives the limit that was passed, if one was. `family` gathers the process and all that it starts."""
    start_deadline, deadline = time.monotonic() + _MOST_START_SECONDS, math.inf
    while process.is_alive():
        with contextlib.suppress(psutil.Error):
            first = psutil.Process(process.pid)
            family |= {first, *first.children(recursive=True)}
        if sum(map(_resident_bytes, family)) > limits.gigabytes * 1e9:
            return "out of memory"
        if deadline == math.inf and report.exists():
            start_deadline, deadline = math.inf, time.monotonic() + limits.seconds
        if time.monotonic() > min(start_deadline, deadline):
            return "out of time"
        process.join(_POLL_SECONDS)
    return ""


def _resident_bytes(member: psutil.Process) -> int:
    try:
        return int(member.memory_info().rss) if member.is_running() else 0
    except psutil.Error:
        return 0


def _end(process: Any, family: set[psutil.Process]) -> None:
    if os.name != "nt":
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()
    process.kill()
    process.join()
