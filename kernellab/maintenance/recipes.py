"""How each file of measurements in `data/` is made. The most quoted ones come first."""

import importlib.util
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from kernellab.bench import costs, end_to_end, unpadding
from kernellab.bench.attention_peers import FLEX
from kernellab.bench.contenders import COMPILED, DECODE, DENSE, FLAG_GEMS, HEADS, OURS, TORCH
from kernellab.bench.figures import Figures
from kernellab.lab.lessons.attention import call_profile
from kernellab.lab.lessons.scan.errors import ERRORS
from kernellab.lab.lessons.scan.timelines import TIMELINES
from kernellab.lab.sweeps.catalogue import RECORDINGS
from kernellab.lab.sweeps.settings import suite_rows
from kernellab.lab.sweeps.sweep import Functions
from kernellab.resources import DATA
from kernellab.workloads import Workload, load
from kernellab.workloads.random_calls import random_workloads

FIGURES: dict[str, Callable[[torch.device], Figures]] = {
    "unpad": unpadding.measure_unpad,
    "patch": end_to_end.measure_patch,
    "first-calls": costs.first_calls,
    "growth": costs.growth,
}
"""The docs' tables that are no race. Each becomes `figures/NAME-MACHINE.json`."""

SECONDS = {"cuda": 0.3, "cpu": 1.5}
"""For each row of the suite. A shared CPU needs longer to even out."""
_OWN_PEERS = {DENSE: [FLEX], DECODE: [], HEADS: []}
"""In place of the usual ones. torch's back ends race in `dense` and `decode` anyway."""
_LONGER = {DENSE: 3}
"""Its rows have six contenders, whose calls take milliseconds."""
_RANDOM_ROWS = {"cuda": 600, "cpu": 150}
_RANDOM_SEEDS = {"cuda": 303, "cpu": 404}
"""Each is one that the device's kernels were not tuned on."""


class Race(NamedTuple):
    """A group or a sweep: the part of a result file that is measured in one go."""

    rows: Callable[[], Sequence[Workload]]
    seconds: float
    contenders: tuple[str, ...] = (OURS, TORCH)
    studies: Callable[[], Functions] = dict


Recipe = dict[str, Race] | Callable[[Path], object]
"""A result file's races by name, or a function that writes a file of another format."""


def recipes(device: torch.device, seconds: float) -> dict[str, Recipe]:
    """By the file's place in `data/`, without its ending."""
    machine, gpu = _short_name(device), device.type == "cuda"
    peers = [COMPILED, *([FLAG_GEMS] if importlib.util.find_spec(FLAG_GEMS) else [])] if gpu else []
    suite: dict[str, dict[str, Race]] = {}
    for group, new in {row.group: row.new_shapes for row in load() if device.type in row.devices}.items():
        family, others = (group, []) if new else (group.partition("-")[0], _OWN_PEERS.get(group, peers))
        race = Race(
            partial(suite_rows, group, device.type), seconds * _LONGER.get(group, 1), (OURS, TORCH, *others)
        )
        suite.setdefault(f"results/{family}-{machine}", {})[group] = race
    hard = partial(load, DATA / "hard-workloads.json")
    random = partial(random_workloads, _RANDOM_ROWS[device.type], _RANDOM_SEEDS[device.type], device.type)
    return {
        **suite,
        **(_lessons_on_a_gpu() if gpu else {}),
        **{f"figures/{name}-{machine}": partial(_save, one, device) for name, one in FIGURES.items()},
        f"results/hard-{machine}": {"hard": Race(hard, seconds / 3)},
        f"results/random-{machine}": {"random": Race(random, seconds / 8)},
    }


def _lessons_on_a_gpu() -> dict[str, Recipe]:
    return {
        **{
            f"recorded/{name}": {
                one.name: Race(one.workloads, one.seconds, studies=one.studies) for one in sweeps
            }
            for name, sweeps in RECORDINGS.items()
        },
        "recorded/scan/timelines": lambda path: TIMELINES.save(TIMELINES.measure(), path.parent),
        "recorded/scan/errors": lambda path: ERRORS.save(ERRORS.measure(), path.parent),
        "recorded/attention/jagged-profile": lambda path: call_profile.measure_profile("cuda").save(path),
    }


def _save(measure: Callable[[torch.device], Figures], device: torch.device, path: Path) -> None:
    measure(device).save(path)


def _short_name(device: torch.device) -> str:
    """`cpu`, or a card's model, such as `h100`."""
    if device.type == "cpu":
        return "cpu"
    model = re.search(r"[a-z]*[0-9]+[a-z]*", torch.cuda.get_device_name(device).lower())
    return model[0] if model else "gpu"
