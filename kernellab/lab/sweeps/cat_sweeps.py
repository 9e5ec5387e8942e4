"""The calls that the start notebook and the two lessons on `cat` time."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from kernellab.lab.sweeps.settings import LAYOUTS, laid_out, parse_shape, suite_rows
from kernellab.lab.sweeps.sweep import Functions, Grid, Sweep, UnfitError
from kernellab.workloads import TensorSpec, Workload, load
from kernellab.workloads.drawing import draw
from kernellab.workloads.workload import tensor_specs

_MOST_RECORDED_ELEMENTS = 2**29


def _cat_case(shape: str, dim: int, dtype: str, inputs: int, layout: str, **labels: Any) -> Workload:
    """`inputs` tensors of one shape, which is written as people do: `64×32`, `64x32` or `(64, 32)`."""
    sizes = parse_shape(shape)
    if dim >= len(sizes):
        raise UnfitError(f"a tensor of shape {shape} has no dim {dim}")
    shape = "×".join(map(str, sizes))
    settings = {"shape": shape, "dim": dim, "dtype": dtype, "inputs": inputs, "layout": layout}
    spec = laid_out(TensorSpec(sizes, dtype, count=inputs), layout)
    name = f"{inputs} × {layout} {dtype} {shape}, dim {dim}"
    return Workload("cat", [[spec]], {"dim": dim}, name=name, labels=settings | labels)


def _elements(workload: Workload) -> int:
    return sum(math.prod(view.shape) for view in draw(workload).views)


def _study(module: str) -> Functions:
    study = import_module(f"kernellab.studies.{module}")
    return {"before": study.before, "after": study.after}


def _standard(prefix: str) -> list[Workload]:
    return [row for row in load() if row.op == "cat" and row.name.startswith(prefix)]


def _published_rows_sliced() -> list[Workload]:
    """The first row is left out: its inputs have one element, and so are contiguous however they are cut."""
    return [
        replace(row, args=[[laid_out(spec, "sliced") for spec in tensor_specs(row)]], published_us={})
        for row in _standard("pr46859")[1:]
    ]


def _many_inputs() -> list[Workload]:
    return [_cat_case("64×64", 1, "float32", 2**power, "sliced") for power in range(1, 11)]


def _ranks() -> list[Workload]:
    shapes = ("64×64", "16×16×16", "8×8×8×8", "4×4×4×8×8", "4×4×4×4×4×4")
    return [_cat_case(shape, 1, "float32", 64, "sliced", dims=shape.count("×") + 1) for shape in shapes]


def _sizes(powers: Sequence[int]) -> list[Workload]:
    return [_cat_case(str(2**power), 0, "float32", 2, "contiguous") for power in powers]


def _run_lengths() -> list[Workload]:
    widths = [4**power for power in range(7)]
    shapes = {width: f"{2**16 // width}×{width}" for width in widths}
    return [_cat_case(shapes[width], 1, "float32", 3, "contiguous", run=width) for width in widths]


_CPU_STUDY = partial(_study, "pr17032")
_GPU_STUDY = partial(_study, "pr46859")

_CPU_GRID = Grid(
    _cat_case,
    choices={
        "shape": ("6×2×16", "6×2×128", "6×2×1024", "48×2×1024", "384×2×1024"),
        "dim": (0, 1, 2),
        "dtype": ("uint8", "float16", "float32", "float64"),
        "inputs": (2, 5, 16, 64),
        "layout": LAYOUTS,
    },
    start={"shape": "6×2×1024", "dim": 1, "dtype": "float32", "inputs": 5, "layout": "contiguous"},
    ordered=("shape", "inputs"),
    typed=("shape",),
)
_GPU_GRID = Grid(
    _cat_case,
    choices={
        "dtype": ("float32", "float16", "uint8"),
        "shape": ("16×16", "64×64", "256×256", "1024×1024", "4096×4096"),
        "dim": (0, 1),
        "inputs": (2, 8, 32, 128, 512),
        "layout": LAYOUTS,
    },
    start={"shape": "64×64", "dim": 1, "dtype": "float32", "inputs": 32, "layout": "sliced"},
    ordered=("shape", "inputs"),
    typed=("shape",),
    worth_recording=lambda workload: _elements(workload) <= _MOST_RECORDED_ELEMENTS,
)

CPU_SWEEPS = (
    Sweep("cat-sizes-cpu", "cpu", partial(_sizes, range(4, 23, 2))),
    Sweep("cat-still-slow-cpu", "cpu", partial(suite_rows, "cat", "cpu"), seconds=0.5),
    Sweep("pr17032-published", "cpu", partial(_standard, "pr17032"), _CPU_STUDY, seconds=1.0),
    Sweep("pr17032-runs", "cpu", _run_lengths, _CPU_STUDY),
    Sweep("pr17032-grid", "cpu", _CPU_GRID, _CPU_STUDY, seconds=0.1),
)
GPU_ROWS = (
    Sweep("pr46859-published", "cuda", partial(_standard, "pr46859"), _GPU_STUDY),
    Sweep("pr46859-sliced", "cuda", _published_rows_sliced, _GPU_STUDY, seconds=0.15),
    Sweep("pr46859-inputs", "cuda", _many_inputs, _GPU_STUDY, seconds=0.15),
    Sweep("pr46859-dims", "cuda", _ranks, _GPU_STUDY, seconds=0.1),
    Sweep("cat-sizes-gpu", "cuda", partial(_sizes, range(4, 27, 2)), seconds=0.1),
    Sweep("cat-still-slow-gpu", "cuda", partial(suite_rows, "cat", "cuda"), seconds=0.1),
)
GPU_GRID = (Sweep("pr46859-grid", "cuda", _GPU_GRID, _GPU_STUDY, seconds=0.05),)
