"""Ctrl-C at chosen moments of a call, after which the next call works."""

import functools
import inspect
import itertools
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import kernellab as kl
from kernellab.runtime import cache
from kernellab.runtime.cpu import threads
from tests.stress.calls import DEVICES, FAMILIES, make_call
from tests.stress.children import caches_in, in_child

PACKAGE = str(Path(kl.__file__).parent)


@pytest.fixture(autouse=True)
def _usual_handler():
    """Jobs in the background of a shell ignore Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def is_interrupted(function, moment, within=""):
    """Send Ctrl-C at that call or return, counted in files under `within`, if there are so many."""
    moments, sent = itertools.count(), []

    def watch(frame, kind, _):
        # Python drops an exception from a generator that it is closing.
        code = frame.f_code
        counts = kind in ("call", "c_return") and not code.co_flags & inspect.CO_GENERATOR
        if counts and code.co_filename.startswith(within) and next(moments) == moment:
            sys.setprofile(None)
            sent.append(moment)
            signal.raise_signal(signal.SIGINT)

    try:
        sys.setprofile(watch)
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    assert not sent, "Ctrl-C was lost"
    return False


@pytest.mark.parametrize("family", FAMILIES)
def test_ctrl_c_while_planning_or_running(family, place, request):
    call = make_call(family, place)
    call.check()
    call.check()
    inputs = [each.detach().clone() for each in call.inputs]
    for moment in itertools.count(0, 1 if request.config.getoption("--slow") else 13):
        cache.forget_plans()
        # A first call may run a general kernel, and then the second makes the plan.
        if not is_interrupted(lambda: (call.run(), call.run()), moment, PACKAGE):
            break
        call.check()
        call.check()
        assert sum(map(len, cache._caches)) > 0
    assert moment > 50
    assert torch.is_grad_enabled()
    assert all(map(torch.equal, call.inputs, inputs))


def interrupt_first_calls(device, families):
    """Gives how often. Each try gets further than the last, as a user's would."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    interruptions = 0
    for family in families:
        call = make_call(family, device)
        moment = 1000
        while is_interrupted(call.run, moment):
            interruptions += 1
            moment += moment // 4
        call.check()
    return interruptions


@pytest.mark.parametrize("device", DEVICES)
def test_ctrl_c_while_importing_and_loading_kernels(device):
    assert in_child(interrupt_first_calls, device, list(FAMILIES)) >= len(FAMILIES)


@pytest.mark.parametrize(
    ("device", "families"),
    [
        ("cpu", ["triangles"]),
        pytest.param("cpu", list(FAMILIES), marks=pytest.mark.slow),
        pytest.param("cuda", ["triangles", "scans"], marks=pytest.mark.gpu),
    ],
)
def test_ctrl_c_while_compiling(device, families, tmp_path):
    assert in_child(interrupt_first_calls, device, families, **caches_in(tmp_path)) >= 2


@pytest.fixture
def slow_helpers(monkeypatch):
    """Spreads a kernel whose helpers take longer than the caller, and gives what they have written."""
    monkeypatch.setattr("kernellab.runtime.loading.forked", True)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    written, nothing = [], np.zeros(1, np.int64)

    def run_range(kernel, table, addresses, target, start, stop):
        time.sleep(0.002 * start)
        written.append(start)

    monkeypatch.setattr(threads, "serial", lambda: run_range)
    return functools.partial(threads.spread, 0, nothing, nothing, 0, 3, 3), written


def test_no_helper_writes_after_ctrl_c(slow_helpers):
    spread, written = slow_helpers
    spread()
    for moment in itertools.count():
        if not is_interrupted(spread, moment):
            break
        written.clear()
        time.sleep(0.006)
        assert not written
    assert moment > 20


def test_no_helper_writes_after_a_thread_could_not_be_started(slow_helpers, monkeypatch):
    spread, written = slow_helpers
    queued = []

    def queue_then_fail(*job):
        queued.append(job)
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads._pool(), "submit", queue_then_fail)
    with pytest.raises(RuntimeError, match="can't start"):
        spread()
    ((function, thread),) = queued
    function(thread)
    assert not written
