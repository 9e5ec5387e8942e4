"""Checks and times the operations against their peers and against the memory floor."""

from kernellab.bench.changes import compare
from kernellab.bench.machine import Machine, copy_bandwidth
from kernellab.bench.replay import race
from kernellab.bench.results import Results
from kernellab.bench.rows import Measurement, Row
from kernellab.bench.runner import run
from kernellab.bench.standings import Standings, race_programs
from kernellab.bench.timing import Timing, time_calls

__all__ = [
    "Machine",
    "Measurement",
    "Results",
    "Row",
    "Standings",
    "Timing",
    "compare",
    "copy_bandwidth",
    "race",
    "race_programs",
    "run",
    "time_calls",
]
