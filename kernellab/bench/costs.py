"""Measures first calls, scratch memory and growth. It needs about 8 GB free on a GPU, or 4 GB on a CPU."""

import argparse
import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch

from kernellab.bench.devices import resolve_device
from kernellab.bench.figures import Column, Figures
from kernellab.bench.timing import time_calls
from kernellab.ops import OPERATIONS
from kernellab.workloads import TensorSpec, Workload, build
from kernellab.workloads.sequences import Longest, Offsets, Sequences

_FIRST_CALLS = ("cat", "triu", "cumsum", "varlen_attention")
_FIRST_CALL = """
import sys, time, torch
start = time.perf_counter()
import kernellab
imported = time.perf_counter() - start
from kernellab.ops import OPERATIONS
operation, device = OPERATIONS[sys.argv[1]], torch.device(sys.argv[2])
arguments = operation.example(device)
print(imported)
for _ in range(2):
    start = time.perf_counter()
    operation.function(*arguments)
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    print(time.perf_counter() - start)
"""
_GROWTH = 10


def first_call(name: str, device: torch.device) -> list[float]:
    """Seconds in a new process: for the import, and for two calls on an empty cache and on a filled one."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {**os.environ, "NUMBA_CACHE_DIR": folder, "TRITON_CACHE_DIR": folder}
        command = [sys.executable, "-c", _FIRST_CALL, name, str(device)]
        cold, warm = (subprocess.check_output(command, env=caches).split() for _ in range(2))
    return [float(seconds) for seconds in (warm[0], *cold[1:], *warm[1:])]


def first_calls(device: torch.device) -> Figures:
    headings = [
        "`import kernellab`",
        "Empty cache: first call",
        "second",
        "Filled cache: first call",
        "its second",
    ]
    # Side by side only where each process has four cores to itself.
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 4)) as pool:
        rows: list[Any] = list(pool.map(lambda name: (f"`{name}`", *first_call(name, device)), _FIRST_CALLS))
    return Figures.of(device, [Column("Seconds"), *(Column(heading, 2) for heading in headings)], rows)


def _attention(count: int, lengths: tuple[int, int], heads: int, device: torch.device) -> Workload:
    tokens = TensorSpec(("tokens", heads, 64), "bfloat16" if device.type == "cuda" else "float32")
    arguments = [*[tokens] * 3, *[Offsets("tokens")] * 2, *[Longest("tokens")] * 2]
    sequences = {"tokens": Sequences(count=count, log_uniform=lengths)}
    return Workload("varlen_attention", arguments, sequences=sequences)


def growing_calls(mebibytes: int, device: torch.device) -> dict[str, Workload]:
    """Calls with about so much input. The smaller one must already be too large for the caches."""
    vector, matrix = TensorSpec((mebibytes << 18,)), TensorSpec((mebibytes << 8, 1024))
    halves = TensorSpec((mebibytes << 7, 1024), count=2, permute=(1, 0))
    return {
        "`cat` of two transposed matrices": Workload.of("cat", [halves], dim=1),
        "`cat` of 64 vectors": Workload.of("cat", [TensorSpec((mebibytes << 12,), count=64)], dim=0),
        "`triu` of a batch": Workload.of("triu", TensorSpec((mebibytes, 512, 512))),
        "`cumsum` of a vector": Workload.of("cumsum", vector, dim=0),
        "`cummax` down columns": Workload.of("cummax", matrix, dim=0),
        "attention, 8 heads, 1 to 256 tokens": _attention(mebibytes * 6, (1, 256), 8, device),
        "attention, 1 head, 1 to 512 tokens": _attention(mebibytes * 24, (1, 512), 1, device),
    }


def scratch_bytes(call: Callable[[], Any], device: torch.device) -> int:
    """All that one call allocates through torch, but for its result, and the peak of Python's and Numba's."""
    tracemalloc.start()
    call()
    untracked = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    if device.type == "cuda":
        before = torch.cuda.memory_stats(device)["requested_bytes.all.allocated"]
        result = call()
        allocated = torch.cuda.memory_stats(device)["requested_bytes.all.allocated"] - before
    else:
        with torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
        ) as run:
            result = call()
        allocated = sum(max(event.self_cpu_memory_usage, 0) for event in run.events())
    results = result if isinstance(result, tuple) else (result,)
    return int(untracked + allocated - sum(tensor.nbytes for tensor in results))


def time_and_scratch(workload: Workload, device: torch.device) -> tuple[float, int]:
    arguments = build(workload, device)
    call = partial(OPERATIONS[workload.op].function, *arguments.args, **arguments.kwargs)
    seconds = 0.1 if device.type == "cuda" else 2
    return time_calls({"": call}, device, seconds=seconds)[""].us, scratch_bytes(call, device)


def growth(device: torch.device) -> Figures:
    size = 128 if device.type == "cuda" else 64
    larger = growing_calls(_GROWTH * size, device)
    rows = []
    for name, workload in growing_calls(size, device).items():
        (small, _), (large, scratch) = (time_and_scratch(each, device) for each in (workload, larger[name]))
        rows.append((name, size, small, large, large / small, scratch >> 10))
    sizes = map(Column, ("Call", "Input, MiB", "µs", f"at {_GROWTH} times that"))
    return Figures.of(device, [*sizes, Column("Growth", 1, "×"), Column("Scratch there, KiB")], rows)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m kernellab.bench.costs", description=__doc__)
    parser.add_argument(
        "--device", metavar="D", help="cpu, cuda or cuda:N (default: the GPU, if there is one)"
    )
    try:
        device = resolve_device(parser.parse_args(arguments).device)
    except ValueError as error:
        parser.error(str(error))
    print(growth(device), end="\n\n", flush=True)
    print(first_calls(device))
    return 0


if __name__ == "__main__":
    sys.exit(main())
