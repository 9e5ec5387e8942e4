"""The Triton kernels of the study of pull request 21067."""

import functools

import torch

from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.compat.torch_state import current_device
from kernellab.runtime.gpu.launch import Launch, bind
from kernellab.runtime.gpu.variant import Kind, Variant
from kernellab.studies.pr21067 import BLOCK


@triton.jit
def triu_two_axes(
    result: tl.tensor,
    source: tl.tensor,
    diagonal: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
    BLOCK: tl.constexpr,
) -> None:
    """Grid row y takes matrix y."""
    _, rows, columns = sizes
    matrix = tl.program_id(1).to(rows.dtype)
    index = tl.program_id(0).to(rows.dtype) * BLOCK + tl.arange(0, BLOCK)
    row, column = index // columns, index % columns
    inside = row < rows
    offset = matrix * strides[0] + row * strides[1] + column * strides[2]
    values = tl.where(column - row >= diagonal, tl.load(source + offset, mask=inside), 0)
    tl.store(result + (matrix * rows * columns + index), values, mask=inside)


@triton.jit
def locate(index: tl.tensor, sizes: tl.tuple, strides: tl.tuple) -> tl.tuple:
    """The offset, row and column of element number `index`."""
    LAST: tl.constexpr = len(sizes) - 1
    column = index % sizes[LAST]
    row = index // sizes[LAST] % sizes[LAST - 1]
    offset = 0
    for dim in tl.static_range(LAST, -1, -1):
        offset += index % sizes[dim] * strides[dim]
        index = index // sizes[dim]
    return offset, row, column


@triton.jit
def triu_one_axis(
    result: tl.tensor,
    source: tl.tensor,
    diagonal: tl.tensor,
    count: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
    BLOCK: tl.constexpr,
    SKIP_LOADS: tl.constexpr,
) -> None:
    """The arguments' integer type, 32 or 64 bits, is that of all the arithmetic."""
    index = tl.program_id(0).to(count.dtype) * BLOCK + tl.arange(0, BLOCK)
    offset, row, column = locate(index, sizes, strides)
    inside, keep = index < count, column - row >= diagonal
    values = tl.load(source + offset, mask=inside & keep if SKIP_LOADS else inside)
    tl.store(result + index, tl.where(keep, values, 0), mask=inside)


@triton.jit
def store_offsets(
    result: tl.tensor,
    source: tl.tensor,
    count: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(count.dtype) * BLOCK + tl.arange(0, BLOCK)
    tl.store(result + index, locate(index, sizes, strides)[0], mask=index < count)


def launch(
    kernel: str,
    grid: tuple[int, ...],
    result: torch.Tensor,
    input: torch.Tensor,
    diagonal: int,
    bits: int,
    skip_loads: bool,
) -> None:
    if input.is_cuda and input.get_device() != current_device():
        with torch.cuda.device(input.device):
            return launch(kernel, grid, result, input, diagonal, bits, skip_loads)
    chosen = variant(kernel, result.itemsize, input.ndim, bits, skip_loads)
    start = _bound(chosen, grid, diagonal, input.shape, input.stride(), input.device)
    return start(result.data_ptr(), input.data_ptr())


@functools.cache
def variant(kernel: str, itemsize: int, rank: int, bits: int, skip_loads: bool) -> Variant:
    function, words, index = globals()[kernel], f"*i{8 * itemsize}", f"i{bits}"
    kinds: dict[str, Kind] = {"result": words, "source": words, "diagonal": index, "count": index}
    kinds |= dict.fromkeys(("sizes", "strides"), (index,) * rank)
    constants = {"BLOCK": BLOCK, "SKIP_LOADS": skip_loads}
    return Variant(
        function,
        {name: kind for name, kind in kinds.items() if name in function.arg_names},
        {name: value for name, value in constants.items() if name in function.arg_names},
    )


@functools.lru_cache(maxsize=256)
def _bound(
    chosen: Variant,
    grid: tuple[int, ...],
    diagonal: int,
    shape: torch.Size,
    strides: tuple[int, ...],
    device: torch.device,
) -> Launch:
    scalars = [
        value for name, value in (("diagonal", diagonal), ("count", shape.numel())) if name in chosen.kinds
    ]
    # A dim of one element may have any stride, even one that does not fit the kernel's integers.
    steps = [stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)]
    return bind(chosen, grid, (*scalars, *shape, *steps), device)
