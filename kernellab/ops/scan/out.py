"""Scanning into the tensors given as `out=`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from kernellab.ops.operation import copy_into
from kernellab.ops.scan.eager import PreparedScan, prepare, scan_new
from kernellab.ops.scan.rules import ARITHMETIC, EXTREMES
from kernellab.runtime import out as out_rules
from kernellab.runtime.arguments import check_is_tensor
from kernellab.runtime.layout import Layout


class Checked(NamedTuple):
    prepared: PreparedScan
    targets: list[Layout]
    """Of each `out`, once it is resized."""
    staged: bool


def tensors_in(operation: str, out: Any) -> tuple[torch.Tensor, ...]:
    if operation not in EXTREMES:
        check_is_tensor(operation, "out", out)
        return (out,)
    if not (isinstance(out, tuple | list) and len(out) == 2):
        came = f"{len(out)} items" if isinstance(out, tuple | list) else type(out).__name__
        raise TypeError(f"{operation}(): out must be a tuple of values and indices, but got {came}")
    for at, tensor in enumerate(out):
        check_is_tensor(operation, f"out[{at}]", tensor)
    return tuple(out)


def dtype_for(
    operation: str, input: torch.Tensor, dtype: torch.dtype | None, outs: Sequence[torch.Tensor]
) -> torch.dtype:
    """As in torch, `out` sets the dtype of a sum or a product, and must have that of any other scan."""
    values = (dtype or outs[0].dtype) if operation in ARITHMETIC else input.dtype
    for out, expected in zip(outs, (values, torch.int64), strict=False):
        if out.dtype != expected:
            raise RuntimeError(
                f"{operation}(): Expected out tensor to have dtype {expected}, but got {out.dtype} instead"
            )
    return values


def check_out(
    operation: str,
    input: torch.Tensor,
    dim: int,
    dtype: torch.dtype,
    reverse: bool,
    outs: Sequence[torch.Tensor],
) -> Checked:
    fresh, address = prepare(operation, input, dim, dtype, reverse)
    source, targets, staged = Layout.of(input), [], False
    for out in outs:
        target = out_rules.target_layout(operation, out, fresh.plan.target._replace(dtype=out.dtype))
        out_rules.check_writable(operation, out)
        # Each element is read before it is written, so the input itself is a fine target.
        if not (out.data_ptr() == address and out.shape == source.shape and target == source):
            staged |= out_rules.shares_memory(operation, out, target, (input,), [address], [source.span])
        staged |= target.conjugated or target.negated
        targets.append(target)
    if len(outs) == 2:
        values, indices = targets
        places = [outs[0].data_ptr()], [Layout.of(outs[0]).span]
        staged |= out_rules.shares_memory(operation, outs[1], indices, outs[:1], *places)
        staged |= values.strides != indices.strides or indices.misalignment != 0
    return Checked(
        fresh if staged else prepare(operation, input, dim, targets[0], reverse)[0], targets, staged
    )


def scan_out(
    operation: str,
    input: torch.Tensor,
    dim: int,
    dtype: torch.dtype,
    reverse: bool,
    outs: Sequence[torch.Tensor],
) -> None:
    prepared, targets, staged = check_out(operation, input, dim, dtype, reverse, outs)
    out_rules.check_no_gradient(operation, (input, *outs))
    results = scan_new(operation, (input,), dim, dtype, reverse) if staged else ()
    resized = any(out.shape != input.shape for out in outs)
    for out, target in zip(outs, targets, strict=True):
        out_rules.resize(operation, out, target)
    if resized and not staged:
        # Growing a storage moves it, with the input if that lives there.
        return scan_out(operation, input, dim, dtype, reverse, outs)
    if staged:
        for result, out in zip(results, outs, strict=True):
            copy_into(result, out)
    else:
        prepared.into((input.data_ptr(), 0, outs[-1].data_ptr()), outs[0].data_ptr())
    return torch.autograd.graph.increment_version(outs)
