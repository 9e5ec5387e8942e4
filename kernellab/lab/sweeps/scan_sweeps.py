"""The calls that the lesson on scans times."""

from functools import partial
from typing import Any

from kernellab.lab.sweeps.settings import parse_shape, suite_rows
from kernellab.lab.sweeps.sweep import Functions, Grid, Sweep, UnfitError
from kernellab.studies import pr42036
from kernellab.workloads import TensorSpec, Workload

SHAPES = ("1×16777216", "16×1048576", "256×65536", "4096×4096", "65536×256", "1048576×16")
"""All of 2²⁴ elements, so that they have one floor."""

_HALVES = ("float16", "bfloat16")
_ONES_IN_A_LINE = 100
# Some of the benchmark's rows on which torch is within the tolerance, as a recording demands of everyone.
_STANDARD_ROWS = (
    "cumsum-1k",
    "cumsum-1M",
    "cumsum-256M",
    "cumsum-mask",
    "cumsum-expert-slots",
    "cumsum-short-rows",
    "cumprod-rows",
    "cummax-16M",
    "cummin-rows",
    "cumsum-cpu-4M",
    "cumsum-cpu-columns",
    "cummax-cpu-4M",
    "logcumsumexp-cpu-rows",
)


def _spec(shape: tuple[int, ...], dim: int, dtype: str) -> TensorSpec:
    """Half types get sums that they hold exactly: on others torch is wrong, which `scan_errors` measures."""
    if dtype in _HALVES:
        return TensorSpec(shape, dtype, values=("bernoulli", min(0.5, _ONES_IN_A_LINE / shape[dim])))
    return TensorSpec(shape, dtype)


def _vector_case(elements: int, dtype: str) -> Workload:
    labels: dict[str, Any] = {"elements": elements, "dtype": dtype}
    spec = _spec((elements,), 0, dtype)
    return Workload("cumsum", [spec], {"dim": 0}, name=f"{elements:,} {dtype}", labels=labels)


def _scan_case(shape: str, dim: int, dtype: str, scan: str) -> Workload:
    sizes = parse_shape(shape)
    if dim >= len(sizes):
        raise UnfitError(f"a vector has no dim {dim}; choose dim 0, or a shape such as 1x{sizes[0]}")
    shape = "×".join(map(str, sizes))
    labels: dict[str, Any] = {"shape": shape, "dim": dim, "dtype": dtype, "scan": scan}
    name = f"{scan} of {dtype} {shape}, dim {dim}"
    return Workload(scan, [_spec(sizes, dim, dtype)], {"dim": dim}, name=name, labels=labels)


def _still_slow(device: str) -> list[Workload]:
    return [row for row in suite_rows("scan", device) if row.name in _STANDARD_ROWS]


def _study() -> Functions:
    return {"before": pr42036.before, "after": pr42036.after}


_VECTORS = Grid(
    _vector_case,
    choices={"elements": tuple(8**power * 2 for power in range(3, 10)), "dtype": ("float32", "bfloat16")},
    start={"elements": 2**16, "dtype": "float32"},
    ordered=("elements",),
)
_MATRICES = Grid(
    _scan_case,
    choices={
        "shape": SHAPES,
        "dim": (0, 1),
        "dtype": ("float32", "bfloat16", "int64"),
        "scan": ("cumsum", "cummax"),
    },
    start={"shape": "4096×4096", "dim": 0, "dtype": "float32", "scan": "cumsum"},
    ordered=("shape",),
    typed=("shape",),
    worth_recording=lambda row: row.op == "cumsum" or row.labels["dtype"] == "float32",
)

CPU_SWEEPS = (Sweep("scan-still-slow-cpu", "cpu", partial(_still_slow, "cpu"), seconds=0.5),)
GPU_SWEEPS = (
    Sweep("pr42036-grid", "cuda", _VECTORS, _study, seconds=0.1),
    Sweep("scan-grid", "cuda", _MATRICES, seconds=0.05),
    Sweep("scan-still-slow-gpu", "cuda", partial(_still_slow, "cuda"), seconds=0.1),
)
