"""`kl.cat`: checks the arguments, and sends the call to autograd, a tracer, or straight to the kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import handle_torch_function

from kernellab.ops.cat.eager import Tensors, cat_new, cat_out, prepare, prepare_out, survey_checked
from kernellab.ops.cat.grad import Cat, transformed_cat
from kernellab.ops.cat.library import cat_traced
from kernellab.runtime import out as out_rules
from kernellab.runtime.arguments import as_integer, check_is_tensor
from kernellab.runtime.compat.torch_state import in_transform, is_plain_call, is_traced
from kernellab.runtime.explanation import Explanation
from kernellab.runtime.survey import overriders, survey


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
    tensors = tuple(tensors)
    if out is None and is_plain_call():
        found = survey(tensors)
        if found is not None:
            fingerprint, addresses, tracked = found
            if tracked and _needs_gradient(tensors):
                return Cat.apply(dim, *tensors)
            return prepare(tensors, fingerprint, dim).into_new(addresses)
    return _cat_slowly(tensors, dim, out)


def _cat_slowly(tensors: Tensors, dim: int, out: torch.Tensor | None) -> Any:
    traced = is_traced()
    if not traced and (subclassed := overriders(tensors if out is None else (*tensors, out))):
        return handle_torch_function(cat, subclassed, tensors, dim, out=out)
    if out is not None and not traced and not in_transform():
        cat_out(tensors, dim, out)
        return out
    _check_are_tensors(tensors, out)
    # Before tracers: the operator has no forward derivative, and torch would silently take it for zero.
    if in_transform():
        out_rules.check_none_in_transform("cat", out)
        return transformed_cat(dim, *tensors)
    if traced:
        return cat_traced(tensors, dim, out)
    return Cat.apply(dim, *tensors) if _needs_gradient(tensors) else cat_new(tensors, dim)


def explain_cat(
    tensors: Sequence[torch.Tensor], dim: int = 0, *, out: torch.Tensor | None = None, axis: int | None = None
) -> Explanation:
    dim = _check_arguments(tensors, dim, axis)
    tensors = tuple(tensors)
    found = survey_checked(tensors)
    if out is None:
        return prepare(tensors, found[0], dim).plan.explain()
    prepared, target, staged = prepare_out(tensors, found, dim, out)
    return prepared.plan.explain(out_rules.notes(out, target, staged))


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


def _check_are_tensors(tensors: Tensors, out: Any) -> None:
    for index, tensor in enumerate(tensors):
        check_is_tensor("cat", f"tensors[{index}]", tensor)
    if out is not None:
        check_is_tensor("cat", "out", out)


def _needs_gradient(tensors: Tensors) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return True
    return False
