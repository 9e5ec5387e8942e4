"""What the layouts alone decide about a concatenation: its result, its errors, and its copies."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from kernellab.ops.copy.plan import CpuPlan, GpuPlan, plan_copies
from kernellab.runtime.arguments import check_same_device, wrap_dim
from kernellab.runtime.layout import Layout, dense_strides, suggests_channels_last
from kernellab.runtime.plans import Call


class Join(NamedTuple):
    dim: int
    dtype: torch.dtype | None
    """That of `out`, if there is one."""

    @property
    def name(self) -> str:
        return "cat"


def plan_cat(call: Call) -> CpuPlan | GpuPlan:
    (target,) = call.targets
    return plan_copies(call.inputs, call.settings.dim % len(target.shape), target)


def describe(inputs: Sequence[Layout], join: Join) -> tuple[Layout]:
    result, _ = describe_result(inputs, join.dim)
    if join.dtype is None:
        return (result,)
    if not torch.can_cast(result.dtype, join.dtype):
        raise TypeError(
            f"cat(): the result is {result.dtype}, which can't be cast to out's dtype, {join.dtype}"
        )
    return (result._replace(dtype=join.dtype),)


def _shaping_inputs(shapes: Sequence[Any]) -> list[int]:
    """All inputs but the legacy empty ones: a tensor of shape (0,) may stand beside any shape."""
    if all(len(shape) == 1 for shape in shapes):
        return list(range(len(shapes)))
    return [index for index, shape in enumerate(shapes) if len(shape) != 1 or shape[0] != 0]


def describe_result(inputs: Sequence[Layout], dim: int) -> tuple[Layout, int]:
    """The layout of the result, and `dim` counted from the front. Sizes may be symbolic."""
    for index, layout in enumerate(inputs):
        if not layout.shape:
            raise RuntimeError(f"cat(): zero-dimensional tensor (at position {index}) cannot be concatenated")
        if layout.device != inputs[0].device:
            check_same_device("cat", f"tensors[{index}]", layout.device, "tensors[0]", inputs[0].device)
    dtype = functools.reduce(torch.promote_types, dict.fromkeys(layout.dtype for layout in inputs))

    shaping = _shaping_inputs([layout.shape for layout in inputs])
    model = inputs[shaping[0]].shape
    # Torch checks no dim when every input is a legacy empty tensor.
    unchecked = dim not in (0, -1) and len(model) == 1 and all(layout.shape == (0,) for layout in inputs)
    dim = 0 if unchecked else wrap_dim("cat", dim, len(model))
    before, after = model[:dim], model[dim + 1 :]
    length = 0
    for index in shaping:
        shape = inputs[index].shape
        if len(shape) != len(model) or shape[:dim] != before or shape[dim + 1 :] != after:
            rule = (
                "Tensors must have same number of dimensions"
                if len(shape) != len(model)
                else f"Sizes of tensors must match except in dimension {dim}"
            )
            raise RuntimeError(
                f"cat(): {rule}, but tensors[{index}] has shape {shape} "
                f"and tensors[{shaping[0]}] has shape {model}"
            )
        length += shape[dim]

    shape = (*before, length, *after)
    channels_last = all(suggests_channels_last(layout.shape, layout.strides) for layout in inputs)
    return Layout(shape, dense_strides(shape, channels_last), dtype, inputs[0].device), dim
