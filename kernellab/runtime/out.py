"""The rules of `out=`. Everything is checked before `out` is resized or written."""

import inspect
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from kernellab.runtime.arguments import check_same_device, check_strided
from kernellab.runtime.layout import Layout
from kernellab.runtime.overlap import extent, may_overlap_itself


def check_out_dtype(operation: str, result: torch.dtype, out: torch.dtype) -> None:
    if out != result:
        raise RuntimeError(
            f"{operation}(): Expected out tensor to have dtype {result}, but got {out} instead"
        )


def check_no_gradient(operation: str, tensors: Sequence[torch.Tensor]) -> None:
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        raise RuntimeError(
            f"{operation}(): functions with out=... arguments don't support automatic differentiation, "
            "but one of the arguments requires grad"
        )


def check_writable(operation: str, out: torch.Tensor, name: str = "out") -> None:
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise RuntimeError(f"{operation}(): {name} is an inference tensor, and inference mode is off")


def target_layout(operation: str, out: Any, result: Layout) -> Layout:
    """Check `out`, and give the layout that it will have once it is resized to hold `result`."""
    check_strided(operation, "out", out)
    layout = Layout.of(out)
    check_same_device(operation, "out", layout.device, "the input", result.device)
    check_out_dtype(operation, result.dtype, layout.dtype)
    if layout.shape != result.shape:
        return layout._replace(shape=result.shape, strides=result.strides)
    check_no_self_overlap(operation, "out", layout)
    return layout


def check_no_self_overlap(operation: str, name: str, layout: Layout) -> None:
    if may_overlap_itself(layout):
        raise RuntimeError(
            f"{operation}(): unsupported operation: more than one element of the written-to tensor refers to "
            f"a single memory location; {name} has shape {layout.shape} and strides {layout.strides}"
        )


def check_none_in_transform(operation: str, out: Any) -> None:
    if out is not None:
        raise NotImplementedError(
            f"{operation}(): out= cannot be used with torch.func or forward-mode gradients"
        )


def copy_traced(operation: str, result: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    """`out=` as a tracer sees it."""
    check_out_dtype(operation, result.dtype, out.dtype)
    if out.shape != result.shape:
        raise RuntimeError(
            f"{operation}(): out has shape {tuple(out.shape)} and the result {tuple(result.shape)}; "
            "only eager calls can resize out"
        )
    return out.copy_(result)


def notes(out: torch.Tensor, target: Layout, staged: bool) -> tuple[str, ...]:
    """What an explanation says about `out`."""
    found = []
    if out.shape != target.shape:
        found.append(f"out is resized from {tuple(out.shape)} to {target.shape}")
    if staged:
        found.append(
            "out may overlap an input, or is a lazy view: one more launch copies a new result into it"
        )
    return tuple(found)


def shares_memory(
    operation: str,
    out: torch.Tensor,
    target: Layout,
    inputs: Sequence[torch.Tensor],
    addresses: npt.ArrayLike,
    spans: Sequence[int],
) -> bool:
    """Whether `out` may overlap an input, so that the result has to be staged. A certain overlap raises."""
    start, stop = extent(out, target.span)
    places = enumerate(zip(np.asarray(addresses).tolist(), spans, strict=True))
    suspects = [index for index, (first, span) in places if span and start - span < first < stop]
    suspects = [] if out.is_meta else suspects
    certain = [index for index in suspects if target.is_dense and Layout.of(inputs[index]).is_dense]
    certain = certain or [index for index, tensor in enumerate(inputs) if tensor is out]
    if certain:
        raise RuntimeError(
            f"{operation}(): unsupported operation: some elements of input {certain[0]} and the written-to "
            "tensor refer to a single memory location; clone the input first"
        )
    return bool(suspects)


def resize(operation: str, out: torch.Tensor, target: Layout) -> bool:
    """Says whether it had to."""
    if out.shape == target.shape:
        return False
    if out.numel():
        warnings.warn(
            f"{operation}(): An output with one or more elements was resized from {list(out.shape)} to "
            f"{list(target.shape)}. Pass an out of the right shape, or an empty one.",
            stacklevel=_frames_inside(),
        )
    shape, strides = out.shape, out.stride()
    try:
        out.resize_(target.shape)
    except RuntimeError:
        # Torch sets the new shape before it finds that the memory cannot grow. The next call would trust it.
        out.as_strided_(shape, strides)
        raise
    out.as_strided_(target.shape, target.strides)
    return True


def _frames_inside() -> int:
    """The stack level of the user's own line, as seen from our caller."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith("kernellab."):
        frame, level = frame.f_back, level + 1
    return level
