"""PyTorch pull request 42036: cumulative operations on the GPU that do not make the host wait.

A reconstruction of `cumsum` in Triton; `cumprod` and `logcumsumexp` differ by the rule that combines two
values. CPU tensors run in the interpreter. It differs from the original:

- One look-back kernel stands for both Thrust's scan and CUB's, so that only the pull request's change shows.
- That kernel has 64-bit indices and needs no chunks. `after` makes them because CUB did need them.
- It adds in float32, and takes float32, float16 and bfloat16, without gradients.

Where Triton is not installed, the NumPy executor takes the place of its interpreter.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from kernellab.runtime.arguments import as_integer, check_strided, wrap_dim
from kernellab.studies.tracing import report

TILE = 4096
DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def before(input: torch.Tensor, dim: int, *, tile: int = TILE) -> torch.Tensor:
    """A reconstruction of `torch.cumsum` of a vector on the GPU before the pull request."""
    source, result = _source_and_result(input, dim, tile)
    scan(result, source, 0, source.numel(), tile)
    if source.is_cuda:
        torch.cuda.current_stream(source.device).synchronize()  # Thrust returned only when it was done.
    return result


def after(
    input: torch.Tensor,
    dim: int,
    *,
    chunk: int = 2**30,
    tile: int = TILE,
    meanwhile: Callable[[int], object] = lambda start: None,
) -> torch.Tensor:
    """The same after the pull request. `meanwhile` is called while an element is overwritten."""
    source, result = _source_and_result(input, dim, tile)
    for start in range(0, source.numel(), _checked_chunk(chunk)):
        if start > 0:
            # The flat view is made here, so that the usual call, of one chunk, never pays for it.
            first = source.view(-1)[start]
            saved = torch.empty_like(first)
            _launch("overwrite", 1, (first, saved, result.view(-1)[start - 1]))
            meanwhile(start)
        scan(result, source, start, min(start + chunk, source.numel()), tile)
        if start > 0:
            _launch("restore", 1, (first, saved))
    return result


def scan(result: torch.Tensor, source: torch.Tensor, start: int, stop: int, tile: int) -> None:
    """The library's part: queues a scan of the elements from `start` up to `stop`, beginning at zero."""
    tiles = -(-(stop - start) // tile)
    board = torch.zeros(tiles + 1, dtype=torch.int64, device=source.device)
    _launch("scan_tiles", tiles, (result, source, board), (start, stop), tile)


def _source_and_result(input: torch.Tensor, dim: int, tile: int) -> tuple[torch.Tensor, torch.Tensor]:
    check_strided("cumsum", "input", input)
    dim = wrap_dim("cumsum", as_integer("cumsum", "dim", dim), input.ndim)
    if input.ndim and input.numel() != input.size(dim):
        raise NotImplementedError(
            f"cumsum(): this study needs a dim that holds all the elements, but got dim {dim} of "
            f"{tuple(input.shape)}; kernellab.cumsum takes any"
        )
    if input.dtype not in DTYPES or input.is_neg() or (input.requires_grad and torch.is_grad_enabled()):
        raise NotImplementedError(
            "cumsum(): this study takes float32, float16 and bfloat16, and no lazy view or gradient; "
            "kernellab.cumsum takes them all"
        )
    if not 2 <= as_integer("cumsum", "tile", tile) <= TILE or tile & (tile - 1):
        raise ValueError(f"cumsum(): tile must be a power of two from 2 to {TILE}, but got {tile}")
    return input.contiguous(), input.new_empty(input.shape)


def _checked_chunk(chunk: int) -> int:
    if as_integer("cumsum", "chunk", chunk) < 1:
        raise ValueError(f"cumsum(): chunk must be 1 or more, but got {chunk}")
    return chunk


def _launch(
    kernel: str, programs: int, tensors: tuple[torch.Tensor, ...], bounds: tuple[int, ...] = (), tile: int = 1
) -> None:
    if programs:
        report(kernel, range(1), 0, (programs,), tile)
        if not tensors[0].is_meta:
            _kernels().launch(kernel, programs, tensors, bounds, tile)


@functools.cache
def _kernels() -> Any:
    from kernellab.studies import pr42036_kernels

    return pr42036_kernels
