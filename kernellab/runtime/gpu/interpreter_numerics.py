"""Places where Triton's interpreter is slower than it need be, or rounds unlike a GPU."""

import ast
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter

_scan_singly = interpreter.ScanOps.generic_scan
_reduce_singly = interpreter.ReduceOps.generic_reduce
_convert_float = interpreter._convert_float


def patch_numerics(patches: Any) -> None:
    patches.set_attr(interpreter.ScanOps, "generic_scan", _scan_by_doubling)
    patches.set_attr(interpreter.ReduceOps, "generic_reduce", _reduce_xor_at_once)
    # It works out whether integers overflow, in a third of the time, for an assertion that is switched off.
    patches.set_attr(TritonSemantic, "binary_op_sanitize_overflow_impl", lambda *arguments: None)
    patches.set_attr(interpreter, "_convert_float", _convert_to_nearest)


def _scan_by_doubling(scan: Any, tensors: Any) -> list[Any]:
    """Calls the combining function on whole arrays log(n) times, where Triton calls it for each element."""
    if _branches(scan.combine_fn):
        return list(_scan_singly(scan, tensors))
    arrays = [tensor.handle.data.copy() for tensor in tensors]

    def as_tensors(gap: int) -> list[Any]:
        pairs = zip(arrays, tensors, strict=True)
        return [scan.to_tensor(np.roll(array, gap, scan.axis), tensor.dtype) for array, tensor in pairs]

    for doubling in range(arrays[0].shape[scan.axis].bit_length() - 1):
        gap = 1 << doubling
        combined = scan.combine_fn(*as_tensors(gap), *as_tensors(0))
        reached = (*[slice(None)] * scan.axis, slice(gap, None))
        for array, field in zip(arrays, [combined] if len(arrays) == 1 else combined, strict=True):
            field = field if isinstance(field, tl.tensor) else field[0]
            array[reached] = np.broadcast_to(field.handle.data, array.shape)[reached]
    return as_tensors(0)


def _branches(function: Any) -> bool:
    """Whether it may decide by the value of a scalar. The interpreter takes any larger tensor for true."""
    return any(isinstance(node, ast.If | ast.IfExp | ast.While) for node in ast.walk(function.parse()))


def _reduce_xor_at_once(reduction: Any, tensors: Any) -> Any:
    """`tl.flip` is made of these."""
    if reduction.combine_fn is not tl.standard._xor_combine:
        return _reduce_singly(reduction, tensors)
    reduced = np.bitwise_xor.reduce(tensors[0].handle.data, reduction.axis, keepdims=reduction.keep_dims)
    return [reduction.to_tensor(reduced, tensors[0].dtype)]


def _convert_to_nearest(values: Any, source: Any, target: Any, rounding: Any) -> Any:
    if (source, target, rounding) != (tl.float32, tl.bfloat16, None):
        return _convert_float(values, source, target, rounding)
    return torch.tensor(values).bfloat16().view(torch.uint16).numpy()
