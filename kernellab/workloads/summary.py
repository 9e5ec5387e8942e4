"""A workload in a line of words."""

from itertools import groupby
from typing import Any

from kernellab.workloads.tensors import TensorSpec
from kernellab.workloads.workload import Workload, tensor_specs

_MOST_TENSORS = 2


def summarise(workload: Workload) -> str:
    """Such as `float32 4×8, 2 of 4×3 strides (1, 4), dim=1`."""
    specs = tensor_specs(workload)
    dtypes = dict.fromkeys(str(spec.dtype) for spec in specs)
    runs = [(layout, sum(spec.count for spec in run)) for layout, run in groupby(specs, _layout)]
    parts = [f"{count:,} of {layout}" if count > 1 else layout for layout, count in runs[:_MOST_TENSORS]]
    if hidden := sum(count for _, count in runs[_MOST_TENSORS:]):
        parts.append(f"{hidden:,} more")
    parts += [f"{name}={value}" for name, value in workload.kwargs.items() if _is_scalar(value)]
    return f"{'/'.join(dtypes)} {', '.join(parts)}{', with backward' if workload.backward else ''}"


def _layout(spec: TensorSpec) -> str:
    shape = "×".join(map(str, spec.shape)) or "()"
    return shape + (f" strides {spec.strides}" if spec.strides else "")


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, TensorSpec | tuple)
