"""A workload in a line of words."""

from typing import Any

from kernellab.workloads.tensors import TensorSpec
from kernellab.workloads.workload import Workload, tensor_specs

_MOST_TENSORS = 3


def summarise(workload: Workload) -> str:
    """Such as `float32 4×8, 2 of 4×3 strides (1, 4), dim=1`."""
    specs = tensor_specs(workload)
    dtypes = dict.fromkeys(str(spec.dtype) for spec in specs)
    parts = [_tensor(spec) for spec in specs[:_MOST_TENSORS]]
    if hidden := sum(spec.count for spec in specs[_MOST_TENSORS:]):
        parts.append(f"{hidden:,} more")
    parts += [f"{name}={value}" for name, value in workload.kwargs.items() if _is_scalar(value)]
    return f"{'/'.join(dtypes)} {', '.join(parts)}{', with backward' if workload.backward else ''}"


def _tensor(spec: TensorSpec) -> str:
    shape = "×".join(map(str, spec.shape)) or "()"
    count = f"{spec.count:,} of " if spec.count > 1 else ""
    return f"{count}{shape}" + (f" strides {spec.strides}" if spec.strides else "")


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, TensorSpec | tuple)
