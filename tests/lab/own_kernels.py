"""A user's own kernels: a softmax, a layer norm with its backward pass, and a matrix product."""

import torch

from kernellab.lab import tl, triton


@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 512}, num_warps=8)], key=["columns"])
@triton.jit
def softmax_kernel(out, x, columns, row_stride, column_stride, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    source, largest, total = x + row * row_stride, -float("inf"), 0.0
    for first in range(0, columns, BLOCK):
        column = first + tl.arange(0, BLOCK)
        values = tl.load(source + column * column_stride, column < columns, -float("inf")).to(tl.float32)
        raised = tl.maximum(largest, tl.max(values))
        total = total * tl.exp(largest - raised) + tl.sum(tl.exp(values - raised))
        largest = raised
    for first in range(0, columns, BLOCK):
        column = first + tl.arange(0, BLOCK)
        values = tl.load(source + column * column_stride, column < columns).to(tl.float32)
        tl.store(out + row * columns + column, tl.exp(values - largest) / total, column < columns)


def softmax(x):
    out = x.new_empty(x.shape)
    softmax_kernel[(len(x),)](out, x, x.shape[1], *x.stride())
    return out


@triton.jit
def load_rows(x, rows, columns, strides, ROWS: tl.constexpr, WIDTH: tl.constexpr, BY_BLOCK: tl.constexpr):
    first = tl.program_id(0) * ROWS
    if BY_BLOCK:
        block = tl.make_block_ptr(
            x, (rows, columns), (strides[0], strides[1]), (first, 0), (ROWS, WIDTH), (1, 0)
        )
        values = tl.load(block, boundary_check=(0, 1), padding_option="zero")
    else:
        row, column = first + tl.arange(0, ROWS)[:, None], tl.arange(0, WIDTH)[None, :]
        values = tl.load(x + row * strides[0] + column * strides[1], (row < rows) & (column < columns), 0.0)
    return values.to(tl.float32)


@triton.heuristics({"WIDTH": lambda named: triton.next_power_of_2(named["columns"])})
@triton.jit
def norm_kernel(
    out, x, weight, above, sums, rows, columns, strides, BY_BLOCK: tl.constexpr, WIDTH: tl.constexpr
):
    """With `above`, the result's gradient, it gives those of `x` and of the weight."""
    row, column = tl.program_id(0) * 8 + tl.arange(0, 8)[:, None], tl.arange(0, WIDTH)[None, :]
    inside = (row < rows) & (column < columns)
    values = load_rows(x, rows, columns, strides, 8, WIDTH, BY_BLOCK)
    centred = tl.where(inside, values - tl.sum(values, 1, keep_dims=True) / columns, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / columns + 1e-5)
    normed, weights = centred * scale, tl.load(weight + column, column < columns, 0.0)
    if above is None:
        result = normed * weights
    else:
        slopes = tl.load(above + row * columns + column, inside, 0.0)
        tl.atomic_add(sums + column, tl.sum(slopes * normed, 0, keep_dims=True), column < columns)
        slopes *= weights
        along = normed * tl.sum(slopes * normed, 1, keep_dims=True)
        result = (slopes - (along + tl.sum(slopes, 1, keep_dims=True)) / columns) * scale
    tl.store(out + row * columns + column, result, inside)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def launch(x, weight, above, sums, by_block):
        out, grid = x.new_empty(x.shape), (triton.cdiv(len(x), 8),)
        norm_kernel[grid](out, x, weight.contiguous(), above, sums, *x.shape, x.stride(), by_block)
        return out

    @staticmethod
    def forward(context, x, weight, by_block):
        context.save_for_backward(x, weight)
        context.by_block = by_block
        return LayerNorm.launch(x, weight, None, None, by_block)

    @staticmethod
    def backward(context, above):
        x, weight = context.saved_tensors
        sums = weight.new_zeros(weight.shape)
        return LayerNorm.launch(x, weight, above.contiguous(), sums, context.by_block), sums, None


def layer_norm(x, weight, by_block=False):
    return LayerNorm.apply(x, weight, by_block)


@triton.autotune([triton.Config({"SIDE": side, "STEP": 64}) for side in (32, 64)], key=["depth"])
@triton.jit
def product_kernel(
    out, a, b, rows, columns, depth, a_stride, b_stride, SIDE: tl.constexpr, STEP: tl.constexpr
):
    left = tl.make_tensor_descriptor(a, [rows, depth], [a_stride, 1], [SIDE, STEP])
    right = tl.make_tensor_descriptor(b, [depth, columns], [b_stride, 1], [STEP, SIDE])
    top, side = tl.program_id(0) * SIDE, tl.program_id(1) * SIDE
    sums = tl.zeros((SIDE, SIDE), tl.float32)
    for first in range(0, depth, STEP):
        sums = tl.dot(left.load([top, first]), right.load([first, side]), sums)
    row, column = top + tl.arange(0, SIDE)[:, None], side + tl.arange(0, SIDE)[None, :]
    tl.store(out + row * columns + column, sums, (row < rows) & (column < columns))


def aligned(x):
    """A descriptor's rows start at multiples of 16 bytes."""
    if x.stride(1) == 1 and not x.data_ptr() % 16 and not x.stride(0) % 8:
        return x
    return x.new_zeros(len(x), x.shape[1] // 8 * 8 + 8)[:, : x.shape[1]].copy_(x)


def product(a, b, prepare=aligned):
    (rows, depth), columns = a.shape, b.shape[1]
    a, b, out = prepare(a), prepare(b), a.new_empty(rows, columns)

    def grid(meta):
        return triton.cdiv(rows, meta["SIDE"]), triton.cdiv(columns, meta["SIDE"])

    product_kernel[grid](out, a, b, rows, columns, depth, a.stride(0), b.stride(0))
    return out


def allow_descriptors():
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))


def has_block_pointers():
    return "removed" not in (tl.make_block_ptr.__doc__ or "")
