"""The calls that the lesson on `triu` and `tril` times."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from kernellab.lab.sweeps.settings import LAYOUTS, laid_out, parse_shape, suite_rows
from kernellab.lab.sweeps.sweep import Functions, Grid, Sweep, UnfitError
from kernellab.ops.triangular.loops import count_kept
from kernellab.studies import pr21067
from kernellab.workloads import TensorSpec, Workload
from kernellab.workloads.drawing import draw

_MOST_RECORDED_ELEMENTS = 2**28
_SIDE = 8192


def triu_case(batch: int, matrix: str, dtype: str, layout: str) -> Workload:
    """`batch` matrices of one shape, which is written as people do: `8×8`, `8x8` or `(8, 8)`."""
    sizes = parse_shape(matrix)
    if len(sizes) != 2:
        raise UnfitError(f"a matrix has two sizes, such as 8x8, but got {len(sizes)}")
    matrix = "×".join(map(str, sizes))
    spec = TensorSpec((batch, *sizes), dtype)
    spec = replace(spec, permute=(0, 2, 1)) if layout == "transposed" else laid_out(spec, layout)
    labels: dict[str, Any] = {"batch": batch, "matrix": matrix, "dtype": dtype, "layout": layout}
    if batch > pr21067.GRID_LIMITS[1]:
        labels["fails"] = "before"
    return Workload("triu", [spec], name=f"{batch:,} × {layout} {dtype} {matrix}", labels=labels)


def _batches() -> list[Workload]:
    batches = (256, 1024, 4096, 16_384, 65_535, 262_144, 1_048_576)
    return [triu_case(batch, "8×8", "float32", "contiguous") for batch in batches]


def _ranks() -> list[Workload]:
    """The same contiguous matrices, with the batch cut into more and more dims."""
    batches = ((4096,), (64, 64), (16, 16, 16), (8, 8, 8, 8), (4, 4, 4, 8, 8))
    shapes = [(*batch, 128, 128) for batch in batches]
    return [
        Workload("triu", [TensorSpec(shape)], name="×".join(map(str, shape)), labels={"dims": len(shape)})
        for shape in shapes
    ]


def _diagonals() -> list[Workload]:
    rows = []
    for diagonal in (_SIDE, 2400, 0, -2400, -_SIDE):
        labels = {"kept": round(100 * count_kept(_SIDE, _SIDE, -diagonal) / _SIDE**2)}
        spec = TensorSpec((_SIDE, _SIDE))
        rows.append(
            Workload("triu", [spec], {"diagonal": diagonal}, name=f"diagonal {diagonal}", labels=labels)
        )
    return rows


def _worth_recording(workload: Workload) -> bool:
    (view,) = draw(workload).views
    return math.prod(view.shape) <= _MOST_RECORDED_ELEMENTS


def _study() -> Functions:
    return {"before": pr21067.before, "after": pr21067.after}


def _after_and(name: str, **options: Any) -> Functions:
    return {"after": pr21067.after, name: partial(pr21067.after, **options)}


_GRID = Grid(
    triu_case,
    choices={
        "batch": (1, 16, 256, 4096, 65_535, 1_048_576),
        "matrix": ("3×3", "8×8", "33×33", "256×256", "4096×4096"),
        "dtype": ("float32", "uint8"),
        "layout": LAYOUTS,
    },
    start={"batch": 4096, "matrix": "8×8", "dtype": "float32", "layout": "contiguous"},
    ordered=("batch", "matrix"),
    typed=("matrix",),
    worth_recording=_worth_recording,
)

CPU_SWEEPS = (
    Sweep("triangular-still-slow-cpu", "cpu", partial(suite_rows, "triangular", "cpu"), seconds=0.5),
)
GPU_SWEEPS = (
    Sweep("pr21067-batch", "cuda", _batches, _study, seconds=0.1),
    Sweep("pr21067-bits", "cuda", _ranks, partial(_after_and, "after, 64-bit", bits=64), seconds=0.1),
    Sweep("pr21067-loads", "cuda", _diagonals, partial(_after_and, "skipping", skip_loads=True), seconds=0.1),
    Sweep("triangular-still-slow-gpu", "cuda", partial(suite_rows, "triangular", "cuda"), seconds=0.1),
    Sweep("pr21067-grid", "cuda", _GRID, _study, seconds=0.05),
)
