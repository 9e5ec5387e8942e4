"""The ways in which the CPU's sweeps fill their vectors, and how the planner picks among them."""

import pytest
import torch

import kernellab as kl
from kernellab.ops.scan.cpu import plan as plan_cpu
from kernellab.ops.scan.plan import describe_result, plan_scan
from kernellab.runtime.layout import Layout, dense_strides
from tests.ops.scan.cases import ACROSS, ALONG, check, numbers
from tests.tensors import assert_same, forget_plans

RULES = pytest.mark.parametrize("name", ["cumsum", "cummax", "logcumsumexp"])


def step_of(tensor, dim):
    return kl.explain(kl.cumsum, tensor, dim).launches[-1]


def loop_for(shape, dim, strides=None, dtype=torch.float32):
    source = Layout(shape, strides or dense_strides(shape), dtype, torch.device("cpu"))
    return plan_scan("cumsum", source, describe_result("cumsum", source, dim, None), dim, False).route.work


def field(loop, name):
    return loop.table(loop.schedule(2))[getattr(plan_cpu, name)]


@RULES
@pytest.mark.parametrize(("step", "how"), [(1, "neighbouring"), (2, "gathered")])
def test_every_number_of_columns_fills_vectors_of_some_size(name, step, how):
    for width in range(2, 20):
        tensor = numbers(name, 70, width * step)[:, ::step]
        assert how in step_of(tensor, 0).detail
        check(name, tensor, 0, reverse=width % 5 == 0)


@RULES
def test_short_lines_advance_together(name):
    for length in (*range(2, 14), 31, 63):
        tensor = numbers(name, 75, length)
        assert "gathered" in step_of(tensor, 1).detail
        expected = check(name, tensor, 1)
        check(name, tensor, 1, reverse=True)
        if name == "cumsum":
            assert_same(kl.cumsum(tensor, 1, out=tensor), expected)


@RULES
def test_lines_of_every_remainder_go_one_after_another(name):
    for length in range(128, 144):
        tensor = numbers(name, 5, length)
        assert kl.explain(getattr(kl, name), tensor, 1).path == ALONG
        check(name, tensor, 1, reverse=length % 3 == 0)


@pytest.mark.parametrize("reverse", [False, True])
def test_extremes_of_sorted_and_nearly_sorted_data(reverse):
    rising = torch.arange(200.0).div(3).floor()
    for dip in range(33):
        for intruder in (-1.0, 20.0, torch.nan):
            tensor = rising.clone()
            tensor[32 + dip] = intruder
            check("cummax", tensor.flip(0) if reverse else tensor, 0, reverse=reverse)
    assert kl.explain(kl.cummax, rising, 0).path == ALONG


@pytest.mark.parametrize("dim", [0, 1])
def test_a_large_transposed_input_is_asked_for_ahead(dim):
    tensor = numbers("cummax", 301, 263).T
    assert field(loop_for(tuple(tensor.shape), dim, tensor.stride()), "AHEAD")
    assert not field(loop_for((50, 50), dim, (1, 50)), "AHEAD")
    check("cummax", tensor, dim)
    check("cumsum", tensor, dim, reverse=True)


def test_tiny_matrices_are_swept_along_their_batch():
    tensor = numbers("cumsum", 301, 8, 3)
    assert step_of(tensor, 1).path == ACROSS
    assert loop_for((301, 8, 3), 1).columns.size == 301
    check("cumsum", tensor, 1)
    check("cummax", tensor, 1, reverse=True)


@pytest.mark.parametrize(("name", "dim"), [("cumsum", 2), ("cummax", 2), ("cumsum", 3)])
def test_small_sweeps_share_a_call_up_to_the_end_of_their_dim(name, dim):
    """With three rows of sweeps, one thread stops and the other starts in the middle of a row."""
    tensor = (
        numbers(name, 3, 402, 4, 14)[:, 1:, 1:, 1:] if dim == 2 else numbers(name, 3, 42, 4, 131)[:, 1:, 1:]
    )
    loop = loop_for(tuple(tensor.shape), dim, tensor.stride())
    assert loop.outer[0].size > 1 and loop.schedule(2).strip >= loop.columns.size and not loop.is_small
    check(name, tensor, dim)
    check(name, tensor, dim, reverse=True)


@pytest.mark.parametrize("threads", [2, 3, 4])
def test_threads_get_equally_many_strips(threads):
    assert loop_for((100, 2100), 0).schedule(threads).bundles % threads == 0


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
    assert field(loop_for((2**24, width), dim, dtype=dtype), "STREAMS") == streams


@pytest.mark.parametrize("reverse", [False, True])
def test_columns_streamed_past_the_cache(monkeypatch, reverse):
    forget_plans(monkeypatch)
    monkeypatch.setattr(plan_cpu, "outgrows_cache", lambda moved: True)
    assert field(loop_for((301, 40), 0, dtype=torch.int64), "STREAMS")
    check("cumsum", numbers("cumsum", 301, 40, dtype=torch.int64), 0, reverse=reverse)
