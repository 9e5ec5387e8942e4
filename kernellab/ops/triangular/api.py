"""`kl.triu`, `kl.tril` and their in-place forms: checks, then autograd, a tracer or the kernels."""

from typing import Any

import torch
from torch.overrides import handle_torch_function

from kernellab.ops.triangular.eager import (
    check_out_dtype,
    prepare,
    prepare_in_place,
    prepare_out,
    triangle_out,
)
from kernellab.ops.triangular.grad import AboutToZero, triangle
from kernellab.ops.triangular.library import describe_traced, in_place_operator
from kernellab.ops.triangular.plan import name_of
from kernellab.runtime import out as out_rules
from kernellab.runtime.arguments import as_integer, check_is_tensor
from kernellab.runtime.compat.torch_state import in_transform, is_plain_call, is_traced
from kernellab.runtime.explanation import Explanation
from kernellab.runtime.survey import PLAIN_TYPES, overriders

_increment_version = torch.autograd.graph.increment_version


def triu(input: torch.Tensor, diagonal: int = 0, *, out: torch.Tensor | None = None) -> torch.Tensor:
    """The upper triangle of each matrix, with zeros elsewhere, as `torch.triu` gives it.

    Args:
        input: a tensor of two or more dims, with any strides. The last two are rows and columns.
        diagonal: elements with `column - row >= diagonal` are kept.
        out: where to write the result: a tensor of the input's dtype, which is resized if its shape differs.

    Returns:
        A contiguous tensor, or `out`.
    """
    if out is None and _goes_straight(input, diagonal):
        prepared, address = prepare(input, diagonal, True)
        return prepared.into_new(address)
    return _slowly(input, diagonal, True, out)


def tril(input: torch.Tensor, diagonal: int = 0, *, out: torch.Tensor | None = None) -> torch.Tensor:
    """The lower triangle, as `torch.tril` gives it: like `triu`, but keeping `column - row <= diagonal`."""
    if out is None and _goes_straight(input, diagonal):
        prepared, address = prepare(input, diagonal, False)
        return prepared.into_new(address)
    return _slowly(input, diagonal, False, out)


def triu_(input: torch.Tensor, diagonal: int = 0) -> torch.Tensor:
    """`triu` in place, as `Tensor.triu_`. It writes only the zeros, and returns `input`."""
    return _in_place(input, diagonal, True)


def tril_(input: torch.Tensor, diagonal: int = 0) -> torch.Tensor:
    """`tril` in place, as `Tensor.tril_`. It writes only the zeros, and returns `input`."""
    return _in_place(input, diagonal, False)


def _goes_straight(input: Any, diagonal: Any) -> bool:
    return (
        is_plain_call()
        and type(input) in PLAIN_TYPES
        and type(diagonal) is int
        and not (input.requires_grad and torch.is_grad_enabled())
    )


def _slowly(input: torch.Tensor, diagonal: int, upper: bool, out: torch.Tensor | None) -> Any:
    operation = name_of(upper)
    diagonal = _check_arguments(operation, input, diagonal, out)
    traced = is_traced()
    if not traced and (subclassed := overriders((input, out))):
        return handle_torch_function(triu if upper else tril, subclassed, input, diagonal, out=out)
    if in_transform():
        out_rules.check_none_in_transform(operation, out)
        describe_traced(operation, input)
    if out is None:
        return triangle(input, diagonal, upper)
    if traced:
        check_out_dtype(operation, input, out)
        out_rules.check_no_gradient(operation, (input, out))
        return out_rules.copy_traced(operation, triangle(input, diagonal, upper), out)
    triangle_out(input, diagonal, upper, out)
    return out


def _in_place(input: torch.Tensor, diagonal: int, upper: bool) -> Any:
    if not _goes_straight(input, diagonal):
        return _in_place_slowly(input, diagonal, upper)
    prepared, address = prepare_in_place(input, diagonal, upper)
    prepared.into(address, address)
    _increment_version(input)
    return input


def _in_place_slowly(input: torch.Tensor, diagonal: int, upper: bool) -> Any:
    operation = name_of(upper, True)
    diagonal = _check_arguments(operation, input, diagonal, None)
    traced = is_traced()
    if not traced and overriders((input,)):
        return handle_torch_function(triu_ if upper else tril_, (input,), input, diagonal)
    tracked = input.requires_grad and torch.is_grad_enabled()
    # Only torch.compile traces again when gradients are wanted later.
    retraced = torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting()
    if in_transform() or (traced and (tracked or not retraced)):
        # An operator that mutates cannot have a derivative, and `torch.func` follows only torch's own writes.
        if in_transform():
            describe_traced(operation, input)
        return input.copy_(triangle(input, diagonal, upper))
    if traced:
        in_place_operator(input, diagonal, upper)
        return input
    prepared, address = prepare_in_place(input, diagonal, upper)
    if tracked:
        AboutToZero.apply(input, diagonal, upper)
    else:
        _increment_version(input)
    prepared.into(address, address)
    return input


def explain_triangle(
    upper: bool, /, input: torch.Tensor, diagonal: int = 0, *, out: torch.Tensor | None = None
) -> Explanation:
    operation = name_of(upper)
    diagonal = _check_arguments(operation, input, diagonal, out)
    if out is None:
        return prepare(input, diagonal, upper)[0].plan.explain(operation)
    prepared, target, staged = prepare_out(input, diagonal, upper, out)
    return prepared.plan.explain(operation, out_rules.notes(out, target, staged))


def explain_in_place(upper: bool, /, input: torch.Tensor, diagonal: int = 0) -> Explanation:
    operation = name_of(upper, True)
    diagonal = _check_arguments(operation, input, diagonal, None)
    return prepare_in_place(input, diagonal, upper)[0].plan.explain(operation)


def _check_arguments(operation: str, input: Any, diagonal: Any, out: Any) -> Any:
    check_is_tensor(operation, "input", input)
    if out is not None:
        check_is_tensor(operation, "out", out)
    # Making a symbolic diagonal an int would compile the caller again for each value.
    return diagonal if type(diagonal) in (int, torch.SymInt) else as_integer(operation, "diagonal", diagonal)
