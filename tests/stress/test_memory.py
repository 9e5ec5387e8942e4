"""Running out of memory, and not growing."""

import functools
import gc
import itertools
import math
import random
import sys
import tracemalloc
from contextlib import contextmanager

import psutil
import pytest
import torch

import kernellab as kl
from kernellab.runtime import cache
from tests.stress.calls import FAMILIES, make_call
from tests.stress.children import in_child

SPARE_BYTES = 48 << 20
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="limits the address space in Linux's way")


@contextmanager
def little_memory(device):
    if device == "cuda":
        torch.cuda.empty_cache()
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + SPARE_BYTES) / total)
        yield
        torch.cuda.set_per_process_memory_fraction(1.0)
        return
    import resource

    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + SPARE_BYTES, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, limits)


def exhaust_memory(device):
    """Memory is filled, then freed bit by bit, so that one allocation of the call after another fails."""
    for call in [make_call(family, device) for family in FAMILIES]:
        for _ in range(2):  # The general kernel and the planned one are compiled.
            call.check()
        with little_memory(device):
            ballast, failures = [], 0
            while not runs_out(lambda kept=ballast: kept.append(torch.empty(1 << 15, device=device))):
                assert len(ballast) < 20_000
            while runs_out(call.run):
                failures += 1
                ballast.pop()
            ballast.clear()
            assert failures
            call.check()


def runs_out(function):
    try:
        function()
    except (MemoryError, torch.OutOfMemoryError):
        return True
    except RuntimeError as error:
        if "can't allocate memory" not in str(error) and "bad_alloc" not in str(error):
            raise
        return True
    return False


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=on_linux), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_the_next_call_works_after_running_out_of_memory(device):
    in_child(exhaust_memory, device)


@pytest.mark.parametrize(
    "call",
    [
        lambda input, out: kl.cat([input, input], out=out),
        lambda input, out: kl.triu(input, out=out),
        lambda input, out: kl.cumsum(input, 1, out=out),
    ],
    ids=["cat", "triu", "cumsum"],
)
def test_an_out_that_cannot_grow_stays_as_it_was(call, device):
    beyond_any_memory = torch.ones((), device=device).expand(1 << 23, 1 << 23)
    out = torch.empty(0, device=device)
    for _ in range(2):
        assert runs_out(lambda: call(beyond_any_memory, out))
        assert out.shape == (0,)


def attend(query, key):
    return kl.scaled_dot_product_attention(query, key, key)


# Sizes stay within a narrow range, so that a GPU needs only a few kernels.
CHANGING = {
    "cat": lambda cut, a, b, c: kl.cat([cut(a, 16), cut(b, 16), cut(c, 16)]),
    "triangles": lambda cut, a, b, c: kl.triu(cut(a, b), c),
    "scans": lambda cut, a, b, c: kl.cumsum(cut(a, b, 4, pitch=c), 1),
    "attention": lambda cut, a, b, c: attend(cut(2, a, 16, pitch=c), cut(2, b, 16)),
}


def growth(family, device, count):
    """In objects, host bytes and GPU bytes, from when the caches are full. No layout repeats."""
    memory = torch.ones(1 << 19, device=device)
    sizes = random.Random(0).sample(list(itertools.product(range(65, 128), repeat=3)), count)

    def cut(tracked, *shape, pitch=0):
        strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
        strides[0] += 16 * pitch
        return memory.as_strided(shape, strides).requires_grad_(tracked)

    def used_after(turns):
        for turn, (a, b, c) in enumerate(turns):
            result = CHANGING[family](functools.partial(cut, turn % 8 == 0), a, b, c)
            if result.requires_grad:
                result.backward(result.detach())
        gc.collect()
        on_gpu = torch.cuda.memory_reserved() if device == "cuda" else 0
        return sys.getallocatedblocks(), psutil.Process().memory_info().rss, on_gpu

    filling = max(count // 4, 1200)
    first, rest = sizes[:filling], sizes[filling:]
    before = used_after(first)
    return [now - then for now, then in zip(used_after(rest), before, strict=True)]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("device", "count"),
    [
        ("cpu", 2400),
        pytest.param("cpu", 100_000, marks=pytest.mark.slow),
        pytest.param("cuda", 25_000, marks=pytest.mark.gpu),
    ],
)
@pytest.mark.parametrize("planned", [False, True], ids=["general", "planned"])
def test_memory_does_not_grow_with_ever_new_shapes(family, device, count, planned, monkeypatch):
    monkeypatch.setattr(cache.Thrift, "deserves_plan", lambda *_: planned)
    for each in cache._caches:  # Small enough for the few backward passes to fill.
        monkeypatch.setattr(each, "_most_entries", 128)
    objects, on_host, on_gpu = growth(family, device, count)
    # A plan is dozens of objects, and a few KB.
    assert objects < 2000
    assert on_host < 16 << 20
    assert on_gpu <= 22 << 20


def test_few_layouts_are_remembered_as_seen():
    thrift = cache.Thrift()
    assert not any(thrift.deserves_plan((layout, None, False)) for layout in range(20_000))
    assert thrift.deserves_plan((19_999, None, False)) and len(thrift._seen) <= 4096


def test_the_plan_cache_is_bounded_in_bytes():
    plans = cache.PlanCache(most_bytes=10 << 20)
    for key in range(100):
        plans.put(key, "plan", 1, table_bytes=1 << 20)
    assert len(plans) == 9 and plans.get(99) and not plans.get(0)


def test_a_plan_does_not_grow_with_the_batch_dims_that_it_loops_over():
    query, key = torch.ones(300, 1, 1, 2, 8), torch.ones(1, 300, 1, 3, 8)
    tracemalloc.start()
    kl.explain(kl.scaled_dot_product_attention, query, key, key)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 32 << 10
