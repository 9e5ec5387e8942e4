"""What combines the elements of a block: reductions, scans, sorting and the matrix product."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from kernellab.runtime.executor import dtypes, elementwise
from kernellab.runtime.executor.blocks import checked_axis, flip, ravel
from kernellab.runtime.executor.dtypes import bfloat16, dtype, float16, float32, float64, int8, int32, uint32
from kernellab.runtime.executor.errors import CompilationError
from kernellab.runtime.executor.program import current
from kernellab.runtime.executor.tensors import cast, tensor, to_tensor
from kernellab.runtime.gpu.launches import BlockAsCondition

Combine = Callable[..., Any]

# The shortest shared axis that Triton compiles a product for, by the bytes of an element.
_LEAST_DEPTH = {1: 32, 2: 16, 4: 8, 8: 4}
_PRECISIONS = ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6")


def _combined(combine: Combine, fields: Sequence[tensor], left: Any, right: Any) -> list[Any]:
    """On whole arrays at once, or element by element if the function branches on its arguments."""
    sides = [tensor(field.data[side], field.dtype) for side in (left, right) for field in fields]

    def apply(operands: Sequence[tensor]) -> list[Any]:
        results = combine(*operands)
        pairs = zip(results if isinstance(results, tuple) else (results,), fields, strict=True)
        return [np.broadcast_to(cast(one, field.dtype).data, operands[0].shape) for one, field in pairs]

    try:
        return apply(sides)
    except BlockAsCondition:
        shape = sides[0].shape
        singly = [apply([tensor(side.data[at], side.dtype) for side in sides]) for at in np.ndindex(shape)]
        return [np.reshape(field, shape) for field in zip(*singly, strict=True)]


def _with_axis_first(input: Any, axis: int) -> list[tensor]:
    fields = input if isinstance(input, tuple) else (input,)
    axis = checked_axis(axis, len(to_tensor(fields[0]).shape))
    return [tensor(np.moveaxis(field.data, axis, 0).copy(), field.dtype) for field in fields]


def reduce(input: Any, axis: int | None, combine_fn: Combine, keep_dims: bool = False) -> Any:
    """A tree, which combines neighbours until one is left."""
    given = input if isinstance(input, tuple) else (input,)
    fields = _with_axis_first(tuple(map(ravel, given)) if axis is None else given, axis or 0)
    while fields[0].shape[0] > 1:
        halves = _combined(combine_fn, fields, slice(0, None, 2), slice(1, None, 2))
        fields = [tensor(half, field.dtype) for half, field in zip(halves, fields, strict=True)]
    shape = np.zeros(given[0].shape, bool).any(axis, keepdims=keep_dims).shape
    results = tuple(tensor(field.data.reshape(shape), field.dtype) for field in fields)
    return results if isinstance(input, tuple) else results[0]


def associative_scan(input: Any, axis: int, combine_fn: Combine, reverse: bool = False) -> Any:
    """By doubling: each step combines an element with the one 1, 2, 4 ... places before it."""
    order = slice(None, None, -1 if reverse else 1)
    fields = [tensor(field.data[order], field.dtype) for field in _with_axis_first(input, axis)]
    places = np.arange(fields[0].shape[0])
    for step in range(len(places).bit_length() - 1):
        gap = 1 << step
        for field, combined in zip(fields, _combined(combine_fn, fields, places - gap, places), strict=True):
            field.data[gap:] = combined[gap:]
    results = tuple(tensor(np.moveaxis(field.data[order], 0, axis), field.dtype) for field in fields)
    return results if isinstance(input, tuple) else results[0]


def _numbers(input: Any) -> tensor:
    value = to_tensor(input)
    if value.dtype.is_ptr():
        raise CompilationError(f"cannot combine {value.described()}: is a tl.load missing?")
    return value


def _reduced(rule: Any, input: tensor, axis: int | None, keep_dims: bool) -> tensor:
    axis = None if axis is None else checked_axis(axis, len(input.shape))
    return tensor(rule.reduce(input.data, axis, input.data.dtype, keepdims=keep_dims), input.dtype)


def _for_summing(input: Any, wanted: dtype | None) -> tensor:
    value = _numbers(input)
    if wanted is None and value.dtype.is_int() and value.dtype.primitive_bitwidth < 32:
        wanted = int32 if value.dtype.is_int_signed() else uint32
    return cast(value, wanted or value.dtype)


def sum(input: Any, axis: int | None = None, keep_dims: bool = False, dtype: dtype | None = None) -> tensor:
    value = _for_summing(input, dtype)
    if value.dtype in (float16, bfloat16):  # A GPU rounds each partial sum.
        return reduce(value, axis, operator.add, keep_dims)
    return _reduced(np.add, value, axis, keep_dims)


def _running(rule: Any, combine: Combine) -> Callable[..., tensor]:
    def scan(input: Any, axis: int = 0, reverse: bool = False, dtype: dtype | None = None) -> tensor:
        value = _for_summing(input, dtype)
        if value.dtype in (float16, bfloat16):
            return associative_scan(value, axis, combine, reverse)
        data = (flip(value, axis) if reverse else value).data
        result = tensor(rule.accumulate(data, checked_axis(axis, data.ndim), data.dtype), value.dtype)
        return flip(result, axis) if reverse else result

    return scan


def _extreme(rule: Any) -> Callable[..., Any]:
    def find(
        input: Any,
        axis: int | None = None,
        return_indices: bool = False,
        return_indices_tie_break_left: bool = True,
        keep_dims: bool = False,
    ) -> Any:
        value = _numbers(input)
        if return_indices:
            is_best = value.data == _reduced(rule, value, axis, True).data
            places = is_best.argmax(axis, keepdims=keep_dims).astype(np.int32)
            return _reduced(rule, value, axis, keep_dims), tensor(places, int32)
        if value.dtype.primitive_bitwidth < 32:
            value = cast(value, float32 if value.dtype.is_floating() else int32)
        return _reduced(rule, value, axis, keep_dims)

    return find


cumsum, cumprod = _running(np.add, operator.add), _running(np.multiply, operator.mul)
max, min = _extreme(np.fmax), _extreme(np.fmin)


def argmax(input: Any, axis: int, tie_break_left: bool = True, keep_dims: bool = False) -> tensor:
    return max(input, axis, True, keep_dims=keep_dims)[1]


def argmin(input: Any, axis: int, tie_break_left: bool = True, keep_dims: bool = False) -> tensor:
    return min(input, axis, True, keep_dims=keep_dims)[1]


def xor_sum(input: Any, axis: int | None = None, keep_dims: bool = False) -> tensor:
    return reduce(input, axis, operator.xor, keep_dims)


def reduce_or(input: Any, axis: int | None, keep_dims: bool = False) -> tensor:
    return reduce(input, axis, operator.or_, keep_dims)


def softmax(x: Any, dim: int | None = None, keep_dims: Any = None, ieee_rounding: bool = False) -> tensor:
    weights = elementwise.MATH["exp"](x - max(x, dim or 0, keep_dims=True))
    return weights / sum(weights, dim or 0, keep_dims=True)


def sort(x: tensor, dim: int | None = None, descending: bool = False) -> tensor:
    if dim not in (None, len(x.shape) - 1):
        raise CompilationError("tl.sort works along the last axis only")
    result = tensor(np.sort(x.data), x.dtype)
    return flip(result) if descending else result


def histogram(input: tensor, num_bins: int, mask: tensor | None = None) -> tensor:
    counted = (input.data >= 0) & (input.data < num_bins) & (True if mask is None else mask.data)
    return tensor(np.bincount(input.data[counted], minlength=num_bins).astype(np.int32), int32)


@contextmanager
def any_depth() -> Iterator[None]:
    """For pictures, whose tiles are smaller than a GPU's `tl.dot` takes."""
    real = dict(_LEAST_DEPTH)
    _LEAST_DEPTH.update(dict.fromkeys(real, 1))
    try:
        yield
    finally:
        _LEAST_DEPTH.update(real)


def product_type(left: tensor, right: tensor, out_dtype: dtype) -> dtype:
    """Refuses what `tl.dot` refuses."""
    operands = f"{left.described()} and {right.described()}"
    if left.dtype != right.dtype or not (left.dtype.is_floating() or left.dtype is int8):
        raise CompilationError(
            f"tl.dot takes two blocks of the same floating type or int8, but got {operands}"
        )
    if len(left.shape) not in (2, 3) or (*left.shape[:-2], left.shape[-1]) != right.shape[:-1]:
        raise CompilationError(f"tl.dot takes the shapes (M, K) and (K, N), but got {operands}")
    if left.shape[-1] < (least := _LEAST_DEPTH[left.dtype.itemsize]):
        raise CompilationError(f"tl.dot needs K >= {least} for {left.dtype}, but got {operands}")
    if out_dtype is bfloat16:
        raise CompilationError("tl.dot cannot give bfloat16: take float32, and convert it")
    return {int8: int32, float16: out_dtype, float64: float64}.get(left.dtype, float32)


def dot(
    input: Any,
    other: Any,
    acc: tensor | None = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: dtype | None = None,
) -> tensor:
    left, right = to_tensor(input), to_tensor(other)
    element = product_type(left, right, out_dtype or (float32 if acc is None else acc.dtype))
    operands = [left.data, right.data]
    precision = input_precision or ("ieee" if allow_tf32 is False else "tf32")
    if precision not in _PRECISIONS:
        raise CompilationError(f"input_precision must be one of {_PRECISIONS}, but got {precision!r}")
    if left.dtype is float32 and precision == "tf32":
        operands = [current().watcher.tf32(operand) for operand in operands]
    product = np.matmul(*operands, dtype=np.int64 if element is int32 else np.float64)
    if acc is not None:
        if (acc.shape, acc.dtype) != (product.shape, element):
            raise CompilationError(
                f"tl.dot gives {element} with shape {product.shape}, but acc is {acc.described()}"
            )
        product += acc.data
    return tensor(dtypes.converted(product, element), element)
