"""Kernels as learners write them, right and wrong."""

import torch

from kernellab.lab import tl, triton


@triton.jit
def copy_kernel(out, x, count, stride, MISTAKE: tl.constexpr, BLOCK: tl.constexpr):
    step: tl.constexpr = BLOCK - 1 if MISTAKE == "overlap" else BLOCK
    index = tl.program_id(0) * step + tl.arange(0, BLOCK)
    inside = index < count
    if MISTAKE == "aligned":
        x = tl.multiple_of(x, 16)
    source = x + (index if MISTAKE == "no stride" else index * stride)
    values = tl.load(source, mask=None if MISTAKE == "load" else inside)
    if MISTAKE == "far":
        tl.store(out + (index.to(tl.int64) + 2**40), values, mask=inside)
    if MISTAKE == "input":
        tl.store(source, values, mask=inside)
    if MISTAKE == "sum":
        values += 0 * tl.sum(values)
    if MISTAKE == "loop":
        while count > 0:
            values += 0
    if MISTAKE == "python":
        values += len([*range(count)]) * 0
    if MISTAKE == "typo":
        values = tl.lood(source)
    tl.store(out + index, values, mask=None if MISTAKE == "store" else inside)


def copier(mistake):
    def copy(out, x, block):
        programs = len(x) // block if mistake == "floor" else triton.cdiv(len(x), block)
        source = x.contiguous() if mistake == "torch" else x
        grid = (programs, 70_000) if mistake == "grid" else (programs,)
        copy_kernel[grid](out, source, len(x), source.stride(0), MISTAKE=mistake, BLOCK=block)

    return copy


@triton.jit
def add(a, b):
    return a + b


@triton.jit
def chained_kernel(out, x, ticket, flags, totals, count, MISTAKE: tl.constexpr, BLOCK: tl.constexpr):
    block = tl.program_id(0) if MISTAKE == "no ticket" else tl.atomic_add(ticket, 1)
    index = block * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + index, mask=index < count, other=0.0)
    carry = 0.0
    if block > 0:
        while tl.load(flags + block - 1, volatile=MISTAKE != "cached") == 0:
            pass
        carry = tl.load(totals + block - 1, volatile=True)
    if MISTAKE == "early signal":
        tl.atomic_xchg(flags + block, 1)
    tl.store(totals + block, carry + tl.sum(values))
    if MISTAKE != "no signal":
        tl.atomic_xchg(flags + block, 1)
    tl.store(out + index, carry + tl.associative_scan(values, 0, add), mask=index < count)


def chained(mistake):
    def cumsum(out, x):
        blocks = triton.cdiv(len(x), 8)
        ticket, flags = torch.zeros(1, dtype=torch.int32), torch.zeros(blocks, dtype=torch.int32)
        flags = torch.empty_like(flags) if mistake == "not zeroed" else flags
        chained_kernel[(blocks,)](
            out, x, ticket, flags, x.new_empty(blocks), len(x), MISTAKE=mistake, BLOCK=8
        )

    return cumsum


@triton.jit
def square_kernel(out, x, SIDE: tl.constexpr):
    places = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    matrix = tl.load(x + places)
    tl.store(out + places, tl.dot(matrix, matrix))


def square(x, **options):
    out = torch.empty(x.shape)
    square_kernel[(1,)](out, x, SIDE=len(x), **options)
    return out
