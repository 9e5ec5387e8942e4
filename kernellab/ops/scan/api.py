"""The five scans: checks, then autograd, a tracer or the kernels."""

from typing import Any

import torch
from torch.overrides import handle_torch_function

from kernellab.ops.scan.autograd import scan
from kernellab.ops.scan.eager import prepare
from kernellab.ops.scan.library import describe_traced
from kernellab.ops.scan.out import check_out, dtype_for, scan_out, tensors_in
from kernellab.ops.scan.rules import ARITHMETIC, EXTREMES
from kernellab.runtime import out as out_rules
from kernellab.runtime.arguments import as_integer, check_is_tensor
from kernellab.runtime.compat.torch_state import in_transform, is_plain_call, is_traced
from kernellab.runtime.explanation import Explanation
from kernellab.runtime.survey import PLAIN_TYPES, overriders

Pair = tuple[torch.Tensor, torch.Tensor]

_PYTHON_DTYPES = {float: torch.float64, int: torch.int64, bool: torch.bool, complex: torch.complex128}
_WIDENED_BY_AUTOCAST = (torch.float16, torch.bfloat16)


def cumsum(
    input: torch.Tensor,
    dim: int,
    *,
    dtype: torch.dtype | None = None,
    out: torch.Tensor | None = None,
    reverse: bool = False,
) -> torch.Tensor:
    """The running sums along a dim, as `torch.cumsum` gives them, and with the same bits on every run.

    Args:
        input: a tensor with any strides.
        dim: the dim to scan.
        dtype: the input is cast to it first. By default bool and integers become int64.
        out: where to write the result, which may be `input` itself. It is resized if its shape differs.
        reverse: run from the last element to the first.

    Returns:
        A contiguous tensor, or `out`.
    """
    if dtype is None and _goes_straight(input, dim, out, reverse):
        prepared, address = prepare("cumsum", input, dim, None, reverse)
        return prepared.into_new((address, 0, 0))
    return _slowly("cumsum", input, dim, dtype, out, reverse)


def cumprod(
    input: torch.Tensor,
    dim: int,
    *,
    dtype: torch.dtype | None = None,
    out: torch.Tensor | None = None,
    reverse: bool = False,
) -> torch.Tensor:
    """The running products along a dim, as `torch.cumprod` gives them. The arguments are `cumsum`'s."""
    if dtype is None and _goes_straight(input, dim, out, reverse):
        prepared, address = prepare("cumprod", input, dim, None, reverse)
        return prepared.into_new((address, 0, 0))
    return _slowly("cumprod", input, dim, dtype, out, reverse)


def logcumsumexp(
    input: torch.Tensor, dim: int, *, out: torch.Tensor | None = None, reverse: bool = False
) -> torch.Tensor:
    """`log(cumsum(exp(input)))` without overflow, as `torch.logcumsumexp` gives it. See `cumsum`."""
    if _goes_straight(input, dim, out, reverse):
        prepared, address = prepare("logcumsumexp", input, dim, None, reverse)
        return prepared.into_new((address, 0, 0))
    return _slowly("logcumsumexp", input, dim, None, out, reverse)


def cummax(
    input: torch.Tensor, dim: int, *, out: Pair | None = None, reverse: bool = False
) -> torch.return_types.cummax:
    """The running maxima along a dim, and where each stands, as `torch.cummax` gives them.

    Of equal elements the one that the scan met last is named, and NaN beats every number. Indices count from
    the front, in reverse too. `out` is a pair of values and indices. See `cumsum` for the other arguments.
    """
    if _goes_straight(input, dim, out, reverse):
        prepared, address = prepare("cummax", input, dim, None, reverse)
        return torch.return_types.cummax(prepared.pair_into_new(address))
    return _slowly("cummax", input, dim, None, out, reverse)


def cummin(
    input: torch.Tensor, dim: int, *, out: Pair | None = None, reverse: bool = False
) -> torch.return_types.cummin:
    """The running minima along a dim, and where each stands, as `torch.cummin` gives them. See `cummax`."""
    if _goes_straight(input, dim, out, reverse):
        prepared, address = prepare("cummin", input, dim, None, reverse)
        return torch.return_types.cummin(prepared.pair_into_new(address))
    return _slowly("cummin", input, dim, None, out, reverse)


FUNCTIONS: dict[str, Any] = {scan.__name__: scan for scan in (cumsum, cumprod, cummax, cummin, logcumsumexp)}


def _goes_straight(input: Any, dim: Any, out: Any, reverse: Any) -> bool:
    return (
        out is None
        and is_plain_call()
        and type(input) in PLAIN_TYPES
        and type(dim) is int
        and type(reverse) is bool
        and not (input.requires_grad and torch.is_grad_enabled())
        and not (input.is_cuda and torch.is_autocast_enabled("cuda"))
    )


def _slowly(operation: str, input: torch.Tensor, dim: int, dtype: Any, out: Any, reverse: bool) -> Any:
    dim, dtype, outs = _check_arguments(operation, input, dim, dtype, out, reverse)
    traced = is_traced()
    if not traced and (subclassed := overriders((input, *outs))):
        keywords = {"dtype": dtype} if operation in ARITHMETIC else {}
        function = FUNCTIONS[operation]
        return handle_torch_function(function, subclassed, input, dim, out=out, reverse=reverse, **keywords)
    if in_transform():
        out_rules.check_none_in_transform(operation, out)
        describe_traced(operation, input, dim, dtype)
    if not outs:
        _check_differentiable(operation, input, dtype)
        outs = scan(operation, (input,), dim, dtype, reverse)
    elif traced:
        out_rules.check_no_gradient(operation, (input, *outs))
        for result, tensor in zip(scan(operation, (input,), dim, dtype, reverse), outs, strict=True):
            out_rules.copy_traced(operation, result, tensor)
    else:
        scan_out(operation, input, dim, dtype, reverse, outs)
    return getattr(torch.return_types, operation)(outs) if operation in EXTREMES else outs[0]


def explain_scan(
    operation: str, /, input: torch.Tensor, dim: int, *, out: Any = None, reverse: bool = False, **others: Any
) -> Explanation:
    dtype = others.pop("dtype", None) if operation in ARITHMETIC else None
    if others:
        raise TypeError(f"{operation}() got an unexpected keyword argument {next(iter(others))!r}")
    dim, dtype, outs = _check_arguments(operation, input, dim, dtype, out, reverse)
    if not outs:
        return prepare(operation, input, dim, dtype, reverse)[0].plan.explain(operation)
    prepared, targets, staged = check_out(operation, input, dim, dtype, reverse, outs)
    return prepared.plan.explain(operation, out_rules.notes(outs[0], targets[0], staged))


def _check_arguments(operation: str, input: Any, dim: Any, dtype: Any, out: Any, reverse: Any) -> Any:
    """The dim, the dtype that the call asks for in any way, and the tensors in `out`."""
    check_is_tensor(operation, "input", input)
    dim = dim if type(dim) is int else as_integer(operation, "dim", dim)
    if not isinstance(reverse, bool):
        raise TypeError(f"{operation}(): reverse must be a bool, but got {type(reverse).__name__}")
    dtype = _PYTHON_DTYPES.get(dtype, dtype) if isinstance(dtype, type) else dtype
    if not (dtype is None or isinstance(dtype, torch.dtype)):
        raise TypeError(f"{operation}(): dtype must be a torch.dtype, but got {type(dtype).__name__}")
    if out is not None:
        outs = tensors_in(operation, out)
        return dim, dtype_for(operation, input, dtype, outs), outs
    widens = operation in ARITHMETIC and input.dtype in _WIDENED_BY_AUTOCAST and input.is_cuda
    return dim, dtype or (torch.float32 if widens and torch.is_autocast_enabled("cuda") else None), ()


def _check_differentiable(operation: str, input: torch.Tensor, dtype: torch.dtype | None) -> None:
    exact = dtype is not None and not (dtype.is_floating_point or dtype.is_complex)
    if exact and input.requires_grad and torch.is_grad_enabled():
        raise RuntimeError(f"{operation}(): input requires grad, but a result of dtype {dtype} can have none")
