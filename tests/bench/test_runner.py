import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from kernellab.workloads import Offsets, Sequences, TensorSpec, Workload
from tests.bench.operations import (
    JOIN,
    THREE_ROWS,
    install,
    interrupted_on_the_second_row,
    quick_run,
    raising,
)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_row_of_the_standard_suite(device):
    results = quick_run(None, device, match="pr17032")
    (row,) = results.rows
    assert results.passed, str(results)
    assert (row.least_bytes, row.floor_us) == (2 * 5 * 6 * 2 * 1024 * 4, 49.15)
    assert row.path
    assert row.launches >= 1
    assert results.machine.device == device
    assert (row.contenders["torch"].timing.device_us is not None) == (device == "cuda")


def test_rows_are_chosen_by_device_group_and_name():
    others = [replace(JOIN, devices=["cuda"]), replace(JOIN, group="other"), replace(JOIN, name="large")]
    assert [row.workload for row in quick_run([*others, JOIN], groups=["joins"], match="sma").rows] == [JOIN]


def test_an_unknown_operation_is_skipped_and_an_empty_choice_refused():
    (row,) = quick_run(replace(JOIN, op="sort")).rows
    assert (row.status, row.reason) == ("skipped", "kernellab has no operation 'sort'")
    with pytest.raises(ValueError, match="none of the chosen workloads"):
        quick_run(None, match="no such row")


@pytest.fixture
def _no_collection(monkeypatch):
    """Collecting garbage before a row is given up takes a second in a process with many tests behind it."""
    monkeypatch.setattr("kernellab.bench.measuring.gc.collect", lambda: 0)


@pytest.mark.usefixtures("_no_collection")
def test_a_row_past_the_free_memory_is_skipped_before_it_is_built():
    results = quick_run([Workload.of("join", [TensorSpec((2**62, 2**62))]), JOIN])
    assert [row.status for row in results.rows] == ["skipped", "ok"]
    assert results.rows[0].reason.startswith("too large for the device: needs about")
    assert results.passed


@pytest.mark.usefixtures("_no_collection")
def test_the_memory_for_attentions_scores_is_counted(monkeypatch):
    monkeypatch.setattr("kernellab.bench.measuring.free_bytes", lambda device: 10**8)
    dense = Workload.of("scaled_dot_product_attention", *[TensorSpec((2, 2000, 1))] * 3)
    packed = [*[TensorSpec(("t", 2, 1))] * 3, *[Offsets("t")] * 2, 2000, 2000]
    ragged = Workload("varlen_attention", packed, sequences={"t": Sequences([1000, 2000])})
    for row, megabytes in zip(quick_run([dense, ragged]).rows, (192, 385), strict=True):
        assert row.status == "skipped" and f"needs about {megabytes} MB" in row.reason


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_running_out_of_memory_skips_the_row(monkeypatch, device):
    install(monkeypatch, function=lambda tensors, dim: tensors[0].new_empty(2**55))
    (row,) = quick_run(JOIN, device).rows
    assert row.status == "skipped"
    assert row.reason.startswith("too large for the device")


def test_a_workload_that_is_no_valid_call_fails_alone():
    results = quick_run([replace(JOIN, kwargs={"dim": 7}), JOIN])
    assert [row.status for row in results.rows] == ["failed", "ok"]
    assert results.rows[0].reason.startswith("IndexError")
    assert not results.passed


def test_ctrl_c_keeps_the_rows_measured_so_far(monkeypatch):
    install(monkeypatch, function=interrupted_on_the_second_row)
    results = quick_run(THREE_ROWS)
    assert (len(results.rows), results.interrupted) == (1, True)


def test_a_peer_that_fails_while_timed_drops_out():
    functions = iter([torch.cat])
    (row,) = quick_run(extra={"once": lambda tensors, dim: next(functions)(tensors, dim)}).rows
    assert [measurement.status for measurement in row.contenders.values()] == ["ok", "ok", "failed"]


def test_reasons_hold_no_folders():
    error = OSError("bad /home/ada/kernels/k.py\nand 'C:\\Users\\ada\\k.dll', 1/2")
    (row,) = quick_run(extra={"peer": raising(error)}).rows
    assert row.contenders["peer"].reason == "OSError: bad k.py and 'k.dll', 1/2"


def test_torch_compile_is_compiled_per_row_up_to_twenty_inputs(monkeypatch):
    compile_for_real = torch.compile
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(
        torch, "compile", lambda f, **options: compile_for_real(f, backend=backend, **options)
    )
    workloads = [Workload.of("join", [TensorSpec((2,), count=count)]) for count in (20, 20, 21)]
    rows = quick_run(workloads, contenders=["torch.compile"]).rows
    assert [row.contenders["torch.compile"].status for row in rows] == ["ok", "ok", "skipped"]
    assert len(graphs) == 2


@pytest.mark.parametrize(
    ("package", "status"),
    [
        (SimpleNamespace(device="cpu", join=torch.cat), "ok"),
        (SimpleNamespace(device="cuda", join=torch.cat), "skipped"),
        (SimpleNamespace(device="cpu"), "skipped"),
        (None, "failed"),
    ],
)
def test_flag_gems_is_optional(monkeypatch, package, status):
    monkeypatch.setitem(sys.modules, "flag_gems", package)
    results = quick_run(contenders=["flag_gems"])
    assert results.rows[0].contenders["flag_gems"].status == status
    assert results.passed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "device: expected cpu, cuda or cuda:N"),
        ({"device": "cuda:99"}, "cuda:99 was asked for"),
        ({"groups": ["join"]}, "no group 'join'; the groups are 'joins'"),
        ({"groups": "joins"}, "groups: expected a list"),
        ({"contenders": ["jax"]}, "contenders: expected one of kernellab"),
        ({"contenders": []}, "nobody to time"),
        ({"extra": {"torch": torch.cat}}, "built-in"),
        ({"extra": {"mine": 3}}, "expected a function"),
        ({"seconds": 0}, "seconds: expected a time above 0"),
        ({"bandwidth_gbs": 0}, "bandwidth_gbs: expected a rate above 0"),
        ({"workloads": "file.json"}, "workloads: expected Workload objects"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        quick_run(**options)
