"""Every path of both back ends, with proof of which one ran."""

import pytest
import torch

import kernellab as kl
from kernellab.ops import OPERATIONS
from kernellab.ops.scan.cpu import plan as plan_cpu
from kernellab.ops.scan.gpu import plan as plan_gpu
from tests.ops.scan.cases import CASES, NAMES, PLACES, assert_right, check, numbers
from tests.tensors import assert_same, on_triton

pytestmark = pytest.mark.usefixtures("tuned")

EACH_WAY = pytest.mark.parametrize("reverse", [False, True], ids=["forwards", "reverse"])


@EACH_WAY
@pytest.mark.parametrize("case", CASES)
def test_path(backend, device, case, reverse):
    case = CASES[case]
    tensor = case.input("cumsum", torch.float32, device)
    steps = [step.path for step in kl.explain(kl.cumsum, tensor, case.dim, reverse=reverse).launches]
    assert steps[-1] == (case.cpu if backend == "cpu" else case.gpu)
    assert ("clear scratch" in steps) == (case.chained and backend != "cpu")
    check("cumsum", tensor, case.dim, reverse=reverse)


@EACH_WAY
@PLACES
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", NAMES[1:])
def test_every_rule_on_every_layout(place, name, case, reverse):
    check(name, CASES[case].input(name, torch.float32, place), CASES[case].dim, reverse=reverse)


@pytest.mark.parametrize(
    ("name", "dtype", "shape"),
    [
        ("cumsum", torch.bool, (17_001,)),
        ("cumsum", torch.bfloat16, (2100, 16)),
        ("cumsum", torch.complex64, (16_500,)),
        ("cumprod", torch.int64, (1100, 16)),
        ("cumprod", torch.complex128, (1100, 3)),
        ("cummax", torch.float64, (1100, 32)),
        ("cummin", torch.int8, (2100, 3)),
        ("logcumsumexp", torch.float32, (17_001,)),
        ("logcumsumexp", torch.complex64, (460, 67)),
    ],
    ids=str,
)
@on_triton
def test_totals_of_every_width_are_passed_on(device, name, dtype, shape):
    tensor = numbers(name, *shape, dtype=dtype, device=device)
    assert "share a tree" in kl.explain(getattr(kl, name), tensor, 0).launches[-1].detail
    check(name, tensor, 0)


@pytest.mark.parametrize(
    ("name", "case", "reverse"),
    [
        ("cumsum", "odd long rows", False),
        ("cumsum", "tall", False),
        ("cummax", "odd long rows", True),
        ("cummax", "transposed input", True),
    ],
)
@on_triton
def test_chunks_of_several_tiles(device, monkeypatch, name, case, reverse):
    monkeypatch.setattr(plan_gpu, "tiles_in_chunk", lambda *arguments: 3)
    tensor, dim = CASES[case].input(name, torch.float32, device), CASES[case].dim
    assert "takes 3 tiles" in kl.explain(getattr(kl, name), tensor, dim).launches[-1].detail
    check(name, tensor, dim, reverse=reverse)


@pytest.mark.parametrize(
    "case",
    [
        *("odd long rows", "sliced rows", "batches of few columns", "transposed result"),
        *("crossed lines", "overlapping strips"),
    ],
)
@on_triton
def test_sixty_four_bit_indices(device, monkeypatch, case):
    monkeypatch.setattr(plan_gpu, "_OVERRUN", 2**31)
    tensor, dim = CASES[case].input("cummax", torch.float32, device), CASES[case].dim
    assert "64-bit" in kl.explain(kl.cummax, tensor, dim).launches[-1].detail
    check("cummax", tensor, dim, reverse=True)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("cumsum", torch.bool),
        ("cumprod", torch.complex64),
        ("cummin", torch.int8),
        ("logcumsumexp", torch.half),
    ],
    ids=str,
)
@on_triton
def test_threads_that_take_whole_lines_carry_states_of_every_kind(device, name, dtype):
    tensor = numbers(name, 7, 7, 3, dtype=dtype, device=device).mT.conj()
    assert kl.explain(getattr(kl, name), tensor, 0).path == "thread per line"
    check(name, tensor, 0)


@on_triton
def test_a_tree_of_three_levels(device):
    tensor = numbers("cumsum", 5000, 20, dtype=torch.int32, device=device)
    explanation = kl.explain(kl.cumsum, tensor, 0, dtype=torch.int32)
    assert "3 levels" in explanation.launches[-1].detail
    check("cumsum", tensor, 0, dtype=torch.int32)


@on_triton
def test_runs_that_pass_totals_through_a_tree_of_two_levels(device):
    tensor = numbers("cumsum", 2600, 63, dtype=torch.uint8, device=device)
    assert "2 levels" in kl.explain(kl.cumsum, tensor, 0).launches[-1].detail
    check("cumsum", tensor, 0)


@EACH_WAY
@on_triton
def test_runs_with_gates_resets_and_an_initial_state(device, reverse):
    tensor = numbers("cumsum", 460, 67, device=device)
    assert kl.explain(kl.cumsum, tensor, 0).path == "clear scratch + thread per run"
    check("cumsum", tensor, 0, resets=tensor > 2.4, exclusive=True, reverse=reverse)
    gate, keywords = (tensor / 100).cos(), {"initial": tensor[0], "reverse": reverse}
    expected = OPERATIONS["linear_recurrence"].reference(gate, tensor, 0, **keywords)
    result = kl.linear_recurrence(gate, tensor, 0, **keywords)
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float64], ids=str)
@on_triton
def test_overlapping_strips_write_each_element_and_nothing_else(device, dtype):
    tensor = numbers("cummax", 3, 20, 301, dtype=dtype, device=device)
    around = torch.full((3, 22, 303), 7, dtype=dtype, device=device)
    indices = torch.full_like(around, -1, dtype=torch.int64)
    out = around[:, 1:-1, 1:-1], indices[:, 1:-1, 1:-1]
    assert_right("cummax", kl.cummax(tensor, 1, out=out), tensor, 1)
    assert int((indices >= 0).sum()) == tensor.numel()


@EACH_WAY
@pytest.mark.parametrize("threads", [2, 3, 7])
@pytest.mark.parametrize("shape", [(250_001,), (20_001, 13), (125_003, 2)], ids=str)
@pytest.mark.parametrize("name", ["cumsum", "cummax", "logcumsumexp"])
def test_threads_share_few_lines(name, shape, threads, reverse):
    tensor, usual = numbers(name, *shape), torch.get_num_threads()
    torch.set_num_threads(threads + 2 * (shape[-1] == 2))
    try:
        explanation = kl.explain(getattr(kl, name), tensor, 0)
        result = getattr(kl, name)(tensor, 0, reverse=reverse)
    finally:
        torch.set_num_threads(usual)
    assert explanation.launches[0].path == "totals"
    assert_right(name, result, tensor, 0, reverse=reverse)


@EACH_WAY
@pytest.mark.parametrize("case", ["odd long rows", "columns", "odd columns"])
def test_results_streamed_past_the_cache(monkeypatch, case, reverse):
    monkeypatch.setattr(plan_cpu, "outgrows_cache", lambda moved: True)
    for name in ("cumsum", "cummax"):
        check(name, CASES[case].input(name, torch.float32, "cpu"), CASES[case].dim, reverse=reverse)


@pytest.mark.parametrize("case", ["one long line", "tall", "low and wide", "overlapping strips"])
def test_the_input_may_be_the_target(device, case):
    tensor = CASES[case].input("cumsum", torch.float32, device)
    expected = kl.cumsum(tensor, 0)
    assert kl.cumsum(tensor, 0, out=tensor) is tensor
    assert_same(tensor, expected)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("cumsum", torch.bool), ("cumprod", torch.complex128), ("cummin", torch.int8)],
    ids=str,
)
def test_the_cpus_threads_pass_on_totals_of_every_width(name, dtype):
    tensor, usual = numbers(name, 150_001, dtype=dtype), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert kl.explain(getattr(kl, name), tensor, 0).launches[0].path == "totals"
        check(name, tensor, 0)
    finally:
        torch.set_num_threads(usual)
