"""What the two studies of `cat` share: checking a call, and remembering what its layouts imply.

PyTorch does this in C++ on every call. In Python it would cost more than the kernels being compared, so it
is done once for each set of layouts.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch

from kernellab.ops.cat.plan import describe_result
from kernellab.runtime.arguments import as_integer, check_strided
from kernellab.runtime.cache import PlanCache
from kernellab.runtime.compat.torch_state import current_device
from kernellab.runtime.layout import Layout, dense_strides, merge_dims
from kernellab.runtime.survey import survey

Tensors = Sequence[torch.Tensor]

Run = Callable[[int, Any], None]
"""Fills the result, given its address and the inputs' addresses."""


@dataclass(frozen=True)
class Piece:
    """An input, and its place in the result. Strides and offsets count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def contiguous(self) -> bool:
        dims = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return not self.numel or all(size == 1 or stride == dense for size, stride, dense in dims)


@dataclass(frozen=True)
class Job:
    """A checked call, without its data."""

    pieces: tuple[Piece, ...]
    dim: int
    result: Layout

    @property
    def contiguous(self) -> bool:
        return all(piece.contiguous for piece in self.pieces)

    @property
    def itemsize(self) -> int:
        return self.result.dtype.itemsize

    def walk(self, piece: Piece) -> list[tuple[int, ...]]:
        """Size, source stride and target stride of the fewest dims that cover a piece, innermost first."""
        dims = list(zip(piece.shape, piece.strides, self.result.strides, strict=True))
        return merge_dims(dims[::-1]) or [(1, 1, 1)]


_prepared: PlanCache[tuple[Layout, Run]] = PlanCache()


def concatenate(choose: Callable[[Job], Run], tensors: Tensors, dim: int, out: Any) -> torch.Tensor:
    """Run the path that `choose` picks for these layouts."""
    if type(dim) is not int:
        dim = as_integer("cat", "dim", dim)
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"cat(): tensors must be a list or tuple, but got {type(tensors).__name__}")
    found = survey(tuple(tensors))
    fingerprint, addresses, tracked = found or (
        read_layouts(tensors),
        [one.data_ptr() for one in tensors],
        True,
    )
    if tracked and torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        raise NotImplementedError("cat(): a study computes no gradients, but an input requires one")
    if tensors and tensors[0].is_cuda and tensors[0].get_device() != current_device():
        with torch.cuda.device(tensors[0].device):
            return concatenate(choose, tensors, dim, out)

    prepared = _prepared.get((choose, fingerprint, dim))
    if prepared is None:
        job = describe_job(tensors, dim)
        prepared = job.result, choose(job)
        _prepared.put((choose, fingerprint, dim), prepared, len(tensors))
    layout, run = prepared
    if out is None:
        out = torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device=layout.device)
    else:
        _check_out(out, layout, tensors)
        torch.autograd.graph.increment_version(out)
    if 0 not in layout.shape:
        run(out.data_ptr(), addresses)
    return out


def read_layouts(tensors: Tensors) -> tuple[Layout, ...]:
    for index, tensor in enumerate(tensors):
        check_strided("cat", f"tensors[{index}]", tensor)
    return tuple(map(Layout.of, tensors))


def describe_job(tensors: Tensors, dim: int) -> Job:
    if not tensors:
        raise ValueError("cat(): expected a non-empty list of Tensors, but tensors is empty")
    layouts = read_layouts(tensors)
    result, dim = describe_result(layouts, dim)
    for index, layout in enumerate(layouts):
        if limit := _limit_passed(layout, layouts[0]):
            raise NotImplementedError(
                f"cat(): tensors[{index}] {limit}, which a study does not take; kernellab.cat does"
            )
    result = result._replace(strides=dense_strides(result.shape))
    # A tensor of shape (0,) may stand beside any shape.
    nothing = (*result.shape[:dim], 0, *result.shape[dim + 1 :])
    views = [(nothing, result.strides) if one.shape == (0,) else one[:2] for one in layouts]
    offsets = accumulate((shape[dim] * result.strides[dim] for shape, _ in views), initial=0)
    return Job(tuple(Piece(*view, offset) for view, offset in zip(views, offsets, strict=False)), dim, result)


def _limit_passed(layout: Layout, first: Layout) -> str | None:
    if layout.dtype != first.dtype:
        return f"is {layout.dtype} while tensors[0] is {first.dtype}"
    if layout.dtype.itemsize > 8:
        return f"has elements of {layout.dtype.itemsize} bytes"
    if layout.conjugated or layout.negated:
        return "is a lazy conjugate or negative view"
    return "is a meta tensor" if layout.device.type == "meta" else None


def _check_out(out: Any, result: Layout, tensors: Tensors) -> None:
    check_strided("cat", "out", out)
    plain = out.is_contiguous() and not (out.is_conj() or out.is_neg() or out.requires_grad)
    if not plain or (out.shape, out.dtype, out.device) != (result.shape, result.dtype, result.device):
        raise ValueError(
            f"cat(): a study's out must be a plain contiguous {result.dtype} tensor of shape {result.shape} "
            f"on {result.device}, but got {out.dtype} {tuple(out.shape)} with strides {out.stride()} "
            f"on {out.device}"
        )
    storage = out.untyped_storage().data_ptr()
    if storage and any(tensor.untyped_storage().data_ptr() == storage for tensor in tensors):
        raise ValueError("cat(): a study's out must not share its storage with an input")
