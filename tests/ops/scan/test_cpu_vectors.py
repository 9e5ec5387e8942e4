"""The ways in which the CPU's loops fill their vectors, and how the planner picks among them."""

import pytest
import torch

import kernellab as kl
from kernellab.ops.scan.cpu import plan as plan_cpu
from kernellab.runtime.layout import Layout, dense_strides
from tests.ops.scan.cases import ACROSS, ALONG, check, numbers, plan_of
from tests.tensors import assert_same

pytestmark = pytest.mark.usefixtures("tuned")

RULES = pytest.mark.parametrize("name", ["cumsum", "cummax", "logcumsumexp"])


def step_of(name, tensor, dim):
    return kl.explain(getattr(kl, name), tensor, dim).launches[-1]


def loop_for(shape, dim, dtype=torch.float32):
    return plan_of("cumsum", Layout(shape, dense_strides(shape), dtype, torch.device("cpu")), dim=dim).work


@RULES
@pytest.mark.parametrize(("step", "how"), [(1, "neighbouring"), (2, "gathered")])
def test_every_number_of_columns(name, step, how):
    for width in range(2, 20):
        tensor = numbers(name, 300, width * step)[:, ::step]
        assert how in step_of(name, tensor, 0).detail
        check(name, tensor, 0, reverse=width % 5 == 0)


@RULES
def test_short_lines(name):
    for length in (*range(2, 14), 31, 63):
        tensor = numbers(name, 75, length)
        expected = check(name, tensor, 1)
        check(name, tensor, 1, reverse=True)
        if name == "cumsum":
            assert_same(kl.cumsum(tensor, 1, out=tensor), expected)


@RULES
def test_lines_of_every_remainder_go_one_after_another(name):
    for length in range(128, 144):
        tensor = numbers(name, 5, length)
        assert step_of(name, tensor, 1).path == ALONG
        check(name, tensor, 1, reverse=length % 3 == 0)


@pytest.mark.parametrize("reverse", [False, True])
def test_extremes_of_sorted_and_nearly_sorted_data(reverse):
    rising = torch.arange(200.0).div(3).floor()
    for dip in range(33):
        for intruder in (-1.0, 20.0, torch.nan):
            tensor = rising.clone()
            tensor[32 + dip] = intruder
            check("cummax", tensor.flip(0) if reverse else tensor, 0, reverse=reverse)


@pytest.mark.parametrize("dim", [0, 1])
def test_a_large_transposed_input(dim):
    tensor = numbers("cummax", 301, 263).T
    assert step_of("cummax", tensor, dim).path == ACROSS
    check("cummax", tensor, dim)
    check("cumsum", tensor, dim, reverse=True)


@pytest.mark.parametrize(("name", "dim"), [("cumsum", 2), ("cummax", 2), ("cumsum", 3)])
def test_a_thread_may_start_in_the_middle_of_a_dim(name, dim):
    tensor = (
        numbers(name, 3, 402, 4, 14)[:, 1:, 1:, 1:] if dim == 2 else numbers(name, 3, 42, 4, 131)[:, 1:, 1:]
    )
    check(name, tensor, dim)
    check(name, tensor, dim, reverse=True)


def test_each_short_line_is_reached_from_the_one_before():
    """No two dims merge, and the second thread starts in the middle of the last two."""
    tensor = numbers("cumsum", 801, 4, 3, 6, 4)[:, 1:, :, 1:, 1:]
    for part, dim in ((tensor, 2), (tensor.movedim(2, -1), 4), (tensor[:, 0, :, 0], 1)):
        assert step_of("cumsum", part, dim).path == ALONG
        check("cumsum", part, dim)


@pytest.mark.parametrize(("name", "dtype"), [("cumsum", torch.float32), ("cummax", torch.int32)], ids=str)
def test_many_lines_of_every_length_up_to_two_vectors(name, dtype):
    for length in range(1, 35):
        tensor = numbers(name, 1025, length + 1, dtype=dtype)[:, 1:]
        assert step_of(name, tensor, 1).path == ALONG
        check(name, tensor, 1, reverse=length % 5 == 0)


def test_a_small_call_on_many_short_lines(monkeypatch):
    monkeypatch.setattr(plan_cpu, "MOST_SMALL", 1 << 16)
    tensor = numbers("cumsum", 3, 2, 200, 1, 3)
    assert step_of("cumsum", tensor, 1).path == "general"
    for dim in (0, 1, 3, 4):
        check("cumsum", tensor.repeat(1, 1, 2, 1, 1), dim)


@pytest.mark.parametrize("threads", [2, 3, 4])
def test_threads_get_equally_many_blocks(threads):
    assert loop_for((100, 2100), 0).schedule(threads).blocks % threads == 0


@pytest.mark.parametrize(
    ("width", "dim", "dtype", "streams"),
    [
        (64, 0, torch.int64, True),
        (68, 0, torch.int64, False),
        (64, 0, torch.float32, False),
        (72, 1, torch.float32, False),
        (2001, 1, torch.float32, True),
    ],
    ids=str,
)
def test_only_whole_cache_lines_are_streamed(width, dim, dtype, streams):
    assert loop_for((2**24, width), dim, dtype).streams == streams


@pytest.mark.parametrize("reverse", [False, True])
def test_columns_streamed_past_the_cache(monkeypatch, reverse):
    monkeypatch.setattr(plan_cpu, "outgrows_cache", lambda moved: True)
    assert loop_for((301, 40), 0, torch.int64).streams
    check("cumsum", numbers("cumsum", 301, 40, dtype=torch.int64), 0, reverse=reverse)


@pytest.mark.parametrize("dtype", [torch.float16, torch.int32], ids=str)
def test_many_blocks_of_few_columns(dtype):
    for width in range(4, 8):
        tensor = numbers("cumsum", 9, 25, width, dtype=dtype)
        assert step_of("cumsum", tensor, 1).path == ACROSS
        check("cumsum", tensor, 1, reverse=width % 2 == 1)
