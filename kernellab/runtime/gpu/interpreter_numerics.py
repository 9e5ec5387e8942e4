"""Places where Triton's interpreter computes unlike a GPU, or is slower than it need be."""

import ctypes
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import triton.language as tl

from kernellab.runtime.compat.triton_internals import Patches, internal
from kernellab.runtime.gpu.launches import BlockAsCondition

Original = Callable[..., Any]


def patch_numerics(patches: Patches) -> None:
    # The interpreter keeps a bfloat16 as its bits, and would compute with them as with an integer.
    for name in ("unary", "binary", "ternary", "fma"):
        patches.wrap(name, _in_float32)
    patches.wrap("binary", _compared)
    patches.wrap("dot", _dot)
    patches.wrap("cast", _cast)
    patches.wrap("convert_float", _convert_float)
    patches.wrap("reduce_or_scan", _reduce_or_scan)
    patches.wrap("atomic_update", _atomic_update)
    builder = internal("builder")
    patches.set(builder, "get_bf16", lambda value: _narrowed(builder.get_fp32(value)))
    # A GPU's minimum and maximum pass over NaN, which Triton 3.6 does not.
    patches.wrap("minimum", lambda _, builder, left, right: builder.binary_op(left, right, np.fmin))
    patches.wrap("maximum", lambda _, builder, left, right: builder.binary_op(left, right, np.fmax))
    patches.wrap("scan_singly", _scan_by_doubling)
    patches.wrap("reduce_singly", _reduce_by_halving)
    # It works out whether integers overflow, in a third of the time, for an assertion that is switched off.
    patches.wrap("check_overflow", lambda *arguments: None)


def _is_bfloat16(handle: Any) -> bool:
    return (
        getattr(handle, "data", None) is not None and handle.data.dtype == np.uint16 and _bf16(handle.dtype)
    )


def _bf16(kind: Any) -> bool:
    return bool(kind.scalar.is_bf16())


def _widened(handle: Any) -> Any:
    if not _is_bfloat16(handle):
        return handle
    return replace(handle, data=(handle.data.astype(np.uint32) << 16).view(np.float32), dtype=tl.float32)


def bfloat16_bits(values: Any) -> Any:
    """Of float32 values, rounded to the nearest, and to an even one in a tie."""
    bits = values.view(np.uint32)
    return np.where(np.isnan(values), 0x7FFF, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def _narrowed(handle: Any) -> Any:
    if handle.data.dtype != np.float32:
        return handle
    return replace(handle, data=bfloat16_bits(handle.data), dtype=tl.bfloat16)


def _in_float32(original: Original, builder: Any, *operands: Any) -> Any:
    if _is_bfloat16(operands[0]) or _is_bfloat16(operands[1]):
        return _narrowed(original(builder, *map(_widened, operands)))
    return original(builder, *operands)


def _compared(original: Original, *arguments: Any) -> Any:
    """The interpreter gives a comparison its operands' type, which a broadcast then makes its data's."""
    result = original(*arguments)
    if result.data.dtype == bool:
        result.dtype = tl.int1
    return result


def _dot(original: Original, builder: Any, left: Any, right: Any, *rest: Any) -> Any:
    return original(builder, _widened(left), _widened(right), *rest)


def _cast(original: Original, builder: Any, source: Any, target: Any) -> Any:
    if _bf16(target):
        return _narrowed(original(builder, _widened(source), tl.float32))
    return original(builder, _widened(source), target)


def _convert_float(original: Original, builder: Any, source: Any, target: Any, rounding: Any) -> Any:
    if source.dtype.scalar.is_fp8() or target.scalar.is_fp8() or getattr(rounding, "name", "") == "RTZ":
        return original(builder, source, target, rounding)
    return builder.cast_impl(source, target)


def _reduce_or_scan(original: Original, operation: Any, operand: Any) -> Any:
    """Sums and the like go straight to NumPy. Another rule's arithmetic comes through `_in_float32`."""
    builtin = operation.combine_fn.fn.__module__.startswith("triton.")
    if not (builtin and isinstance(operand, tl.tensor) and _bf16(operand.dtype)):
        return original(operation, operand)
    return original(operation, operand.to(tl.float32)).to(tl.bfloat16)


def _atomic_update(
    original: Original, builder: Any, rule: Any, pointers: Any, values: Any, *rest: Any
) -> Any:
    if not _is_bfloat16(values) or rule.name != "FADD":
        return original(builder, rule, pointers, values, *rest)
    before, addends = np.zeros(pointers.data.shape, np.uint16), _widened(values).data
    for lane in map(tuple, np.argwhere(rest[0].data)):
        cell = ctypes.c_uint16.from_address(int(pointers.data[lane]))
        before[lane] = cell.value
        total = np.array([cell.value << 16], np.uint32).view(np.float32) + addends[lane]
        cell.value = bfloat16_bits(total).item()
    return replace(values, data=before)


def _combined(operation: Any, tensors: Any, left: list[Any], right: list[Any]) -> list[Any]:
    """The combining function on whole arrays, where Triton calls it for each element."""
    pairs = zip(left + right, [*tensors, *tensors], strict=True)
    result = operation.combine_fn(*(operation.to_tensor(array, tensor.dtype) for array, tensor in pairs))
    fields = [result] if isinstance(result, tl.tensor) else result
    return [
        np.broadcast_to(internal("semantic").to_tensor(field).handle.data, left[0].shape) for field in fields
    ]


def _scan_by_doubling(singly: Original, scan: Any, tensors: Any) -> Any:
    arrays = [tensor.handle.data.copy() for tensor in tensors]
    try:
        for gap in (1 << doubling for doubling in range(arrays[0].shape[scan.axis].bit_length() - 1)):
            fields = _combined(scan, tensors, [np.roll(array, gap, scan.axis) for array in arrays], arrays)
            reached = (*[slice(None)] * scan.axis, slice(gap, None))
            for array, field in zip(arrays, fields, strict=True):
                array[reached] = field[reached]
    except BlockAsCondition:
        return singly(scan, tensors)
    return [scan.to_tensor(array, tensor.dtype) for array, tensor in zip(arrays, tensors, strict=True)]


def _reduce_by_halving(singly: Original, reduction: Any, tensors: Any) -> Any:
    whole, rank = reduction.axis is None, tensors[0].handle.data.ndim
    axis = 0 if whole else reduction.axis % rank
    arrays = [tensor.handle.data.ravel() if whole else tensor.handle.data for tensor in tensors]
    try:
        while arrays[0].shape[axis] > 1:
            halves = (
                [array[(*[slice(None)] * axis, slice(odd, None, 2))] for array in arrays] for odd in (0, 1)
            )
            arrays = _combined(reduction, tensors, *halves)
    except BlockAsCondition:
        return singly(reduction, tensors)
    if reduction.keep_dims:
        arrays = [array.reshape([1] * rank) if whole else array for array in arrays]
    else:
        arrays = [array.squeeze(axis) for array in arrays]
    return [reduction.to_tensor(array, tensor.dtype) for array, tensor in zip(arrays, tensors, strict=True)]
