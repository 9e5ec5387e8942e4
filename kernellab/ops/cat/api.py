"""`kl.cat`: its arguments, and the parts that it gives the skeleton."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from kernellab.ops.cat.autograd import DERIVATIVES
from kernellab.ops.cat.plan import Join, describe, plan_cat
from kernellab.ops.operation import Family, general_kernels
from kernellab.runtime.arguments import as_integer, check_is_tensor
from kernellab.runtime.explanation import Explanation
from kernellab.runtime.survey import survey


def cat(
    tensors: Sequence[torch.Tensor], dim: int = 0, *, out: torch.Tensor | None = None, axis: int | None = None
) -> torch.Tensor:
    """Join tensors along `dim`, as `torch.cat` does.

    Args:
        tensors: a list or tuple of tensors on one device, with the same sizes in every other dim. Strides and
            dtypes may differ, and a tensor of shape (0,) fits any shape.
        dim: the dim along which they are joined.
        out: where to write the result. It is resized if its shape is not the result's.
        axis: another name for `dim`, as in torch.

    Returns:
        A tensor of the promoted dtype: channels-last if every input is, otherwise contiguous. Or `out`.
    """
    if type(dim) is not int or axis is not None or type(tensors) not in (list, tuple) or not tensors:
        dim = _check_arguments(tensors, dim, axis)
    if out is None:
        return FAMILY.call(tuple(tensors), (dim, None))
    return FAMILY.call(tuple(tensors), *_into(dim, out))


FAMILY = Family(
    schema="cat(Tensor[] tensors, SymInt dim, ScalarType? dtype) -> Tensor",
    settings=Join,
    describe=describe,
    general=general_kernels("cat"),
    plan=plan_cat,
    derivatives=DERIVATIVES,
    public_call=lambda tensors, join, out: functools.partial(cat, tensors, join.dim, out=out),
    name_input="tensors[{}]".format,
    survey=survey,
)


def explain_cat(
    tensors: Sequence[torch.Tensor], dim: int = 0, *, out: torch.Tensor | None = None, axis: int | None = None
) -> Explanation:
    dim = _check_arguments(tensors, dim, axis)
    return FAMILY.explain(tuple(tensors), *((Join(dim, None), ()) if out is None else _into(dim, out)))


def _into(dim: int, out: torch.Tensor) -> tuple[Join, tuple[torch.Tensor]]:
    check_is_tensor("cat", "out", out)
    return Join(dim, out.dtype), (out,)


def _check_arguments(tensors: Any, dim: Any, axis: Any) -> int:
    if not isinstance(tensors, list | tuple):
        raise TypeError(
            "cat(): invalid combination of arguments: tensors must be tuple of Tensors, or a list, "
            f"but got {type(tensors).__name__}"
        )
    if not tensors:
        raise ValueError("cat(): expected a non-empty list of Tensors, but tensors is empty")
    if axis is not None and dim != 0:
        raise TypeError(f"cat(): axis is another name for dim, but got both: dim={dim!r} and axis={axis!r}")
    return as_integer("cat", "dim", dim) if axis is None else as_integer("cat", "axis", axis)
