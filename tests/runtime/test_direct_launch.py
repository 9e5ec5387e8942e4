"""What a launch hands to CUDA's driver, seen by a stand-in that needs no GPU."""

import ctypes
import struct
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from kernellab.runtime import plans
from kernellab.runtime.gpu import driver, launch
from kernellab.runtime.gpu.variant import Variant
from kernellab.runtime.layout import Layout

DEVICE, FUNCTION, STREAM = torch.device("cuda", 0), 1 << 40, 7
PARAMETERS = struct.Struct("qqi2q")
"""Of `variant`, with the scratch pointers."""


def variant():
    return Variant(None, {"source": "i64", "target": "i64", "count": "i32"}, {})


@pytest.fixture
def cuda(monkeypatch):
    """Notes each launch, and answers with the `statuses` while they last."""
    seen = SimpleNamespace(launches=[], statuses=[], scratch=[], scratch_bytes=0)

    @ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)
    def launch_kernel(config_address, function, _, extra_address):
        config = launch.LaunchConfig.from_address(config_address)
        _, parameters, _, size, _ = (ctypes.c_void_p * 5).from_address(extra_address)
        packed = ctypes.string_at(parameters, ctypes.c_size_t.from_address(size).value)
        grid = config.across, config.down, config.deep
        seen.launches.append((function, config.stream, grid, PARAMETERS.unpack(packed)))
        return seen.statuses.pop() if seen.statuses else 0

    def empty(shape, strides, dtype):
        seen.scratch.append(torch.empty(shape, dtype=dtype))
        return seen.scratch[-1]

    library = SimpleNamespace(cuLaunchKernelEx=launch_kernel, cuGetErrorString=lambda *_: 0)
    monkeypatch.setattr(driver, "library", lambda: library)
    monkeypatch.setattr(driver, "ensure_context", lambda device: None)
    monkeypatch.setattr(launch, "launches_directly", lambda: True)
    monkeypatch.setattr(launch, "current_stream", lambda device: STREAM)
    monkeypatch.setattr(launch, "quick_empty", lambda device: empty)
    monkeypatch.setattr(
        launch, "load_directly", lambda *_: launch._Loaded(ctypes.c_void_p(FUNCTION), 0, seen.scratch_bytes)
    )
    return seen


def test_a_bound_launch_changes_only_its_leading_arguments(cuda):
    start = launch.bind(variant(), (5, 2), [9], DEVICE)
    start(1 << 45, 2)
    start(3, 4)
    assert cuda.launches == [(FUNCTION, STREAM, (5, 2, 1), (*own, 9, 0, 0)) for own in ((1 << 45, 2), (3, 4))]


def test_an_unbound_launch_takes_numbers_or_bytes(cuda):
    start = launch.unbound.__wrapped__(variant(), DEVICE)
    start((1, 2, 3), (4, 5, 6))
    start((7, 1, 1), struct.pack("qqi", 8, 9, 10))
    assert [one[2:] for one in cuda.launches] == [((1, 2, 3), (4, 5, 6, 0, 0)), ((7, 1, 1), (8, 9, 10, 0, 0))]


def test_each_program_gets_its_scratch_memory(cuda):
    cuda.scratch_bytes = 128
    launch.unbound.__wrapped__(variant(), DEVICE)((3, 2, 1), (4, 5, 6))
    (scratch,) = cuda.scratch
    assert len(scratch) == 6 * 128 and cuda.launches[0][-1] == (4, 5, 6, scratch.data_ptr(), 0)


def test_a_launch_is_tried_twice_and_its_failure_blocks_no_other_thread(cuda):
    start = launch.bind(variant(), (1,), [9], DEVICE)
    cuda.statuses += [201] * 3
    with pytest.raises(RuntimeError, match="CUDA error 201"):
        start(1, 2)
    ThreadPoolExecutor(1).submit(start, 1, 2).result(60)
    assert len(cuda.launches) == 4


@pytest.mark.parametrize("gpus", [1, 2])
def test_a_plan_asks_for_the_current_gpu_only_if_there_are_several(gpus, monkeypatch):
    asked = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(plans, "current_device", lambda: asked.append(0) or 0)
    call = plans.Call((Layout((1,), (1,), torch.float32, DEVICE),), (), None, "triton")
    plans.Prepared(call, None).into([0])
    assert len(asked) == gpus - 1
