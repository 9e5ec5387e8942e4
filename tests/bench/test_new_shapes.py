from collections import Counter
from dataclasses import replace
from itertools import islice

import pytest
import torch

from kernellab.workloads import TensorSpec, Workload, load
from kernellab.workloads.drawing import redraw
from tests.bench.operations import install, off_by_one, quick_run
from tests.bench.results import results, row, timed

GROWING = Workload("join", [[TensorSpec(((1, 40), 4), count=2)]], {"dim": 0}, new_shapes=True)


def test_no_shape_is_timed_twice_before_the_repeated_time_is_taken(monkeypatch):
    met = {"ours": [], "theirs": []}

    def noting(who):
        return lambda tensors, dim: met[who].append(tuple(map(len, tensors))) or torch.cat(tensors, dim)

    install(monkeypatch, function=noting("ours"), torch_function=noting("theirs"))
    monkeypatch.setattr("kernellab.bench.first_calls._in_turn", lambda calls: lambda: None)
    (measured,) = quick_run(GROWING, seconds=0.05).rows
    for shapes in met.values():
        assert len(shapes) >= 6 and max(Counter(shapes).values()) == 1
    assert all(one.timing.repeated_us and one.timing.rounds >= 3 for one in measured.contenders.values())


def test_it_is_the_first_call_on_a_shape_that_is_checked(monkeypatch):
    seen = set()

    def wrong_on_the_third_new_shape(tensors, dim):
        shape = tuple(map(len, tensors))
        wrong = shape not in seen and len(seen) == 2
        seen.add(shape)
        return (off_by_one if wrong else torch.cat)(tensors, dim)

    install(monkeypatch, function=wrong_on_the_third_new_shape)
    (measured,) = quick_run(GROWING).rows
    assert not measured.passed and not measured.meets_bar()


def test_sizes_that_cannot_change_are_refused():
    (measured,) = quick_run(replace(GROWING, args=[[TensorSpec((4, 4))]])).rows
    assert measured.status == "failed" and "too few different shapes" in measured.reason


def test_the_table_holds_each_row_against_the_bar():
    rows = [row(name, timed(us), 5) for name, us in (("on", 20), ("over", 21))]
    table = str(results(*(replace(one, workload=replace(one.workload, new_shapes=True)) for one in rows)))
    lines = [" ".join(line.split()) for line in table.splitlines()]
    assert "on 20.0 5.0 20.0 met - -" in lines and "over 21.0 5.0 20.0 MISSED - -" in lines


@pytest.mark.slow
def test_every_row_of_the_suite_has_shapes_enough_for_all_rounds():
    group = [workload for workload in load() if workload.group == "new-shapes"]
    assert group and all(len(list(islice(redraw(workload), 560))) == 560 for workload in group)


@pytest.mark.gpu
def test_the_group_runs_on_a_gpu():
    measured = quick_run(None, "cuda", groups=["new-shapes"])
    assert all(one.speedup() for one in measured.rows), str(measured)
