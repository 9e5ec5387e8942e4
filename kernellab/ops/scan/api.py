"""The public scans. Each checks its arguments' types, and hands the call to one of three `Family`s."""

import functools
from typing import Any

import numpy as np
import torch

from kernellab.ops.differentiation import Tensors
from kernellab.ops.operation import Family
from kernellab.ops.scan import autograd, plan
from kernellab.ops.scan.plan import Settings
from kernellab.ops.scan.rules import ARITHMETIC, EXTREMES, RECURRENCE, promoted
from kernellab.runtime.arguments import as_integer, check_is_tensor
from kernellab.runtime.explanation import Explanation
from kernellab.runtime.out import check_out_dtype

Pair = tuple[torch.Tensor, torch.Tensor]
Arguments = tuple[Tensors, tuple[Any, ...], Tensors]
"""A call as a `Family` takes it: the tensors to read, the fields of `Settings`, and any given as `out=`."""

_PYTHON_DTYPES = {float: torch.float64, int: torch.int64, bool: torch.bool, complex: torch.complex128}
_WIDENED_BY_AUTOCAST = (torch.float16, torch.bfloat16)


def cumsum(
    input: torch.Tensor,
    dim: int,
    *,
    dtype: torch.dtype | None = None,
    out: torch.Tensor | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    resets: torch.Tensor | None = None,
) -> torch.Tensor:
    """The running sums along a dim, as `torch.cumsum` gives them, and with the same bits on every run.

    Floats are added in a tree, so sums of non-negative numbers can fall by a rounding step, as torch's do on
    a GPU. Before searching them, take their `cummax`.

    Args:
        input: a tensor with any strides.
        dim: the dim to scan.
        dtype: the input is cast to it first. By default bool and integers become int64.
        out: where to write the result, which may be `input` itself. It is resized if its shape differs.
        reverse: run from the last element to the first.
        exclusive: leave each element out of its own sum, so that the first sum is 0.
        resets: bools that broadcast to `input`. A new sum starts at each True, whatever came before it.

    Returns:
        A contiguous tensor, or `out`.
    """
    return _SCAN.call(*_arguments("cumsum", input, dim, dtype, out, reverse, exclusive, resets))


def cumprod(
    input: torch.Tensor,
    dim: int,
    *,
    dtype: torch.dtype | None = None,
    out: torch.Tensor | None = None,
    reverse: bool = False,
) -> torch.Tensor:
    """The running products along a dim, as `torch.cumprod` gives them. The arguments are `cumsum`'s."""
    return _SCAN.call(*_arguments("cumprod", input, dim, dtype, out, reverse))


def logcumsumexp(
    input: torch.Tensor, dim: int, *, out: torch.Tensor | None = None, reverse: bool = False
) -> torch.Tensor:
    """`log(cumsum(exp(input)))` without overflow, as `torch.logcumsumexp` gives it. See `cumsum`."""
    return _SCAN.call(*_arguments("logcumsumexp", input, dim, None, out, reverse))


def cummax(
    input: torch.Tensor, dim: int, *, out: Pair | None = None, reverse: bool = False
) -> torch.return_types.cummax:
    """The running maxima along a dim, and where each stands, as `torch.cummax` gives them.

    Of equal elements the one that the scan met last is named, and NaN beats every number. Indices count from
    the front, in reverse too. `out` is a pair of values and indices. See `cumsum` for the other arguments.
    """
    return torch.return_types.cummax(_INDEXED.call(*_arguments("cummax", input, dim, None, out, reverse)))


def cummin(
    input: torch.Tensor, dim: int, *, out: Pair | None = None, reverse: bool = False
) -> torch.return_types.cummin:
    """The running minima along a dim, and where each stands, as `torch.cummin` gives them. See `cummax`."""
    return torch.return_types.cummin(_INDEXED.call(*_arguments("cummin", input, dim, None, out, reverse)))


def linear_recurrence(
    a: torch.Tensor | complex,
    b: torch.Tensor,
    dim: int,
    *,
    initial: torch.Tensor | complex | None = None,
    reverse: bool = False,
) -> torch.Tensor:
    """Every h[t] = a[t] * h[t - 1] + b[t] along a dim: discounted returns, moving averages, gated layers.

    Args:
        a: the gate: a number, or a tensor that broadcasts against `b`. It is never expanded in memory.
        b: what each step adds.
        dim: the dim of t, in the shape to which `a` and `b` broadcast.
        initial: h[-1], which broadcasts to that shape without `dim`. By default zero.
        reverse: h[t] = a[t] * h[t + 1] + b[t], starting from `initial` at the end.

    Returns:
        A contiguous tensor, of the dtype that `a * initial + b` has.
    """
    return _RECURRENCE.call(*_recurrence_arguments(a, b, dim, initial, reverse))


FUNCTIONS: dict[str, Any] = {
    scan.__name__: scan for scan in (cumsum, cumprod, cummax, cummin, logcumsumexp, linear_recurrence)
}


def explain_scan(name: str, /, input: torch.Tensor, dim: int, **keywords: Any) -> Explanation:
    tensors, fields, outs = _arguments(name, input, dim, **keywords)
    return (_INDEXED if name in EXTREMES else _SCAN).explain(tensors, Settings(*fields), outs)


def explain_recurrence(*arguments: Any, **keywords: Any) -> Explanation:
    return _RECURRENCE.explain(*_recurrence_arguments(*arguments, **keywords))


def _arguments(
    name: str,
    input: Any,
    dim: Any,
    dtype: Any = None,
    out: Any = None,
    reverse: Any = False,
    exclusive: Any = False,
    resets: Any = None,
) -> Arguments:
    if type(input) is not torch.Tensor:
        check_is_tensor(name, "input", input)
    dim = dim if type(dim) is int else as_integer(name, "dim", dim)
    if type(reverse) is not bool or type(exclusive) is not bool:
        flag, value = ("exclusive", exclusive) if type(reverse) is bool else ("reverse", reverse)
        raise TypeError(f"{name}(): {flag} must be a bool, but got {type(value).__name__}")
    if resets is not None:
        check_is_tensor(name, "resets", resets)
    outs = () if out is None else _tensors_in(name, out)
    if dtype is not None:
        dtype = _checked_dtype(name, input, dtype)
    elif outs and name in ARITHMETIC:
        dtype = outs[0].dtype
    elif name in ARITHMETIC and input.dtype in _WIDENED_BY_AUTOCAST and input.is_cuda:
        dtype = torch.float32 if torch.is_autocast_enabled("cuda") else None
    if outs:
        check_out_dtype(name, dtype or input.dtype, outs[0].dtype)
    tensors = (input,) if resets is None else (input, resets)
    return tensors, (name, dim, dtype, reverse, exclusive), outs


def _checked_dtype(name: str, input: torch.Tensor, dtype: Any) -> torch.dtype:
    dtype = _PYTHON_DTYPES.get(dtype, dtype) if isinstance(dtype, type) else dtype
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"{name}(): dtype must be a torch.dtype, but got {type(dtype).__name__}")
    if input.requires_grad and torch.is_grad_enabled() and not (dtype.is_floating_point or dtype.is_complex):
        raise RuntimeError(f"{name}(): input requires grad, but a result of dtype {dtype} can have none")
    return dtype


def _tensors_in(name: str, out: Any) -> Tensors:
    if name not in EXTREMES:
        check_is_tensor(name, "out", out)
        return (out,)
    if not (isinstance(out, tuple | list) and len(out) == 2):
        came = f"{len(out)} items" if isinstance(out, tuple | list) else type(out).__name__
        raise TypeError(f"{name}(): out must be a tuple of values and indices, but got {came}")
    for at, tensor in enumerate(out):
        check_is_tensor(name, f"out[{at}]", tensor)
    return tuple(out)


def _recurrence_arguments(a: Any, b: Any, dim: Any, initial: Any = None, reverse: Any = False) -> Arguments:
    check_is_tensor(RECURRENCE, "b", b)
    given = {"a": _operand("a", a)}
    if initial is not None:
        given["initial"] = _operand("initial", initial)
    dtype = promoted(b, *given.values())
    # A number is not rounded to a half type, in which 0.999 is 1.
    wide = torch.float32 if dtype in _WIDENED_BY_AUTOCAST else dtype
    others = [_as_tensor(name, one, wide, b.device) for name, one in given.items()]
    _, (_, dim, *_), _ = _arguments(RECURRENCE, b, dim, reverse=reverse)
    return (b, *others), Settings(RECURRENCE, dim, dtype, reverse), ()


def _operand(name: str, operand: Any) -> Any:
    if isinstance(operand, torch.Tensor | int | float | complex):
        return operand
    if isinstance(operand, np.number | np.bool_):
        return operand.item()
    raise TypeError(f"{RECURRENCE}(): {name} must be a Tensor or a number, but got {type(operand).__name__}")


def _as_tensor(name: str, operand: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    if isinstance(operand, torch.Tensor):
        return operand
    try:
        return torch.full((), operand, dtype=dtype, device=device)
    except (OverflowError, RuntimeError) as error:
        if "overflow" not in repr(error).lower():
            raise
        raise RuntimeError(f"{RECURRENCE}(): {name} is {operand!r}, which does not fit {dtype}") from None


def _public_call(tensors: Tensors, settings: Settings, out: Any) -> functools.partial[Any]:
    """The call as a user writes it, which is how a tensor subclass expects to see it."""
    name, dim, dtype, reverse, exclusive = settings
    if name == RECURRENCE:
        b, a, initial = tensors[0], tensors[1], (*tensors, None)[2]
        return functools.partial(linear_recurrence, a, b, dim, initial=initial, reverse=reverse)
    keywords: dict[str, Any] = {"dtype": dtype} if name in ARITHMETIC else {}
    if exclusive or len(tensors) > 1:
        keywords |= {"exclusive": exclusive, "resets": (*tensors, None)[1]}
    return functools.partial(FUNCTIONS[name], tensors[0], dim, out=out, reverse=reverse, **keywords)


def _family(schema: str, names: tuple[str, ...]) -> Family:
    settings = "str operation, SymInt dim, ScalarType? dtype, bool reverse, bool exclusive=False"
    return Family(
        schema=schema.format(settings),
        settings=Settings,
        describe=plan.describe,
        plan=plan.plan_scan,
        general=plan.run_general,
        shortcut=plan.run_small_on_cpu,
        name_input=names.__getitem__,
        out_may_be_input=True,
        writes_to=plan.can_write,
        derivatives=autograd.derivatives(lambda tensors, settings: _RECURRENCE.call(tensors, settings)),
        public_call=_public_call,
    )


# They share all their code, and differ only in the tensors that their operators take and give.
_SCAN = _family("scan(Tensor first, Tensor? second, {}) -> Tensor", ("input", "resets"))
_INDEXED = _family("scan_with_indices(Tensor first, Tensor? second, {}) -> (Tensor, Tensor)", ("input",))
_RECURRENCE = _family("recurrence(Tensor b, Tensor a, Tensor? initial, {}) -> Tensor", ("b", "a", "initial"))
