"""The ladder's tables and pictures, and the model of overlap."""

import re
from dataclasses import replace
from itertools import pairwise

import pytest

from kernellab import lab
from kernellab.bench import Measurement
from kernellab.lab.exercises.progress import course
from kernellab.lab.lessons.attention import schedules
from kernellab.lab.sweeps import sources
from kernellab.studies.ladder import DETOURS, RUNGS
from tests.bench.results import timed

TOP = list(RUNGS)[-1]


def test_the_recording_has_every_step_and_bears_the_lesson_out():
    climb = lab.climb()
    assert all(set(row.contenders) >= {"torch", *RUNGS, *DETOURS} for row in climb.results.rows)
    promised = list(map(int, re.findall(r"\d+", course()[-1].title)[1:]))
    assert [climb.tflops(name) for name in ("scores in memory", TOP)] == pytest.approx(promised, rel=0.1)
    for name, detour in DETOURS.items():
        assert climb.tflops(name) < 1.03 * climb.tflops(detour.below), name


def test_a_rung_that_did_not_run_shows_as_such():
    recorded = lab.climb()
    first, *others = recorded.results.rows
    changed = {
        "one kernel": timed(1000),
        "skip hidden tiles": timed(800),
        TOP: Measurement("skipped", "no Hopper"),
    }
    first = replace(first, flops=10**11, contenders={**first.contenders, **changed})
    climb = replace(recorded, results=replace(recorded.results, rows=(first, *others)))
    assert "| causal | 100 | 125 | +25% |" in repr(climb.step("skip hidden tiles"))
    assert "| – | – |" in repr(climb.step(TOP))
    assert " skipped" in [text.get_text() for text in climb.plot().figure.axes[0].texts]
    assert climb.detours().png
    with pytest.raises(ValueError, match="no Hopper"):
        climb.tflops(TOP)


def test_mistakes_are_named(monkeypatch):
    with pytest.raises(ValueError, match="one kernel"):
        lab.climb().step("two kernels")
    with pytest.raises(ValueError, match="narrow"):
        lab.climb().plot("wide")
    monkeypatch.setattr(sources, "triton_device", lambda: "cpu")
    with pytest.raises(ValueError, match="needs an NVIDIA GPU"):
        lab.climb(live=True)


@pytest.mark.parametrize("softmax", [10, 50, 100, 150])
def test_a_schedule_keeps_each_tile_in_order_and_each_unit_to_one_task(softmax):
    shares = []
    for way in (schedules.WAITING, schedules.OVERLAP, schedules.PING_PONG):
        tasks = schedules.schedule(way, softmax)
        tiles = [[task for task in tasks if task.tile == tile] for tile in range(schedules.TILES)]
        units = [[task for task in tasks if (task.kind == schedules.SOFTMAX) == own] for own in (True, False)]
        assert {tuple(task.kind for task in tile) for tile in tiles} == {
            (schedules.SCORES, schedules.SOFTMAX, schedules.VALUES)
        }
        assert all(first.end <= second.start for line in tiles + units for first, second in pairwise(line))
        shares.append(schedules.busy_share(tasks))
    assert shares == sorted(shares) and shares[0] == pytest.approx(100 / (100 + softmax))
