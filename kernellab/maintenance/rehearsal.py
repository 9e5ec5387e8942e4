"""Compiling on many cores ahead of the timings, which then find every kernel in a disk cache."""

import multiprocessing
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import torch

from kernellab.bench.contenders import choose_contenders
from kernellab.bench.measuring import Setup, rehearse
from kernellab.maintenance.recipes import Race
from kernellab.workloads import Workload


@contextmanager
def compiled_ahead(races: Sequence[Race], device: torch.device, jobs: int) -> Iterator[None]:
    """The workers share the card, so what their peers learn by timing themselves is thrown away."""
    if not (races and jobs):
        yield
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # Inductor would otherwise move Triton's cache to a folder of its own, halfway through a process.
        triton = os.environ.get("TRITON_CACHE_DIR") or str(Path.home() / ".triton" / "cache")
        with patch.dict(os.environ, TRITON_CACHE_DIR=triton, TORCHINDUCTOR_CACHE_DIR=folder):
            with patch.dict(
                os.environ, FLAGGEMS_CACHE_DIR=folder, TORCHINDUCTOR_COMPILE_THREADS="1", OMP_NUM_THREADS="1"
            ):
                _rehearse_all(races, device, jobs)
            for choice in Path(folder).rglob("*.best_config"):
                choice.unlink()
            yield


def _rehearse_all(races: Sequence[Race], device: torch.device, jobs: int) -> None:
    started = perf_counter()
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))
    try:
        rows = [(row, race) for race in races for row in race.rows() if device.type in row.devices]
        # Where rows are too few to keep the workers busy, each study gets a task of its own.
        tasks = [
            [
                pool.submit(_rehearse, row, race._replace(rows=list), device, names)
                for names in _shares(race, is_split=len(rows) < 2 * jobs)
            ]
            for row, race in rows
        ]
        wait(task for own in tasks for task in own)
    finally:
        pool.shutdown(cancel_futures=True)
    ready = sum(all(task.exception() is None for task in own) for own in tasks)
    print(f"{ready} of {len(rows)} rows compiled ahead in {perf_counter() - started:.0f} s", flush=True)


def _shares(race: Race, is_split: bool) -> list[tuple[str, ...]]:
    studies = tuple(race.studies())
    return [race.contenders, *zip(studies, strict=True)] if is_split else [(*race.contenders, *studies)]


def _rehearse(workload: Workload, race: Race, device: torch.device, names: Sequence[str]) -> None:
    entries = choose_contenders(race.contenders, race.studies())
    try:
        rehearse(workload, Setup({name: entries[name] for name in names}, device, 0, 0))
    finally:
        torch.cuda.empty_cache()
