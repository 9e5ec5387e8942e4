# mypy: disable-error-code="no-untyped-def"
"""The two Triton kernels of the study of pull request 46859."""

import functools

from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.launch import Launch, bind
from kernellab.runtime.gpu.variant import Kind, Variant
from kernellab.studies.cat_call import Job, Piece


@triton.jit
def copy_one(target, source, count, sizes, source_strides, target_strides, BLOCK: tl.constexpr):
    """Copy one input into its window of the result. Dims come innermost first."""
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    rest, source_at, target_at = index, 0, 0
    for dim in tl.static_range(len(sizes)):
        position = rest % sizes[dim] if dim < len(sizes) - 1 else rest
        source_at += position * source_strides[dim]
        target_at += position * target_strides[dim]
        rest = rest // sizes[dim]
    inside = index < count
    tl.store(target + target_at, tl.load(source + source_at, mask=inside), mask=inside)


@triton.jit
def copy_batch(result, table, result_strides, CONTIGUOUS: tl.constexpr, BLOCK: tl.constexpr):
    """Grid row y copies input y. A record: address, offset, count, sizes, strides."""
    RANK: tl.constexpr = len(result_strides)
    record = table + tl.program_id(1) * (3 + 2 * RANK)
    count = tl.load(record + 2).to(tl.int32)
    if tl.program_id(0) * BLOCK < count:  # else this program is past its input
        source = tl.load(record).to(result.dtype)
        index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        rest, source_at, target_at = index, 0, tl.load(record + 1).to(tl.int32)
        for dim in tl.static_range(RANK - 1, -1, -1):
            size = tl.load(record + 3 + dim).to(tl.int32)
            position = rest % size if dim > 0 else rest
            target_at += position * result_strides[dim]
            if not CONTIGUOUS:  # what the pull request adds
                source_at += position * tl.load(record + 3 + RANK + dim).to(tl.int32)
            rest = rest // size
        inside = index < count
        values = tl.load(source + (index if CONTIGUOUS else source_at), mask=inside)
        tl.store(result + target_at, values, mask=inside)


@functools.cache
def copy_one_variant(itemsize: int, rank: int, block: int) -> Variant:
    words, dims = f"*i{8 * itemsize}", ("i32",) * rank
    kinds: dict[str, Kind] = {"target": words, "source": words, "count": "i32"}
    kinds |= dict.fromkeys(("sizes", "source_strides", "target_strides"), dims)
    return Variant(copy_one, kinds, {"BLOCK": block})


@functools.cache
def copy_batch_variant(itemsize: int, rank: int, contiguous: bool, block: int) -> Variant:
    kinds: dict[str, Kind] = {
        "result": f"*i{8 * itemsize}",
        "table": "*i64",
        "result_strides": ("i32",) * rank,
    }
    return Variant(copy_batch, kinds, {"CONTIGUOUS": contiguous, "BLOCK": block})


def bind_copy_one(job: Job, piece: Piece, grid: tuple[int, ...], block: int) -> Launch:
    """A launch that takes the addresses of the window and of the input."""
    sizes, source_strides, target_strides = zip(*job.walk(piece), strict=True)
    variant = copy_one_variant(job.itemsize, len(sizes), block)
    return bind(variant, grid, (piece.numel, *sizes, *source_strides, *target_strides), job.result.device)


def bind_copy_batch(job: Job, grid: tuple[int, ...], block: int) -> Launch:
    """A launch that takes the addresses of the result and of the batch's first record."""
    variant = copy_batch_variant(job.itemsize, len(job.result.shape), job.contiguous, block)
    return bind(variant, grid, job.result.strides, job.result.device)
