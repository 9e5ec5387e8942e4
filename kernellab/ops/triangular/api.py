"""`kl.triu`, `kl.tril` and their in-place forms: their arguments, and their parts of the skeleton."""

import functools
from typing import Any

import torch
from torch.overrides import handle_torch_function

from kernellab.ops.differentiation import describe_traced
from kernellab.ops.operation import Family, Runner, general_kernels
from kernellab.ops.triangular.autograd import DERIVATIVES, AboutToZero
from kernellab.ops.triangular.plan import InPlace, Triangle, describe, describe_in_place, plan_triangle
from kernellab.runtime.arguments import as_integer, check_is_tensor
from kernellab.runtime.compat.torch_state import (
    check_no_forward_gradients,
    in_transform,
    is_plain_call,
    is_traced,
)
from kernellab.runtime.explanation import Explanation
from kernellab.runtime.out import check_writable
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
    if out is None and type(diagonal) is int:
        return FAMILY.call((input,), (diagonal, True))
    return FAMILY.call(*_checked(input, Triangle(diagonal, True), out))


def tril(input: torch.Tensor, diagonal: int = 0, *, out: torch.Tensor | None = None) -> torch.Tensor:
    """The lower triangle, as `torch.tril` gives it: like `triu`, but keeping `column - row <= diagonal`."""
    if out is None and type(diagonal) is int:
        return FAMILY.call((input,), (diagonal, False))
    return FAMILY.call(*_checked(input, Triangle(diagonal, False), out))


def triu_(input: torch.Tensor, diagonal: int = 0) -> torch.Tensor:
    """`triu` in place, as `Tensor.triu_`. It writes only the zeros, and returns `input`."""
    return _in_place(input, InPlace(diagonal, True))


def tril_(input: torch.Tensor, diagonal: int = 0) -> torch.Tensor:
    """`tril` in place, as `Tensor.tril_`. It writes only the zeros, and returns `input`."""
    return _in_place(input, InPlace(diagonal, False))


FAMILY = Family(
    schema="triangle(Tensor input, SymInt diagonal, bool upper) -> Tensor",
    settings=Triangle,
    describe=describe,
    general=general_kernels("triangular"),
    plan=plan_triangle,
    derivatives=DERIVATIVES,
    public_call=lambda tensors, triangle, out: functools.partial(
        triu if triangle.upper else tril, tensors[0], triangle.diagonal, out=out
    ),
    out_may_be_input=True,
)
IN_PLACE = Runner(settings=InPlace, describe=describe_in_place, general=FAMILY.general, plan=plan_triangle)


def explain_triangle(
    upper: bool, /, input: torch.Tensor, diagonal: int = 0, *, out: torch.Tensor | None = None
) -> Explanation:
    return FAMILY.explain(*_checked(input, Triangle(diagonal, upper), out))


def explain_in_place(upper: bool, /, input: torch.Tensor, diagonal: int = 0) -> Explanation:
    tensors, triangle, _ = _checked(input, InPlace(diagonal, upper), None)
    check_writable(triangle.name, input, "input")
    return IN_PLACE.explain(tensors, triangle)


def _checked(input: Any, triangle: Triangle, out: Any) -> tuple[Any, Triangle, Any]:
    check_is_tensor(triangle.name, "input", input)
    if out is not None:
        check_is_tensor(triangle.name, "out", out)
    # Making a symbolic diagonal an int would compile the caller again for each value.
    if type(triangle.diagonal) not in (int, torch.SymInt):
        triangle = type(triangle)(as_integer(triangle.name, "diagonal", triangle.diagonal), triangle.upper)
    return (input,), triangle, () if out is None else (out,)


def _in_place(input: torch.Tensor, triangle: Triangle) -> Any:
    is_plain = is_plain_call() and type(input) in PLAIN_TYPES and type(triangle.diagonal) is int
    if not is_plain or input.requires_grad:
        return _in_place_slowly(input, _checked(input, triangle, None)[1])
    _zero(input, triangle)
    _increment_version(input)
    return input


def _zero(input: torch.Tensor, triangle: Triangle) -> None:
    check_writable(triangle.name, input, "input")
    IN_PLACE.run((input,), triangle)


def _in_place_slowly(input: torch.Tensor, triangle: Triangle) -> Any:
    traced, copying = is_traced(), Triangle(triangle.diagonal, triangle.upper)
    if not traced and overriders((input,)):
        return handle_torch_function(triu_ if triangle.upper else tril_, (input,), input, triangle.diagonal)
    tracked = input.requires_grad and torch.is_grad_enabled()
    # Only torch.compile traces again when gradients are wanted later.
    retraced = torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting()
    if in_transform() or (traced and (tracked or not retraced)):
        # An operator that mutates cannot have a derivative, and `torch.func` follows only torch's own writes.
        return input.copy_(FAMILY.call((input,), copying))
    if traced:
        _in_place_operator(input, triangle.diagonal, triangle.upper)
    elif tracked:
        # All that can raise comes before autograd records the call, and that before any write.
        check_writable(triangle.name, input, "input")
        IN_PLACE.check((input,), triangle)
        AboutToZero.apply(input, FAMILY, copying)
        _zero(input, triangle)
    else:
        _zero(input, triangle)
        _increment_version(input)
    return input


@torch.library.custom_op("kernellab::triangle_", mutates_args=("input",))
def _in_place_operator(input: torch.Tensor, diagonal: int, upper: bool) -> None:
    triangle = InPlace(diagonal, upper)
    check_no_forward_gradients(triangle.name)
    _zero(input, triangle)


@_in_place_operator.register_fake
def _fake_in_place(input: torch.Tensor, diagonal: int, upper: bool) -> None:
    describe_traced(FAMILY, (input,), InPlace(diagonal, upper))
