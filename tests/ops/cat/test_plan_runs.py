"""The shortcut for a few inputs made of runs gives the general planner's very numbers."""

import random

import pytest
import torch

import kernellab as kl
from kernellab.ops.cat import plan_gpu
from kernellab.ops.cat.conversion import Conversion
from kernellab.ops.cat.eager import read_layouts
from kernellab.ops.cat.moves import Copy
from kernellab.ops.cat.plan import plan_cat
from kernellab.ops.cat.plan_cpu import BODY, HEADER, RUNS
from kernellab.ops.cat.plan_runs import plan_runs
from kernellab.runtime.backends import interpreting
from kernellab.runtime.survey import survey

DTYPES = (torch.bool, torch.bfloat16, torch.float32, torch.int64, torch.complex128)


def random_call(draw):
    """Only layouts are read, so the tensors are never filled."""
    rank = draw.randint(1, 5)
    sizes = (1, 1, 2, 3, 4, 8, 16, 33, 64, 512)
    shape = [draw.choice(sizes[: 12 - rank]) for _ in range(rank)]
    dim, dtype = draw.randrange(-rank, rank), draw.choice(DTYPES)
    tensors = []
    for _ in range(draw.choice((1, 2, 2, 2, 3, 8))):
        shape[dim] = draw.choice(sizes)
        order = list(range(rank))
        if draw.random() < 0.3:
            order[:-1] = draw.sample(order[:-1], rank - 1)
        if draw.random() < 0.1:
            draw.shuffle(order)
        strides, step = [0] * rank, draw.choice((1,) * 15 + (2,))
        for at in reversed(order):
            strides[at] = 0 if draw.random() < 0.03 else step
            step *= shape[at] + draw.choice((0,) * 8 + (1, 16))
        if step > 2**22:
            return random_call(draw)
        offset = draw.choice((0, 0, 0, 1, 16))
        tensors.append(torch.empty(step + offset, dtype=dtype).as_strided(shape, strides, offset))
    return tuple(tensors), dim


def assert_same_loop(quick, plan):
    (loop,) = plan.loops
    ((path, moves),) = loop.routes
    table = loop.table.copy()
    table[HEADER:].reshape(len(moves), -1)[:, BODY] = 0
    assert path is RUNS and not loop.streams(moves)
    assert quick == (table.tolist(), loop.items, loop.parts)


def assert_same_launch(quick, plan):
    (launch,) = plan.launches
    assert launch.kernel == "copy_runs" and launch.records.itemsize == 4 and not launch.needs_table
    assert quick == (
        launch.conversion,
        launch.shape,
        launch.records.tolist(),
        len(launch.owners),
        launch.programs,
    )


@pytest.mark.parametrize("for_gpu", [False, True])
def test_it_agrees_with_the_general_planner_or_declines(for_gpu):
    draw, taken = random.Random(0), 0
    token = interpreting.set(for_gpu)
    try:
        for _ in range(1500):
            tensors, dim = random_call(draw)
            if quick := plan_runs(tensors[0], survey(tensors)[0], dim):
                plan = plan_cat(read_layouts(tensors), dim)
                assert (quick.backend, quick.target, quick.dim) == (plan.backend, plan.target, plan.dim)
                (assert_same_launch if for_gpu else assert_same_loop)(quick.work, plan)
                taken += 1
    finally:
        interpreting.reset(token)
    assert taken > 300


@pytest.mark.parametrize(("pitch", "taken"), [(2**31, True), (2**33, False)])
def test_offsets_past_32_bits_are_left_to_the_general_planner(pitch, taken):
    far = Copy(0, 0, [4, 2], [4, pitch], [4, 16])
    assert bool(plan_gpu.plan_runs([far], Conversion(torch.int32, torch.int32))) == taken


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_growing_cache_takes_it(device, dtype):
    projected = torch.randn(3, 5, 3, 2, 16, device=device).to(dtype)
    keys = projected[:, :, 1].transpose(1, 2)
    cache = keys[:, :, :2]
    for step in range(2, 5):
        tensors = cache, keys[:, :, step : step + 1]
        assert plan_runs(cache, survey(tensors)[0], 2)
        cache = kl.cat(tensors, 2)
    assert torch.equal(cache, keys)
