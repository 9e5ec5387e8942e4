"""Operations made of torch's own functions, so that the benchmark is tested apart from the kernels."""

from dataclasses import replace

import torch

from kernellab import bench
from kernellab.ops import OPERATIONS
from kernellab.ops.operation import Operation
from kernellab.runtime.explanation import Explanation, Step
from kernellab.workloads import TensorSpec, Workload

JOIN = Workload.of("join", [TensorSpec((8, 16), count=3)], dim=1, name="small", group="joins")


def install(monkeypatch, name="join", definition=torch.cat, **changes):
    operation = Operation(
        name=name,
        function=definition,
        torch_function=definition,
        torch_names=(),
        explain=lambda *args, **kwargs: Explanation(name, "cpu", "", (Step("plain", 1, 1, 0, ""),), ()),
        reference=lambda *args, out=None, **kwargs: definition(*args, **kwargs),
        tolerance=lambda *args, **kwargs: (0.0, 0.0),
        least_bytes=lambda *args, **kwargs: 3000,
        example=lambda device: (),
    )
    monkeypatch.setitem(OPERATIONS, name, replace(operation, **changes))


def off_by_one(tensors, dim):
    result = torch.cat(tensors, dim)
    result[-1, -1] += 1
    return result


def raising(error):
    def contender(*args, **kwargs):
        raise error

    return contender


def interrupted_on_the_second_row(tensors, dim):
    if len(tensors) == 1:
        raise KeyboardInterrupt
    return torch.cat(tensors, dim)


THREE_ROWS = [JOIN, Workload.of("join", [TensorSpec((2, 2))], dim=0), JOIN]


def quick_run(workloads=JOIN, device="cpu", **options):
    return bench.run(workloads, device, **{"seconds": 0.01, "bandwidth_gbs": 10, "progress": False} | options)
