import gc
import time
from itertools import groupby

import pytest
import torch

from kernellab.bench import copy_bandwidth, time_calls, timing


class Clock:
    """Time that passes only when a call says so, which makes the timer's figures exact."""

    def __init__(self):
        self.now = 0.0
        self.log = []

    def call(self, name, seconds, first=None):
        def advance():
            self.now += first if first and self.log.count(name) < 2 else seconds
            self.log.append(name)

        return advance


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("kernellab.bench.timing.perf_counter", lambda: clock.now)
    return clock


def test_contenders_take_turns_within_the_budget(clock):
    timings = time_calls({"a": clock.call("a", 20e-6), "b": clock.call("b", 3e-3)}, "cpu", seconds=0.4)
    assert [(timing.us, timing.rounds, timing.device_us) for timing in timings.values()] == [
        (20, 11, None),
        (3000, 11, None),
    ]
    assert len(list(groupby(clock.log))) > 11
    assert 0.25 < clock.now < 0.45


def test_the_first_two_calls_are_not_timed(clock):
    assert time_calls({"a": clock.call("a", 1e-3, first=5)}, "cpu")["a"].high_us == 1000


def test_a_very_slow_call_is_timed_once(clock):
    timings = time_calls({"slow": clock.call("slow", 2), "fast": clock.call("fast", 1e-3)}, "cpu")
    assert (timings["slow"].us, timings["slow"].rounds, timings["fast"].rounds) == (2e6, 1, 11)
    assert clock.log.count("slow") == 2 + 1


def test_an_error_reaches_the_caller_and_the_collector_runs_again():
    results = iter([1, 2])
    with pytest.raises(StopIteration):
        time_calls({"twice": results.__next__}, "cpu")
    assert gc.isenabled()


@pytest.mark.gpu
def test_device_time_leaves_out_the_hosts_work():
    tensor = torch.ones(8, device="cuda")

    def dawdle():
        time.sleep(2e-3)
        tensor.add_(1)

    timing = time_calls({"dawdle": dawdle}, "cuda", seconds=0.1)["dawdle"]
    assert 0 < timing.device_us < 2000 <= timing.us


@pytest.mark.gpu
def test_a_call_that_synchronises_has_no_device_time():
    assert (
        time_calls({"item": torch.ones(1, device="cuda").item}, "cuda", seconds=0.05)["item"].device_us
        is None
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bandwidth_counts_bytes_read_and_written(monkeypatch, device):
    timings = {}

    def spy(calls, device, seconds):
        timings.update(time_calls(calls, device, seconds=0.01))
        return timings

    monkeypatch.setattr("kernellab.bench.machine.free_bytes", lambda device: 4_000_000)
    monkeypatch.setattr("kernellab.bench.machine.time_calls", spy)
    assert copy_bandwidth(device) == pytest.approx(2e6 / timings["copy"].us / 1e3, rel=1e-3)


@pytest.mark.parametrize(("device", "calls", "rounds"), [("cuda", 4, 3), ("cpu", 1, 11)])
def test_a_gpu_gives_up_rounds_for_calls_that_follow_one_another(device, calls, rounds, monkeypatch):
    monkeypatch.setattr(timing._Lane, "_seconds_each", lambda lane, calls: 0.004)
    lane = timing._Lane(print, torch.device(device))
    lane.calibrate(0.05, 0.4)
    assert (lane.calls_per_round, lane.rounds) == (calls, rounds)
