from dataclasses import replace

import pytest
import torch

from kernellab.bench.comparison import difference
from kernellab.workloads import Sequences, TensorSpec, Workload
from tests.bench.operations import JOIN, install, off_by_one, quick_run, raising

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def statuses(workload, device="cpu", **extra):
    (row,) = quick_run(workload, device, extra=extra).rows
    assert row.status == "ok", row.reason
    return [measurement.status for measurement in row.contenders.values()]


@pytest.mark.parametrize(
    ("actual", "fault"),
    [
        (torch.tensor([1.05, torch.inf]), None),
        (torch.tensor([1.2, torch.inf]), "1 of 2 elements differ from the reference"),
        (torch.tensor([torch.nan, -torch.inf]), "2 of 2 elements differ from the reference"),
        (torch.ones(1, 2), "shape is torch.Size([1, 2]), expected torch.Size([2])"),
        (torch.ones(2).half(), "dtype is torch.float16, expected torch.float32"),
        (None, "returned NoneType, expected a tensor"),
    ],
)
def test_difference(actual, fault):
    assert difference(actual, torch.tensor([1, torch.inf]), 0.1, 0) == fault


def test_nan_never_passes_even_against_itself():
    nan = torch.tensor([torch.nan])
    assert difference(nan, nan, torch.inf, torch.inf)


def test_indices_get_no_tolerance():
    values, indices = torch.ones(1), torch.tensor([100])
    assert difference((values, indices + 1), (values, indices), 0.5, 0).startswith("tensor 1:")


def test_a_large_result_is_compared_to_its_last_element(monkeypatch):
    monkeypatch.setattr("kernellab.bench.comparison.COMPARED_AT_ONCE", 4)
    expected = torch.ones(5, 7).T
    actual = expected.contiguous()
    actual[-1, -1] = 2
    assert difference(actual, expected, 0, 0).startswith("1 of 35")


@pytest.mark.parametrize("device", DEVICES)
def test_wrong_and_failing_peers_do_not_fail_the_run(device):
    extra = {"wrong": off_by_one, "broken": raising(RuntimeError("no"))}
    assert statuses(JOIN, device, **extra) == ["ok", "ok", "wrong", "failed"]
    assert quick_run(JOIN, device, extra=extra).passed


@pytest.mark.parametrize("function", [off_by_one, raising(RuntimeError("no"))])
def test_ours_wrong_or_failing_fails_the_run(monkeypatch, function):
    install(monkeypatch, function=function)
    assert not quick_run().passed


@pytest.mark.parametrize("device", DEVICES)
def test_an_unwritten_output_does_not_inherit_the_right_answer(device):
    assert statuses(JOIN, device, lazy=lambda tensors, dim: tensors[0].new_empty(8, 48))[-1] == "wrong"


@pytest.mark.parametrize("size", [4**power for power in range(2, 11)])
def test_a_half_written_output_is_wrong_at_any_size(size):
    def forgetful(tensors, dim):
        result = torch.empty(2 * size)
        result[:size] = tensors[0]
        return result

    workload = Workload.of("cat", [TensorSpec((size,), count=2)], dim=0)
    assert [statuses(workload, forgetful=forgetful)[-1] for _ in range(3)] == ["wrong"] * 3


def test_a_contender_that_damages_the_inputs_does_not_spoil_the_next():
    def vandal(tensors, dim):
        return torch.cat([tensor.zero_() for tensor in tensors], dim)

    assert statuses(JOIN, vandal=vandal, innocent=torch.cat) == ["ok", "ok", "wrong", "ok"]


def test_out_must_be_written_by_each_contender():
    workload = replace(JOIN, kwargs={"dim": 1, "out": TensorSpec((8, 48), pad_last=2)})
    assert statuses(
        workload,
        idle=lambda tensors, dim, out: out,
        elsewhere=lambda tensors, dim, out: torch.cat(tensors, dim),
    ) == ["ok", "ok", "wrong", "wrong"]


def test_each_in_place_contender_gets_fresh_inputs(monkeypatch):
    install(monkeypatch, "triu_", torch.Tensor.triu_)
    workload = Workload.of("triu_", TensorSpec((5, 5)))
    assert statuses(workload, idle=lambda input: input, copy=torch.triu) == ["ok", "ok", "wrong", "wrong"]


@pytest.mark.parametrize("device", DEVICES)
def test_a_backward_pass_checks_the_gradients(device):
    def doubled_gradient(tensors, dim):
        result = torch.cat(tensors, dim)
        return result + (result - result.detach())

    workload = replace(JOIN, args=[[TensorSpec((8, 16), count=3, requires_grad=True)]], backward=True)
    assert statuses(workload, device, doubled=doubled_gradient) == ["ok", "ok", "wrong"]
    assert quick_run(workload, device).rows[0].least_bytes == 3000 + 2 * 8 * 48 * 4


@pytest.mark.parametrize(
    ("workload", "reason"),
    [
        (Workload.of("cat", [TensorSpec((4, 4)), TensorSpec((3, 5))]), "cat(): Sizes of tensors must match"),
        (Workload.of("cat", []), "cat(): expected a non-empty list"),
        (Workload.of("triu", TensorSpec((4,))), "triu(): "),
        (Workload.of("cumsum", TensorSpec((4,)), dim=3), "cumsum(): Dimension out of range"),
        (Workload.of("cumsum", TensorSpec((4,))), "missing a required argument: 'dim'"),
    ],
)
def test_an_invalid_row_fails_with_kernellabs_own_error(workload, reason):
    (row,) = quick_run(workload).rows
    assert row.status == "failed" and reason in row.reason


@pytest.mark.parametrize("first", [TensorSpec((4, 4), requires_grad=True), TensorSpec((4, 4))])
def test_a_legacy_empty_input_has_its_gradient_checked(first):
    specs = [first, TensorSpec((0,), requires_grad=True)]
    assert statuses(Workload("cat", [specs], backward=True)) == ["ok", "ok"]


def test_a_result_that_overflows_still_has_its_gradients_checked(monkeypatch):
    install(monkeypatch, "double", lambda x: x + x)
    spec = TensorSpec((64,), "float16", requires_grad=True, values=("uniform", 1e4, 6e4))
    workload = Workload("double", [spec], backward=True)
    assert statuses(workload, tripled=lambda x: x + x + (x - x.detach())) == ["ok", "ok", "wrong"]


def test_a_row_whose_right_result_is_nan_is_skipped(monkeypatch):
    install(monkeypatch, "log", torch.log)
    results = quick_run(Workload.of("log", TensorSpec((64,))))
    assert results.passed and results.rows[0].status == "skipped" and "NaN" in results.rows[0].reason


@pytest.mark.parametrize("nested", ["jagged", "strided"])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_nested_results_and_gradients(monkeypatch, nested):
    install(monkeypatch, "clone", torch.clone)
    spec = TensorSpec((2, "tokens", 4), permute=(1, 0, 2), nested=nested, requires_grad=True)
    workload = Workload("clone", [spec], sequences={"tokens": Sequences([3, 1])}, backward=True)
    assert statuses(workload, wrong=lambda x: -x.contiguous(), right=torch.clone) == [
        "ok",
        "ok",
        "wrong",
        "ok",
    ]
