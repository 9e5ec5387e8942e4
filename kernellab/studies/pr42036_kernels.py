"""The Triton kernels of the study of pull request 42036."""

import functools

import torch

from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.compat.torch_state import current_device
from kernellab.runtime.gpu.launch import Launch, bind
from kernellab.runtime.gpu.variant import Kind, Variant, triton_dtype

_WARPS = 4

# What a tile's word on the board holds.
NOTHING, TOTAL, PREFIX = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)
# One word for each thread: two threads that read one word could see it before and after a change.
WINDOW = tl.constexpr(32 * _WARPS)


@triton.jit
def scan_tiles(
    result: tl.tensor,
    source: tl.tensor,
    board: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """The board's first word hands out the tiles. Then comes a word for each tile."""
    tile = tl.atomic_add(board, 1, sem="relaxed")
    words = board + 1
    first, lanes = start + tile * TILE, tl.arange(0, TILE)
    inside = lanes < tl.minimum(stop - first, TILE).to(tl.int32)
    values = tl.load(source + first + lanes, mask=inside, other=0.0).to(tl.float32)
    total = tl.sum(values)
    publish(words + tile, TOTAL, total)
    carry = look_back(words, tile.to(tl.int32))
    publish(words + tile, PREFIX, carry + total)
    tl.store(result + first + lanes, carry + tl.cumsum(values), mask=inside)


@triton.jit
def publish(word: tl.tensor, KIND: tl.constexpr, value: tl.tensor) -> None:
    """Kind and value share 64 bits, so nobody can see one without the other."""
    bits = value.to(tl.uint32, bitcast=True).to(tl.int64)
    tl.atomic_xchg(word, bits + (KIND << 32), sem="relaxed")


@triton.jit
def look_back(words: tl.tensor, tile: tl.tensor) -> tl.tensor:
    """The sum of all earlier tiles: the nearest prefix that is there by now, and the totals since."""
    carry, end = tl.zeros((), tl.float32), tile
    while end > 0:
        others = end - WINDOW + tl.arange(0, WINDOW)
        found = tl.load(words + others, mask=others >= 0, other=0, volatile=True)
        kinds, values = (found >> 32).to(tl.int32), found.to(tl.int32).to(tl.float32, bitcast=True)
        nearest = tl.max(tl.where(kinds == PREFIX, others, -1))
        needed = others >= tl.maximum(nearest, 0)
        if tl.min(tl.where(needed, kinds, TOTAL)) != NOTHING:  # Otherwise, read the same words again.
            carry += tl.sum(tl.where(needed, values, 0.0))
            end = tl.where(nearest >= 0, 0, end - WINDOW)
    return carry


@triton.jit
def overwrite(first: tl.tensor, saved: tl.tensor, so_far: tl.tensor) -> None:
    value = tl.load(first)
    tl.store(saved, value)
    tl.store(first, tl.load(so_far).to(tl.float32) + value.to(tl.float32))


@triton.jit
def restore(first: tl.tensor, saved: tl.tensor) -> None:
    tl.store(first, tl.load(saved))


def launch(
    kernel: str, programs: int, tensors: tuple[torch.Tensor, ...], bounds: tuple[int, ...], tile: int
) -> None:
    first = tensors[0]
    if first.is_cuda and first.get_device() != current_device():
        with torch.cuda.device(first.device):
            return launch(kernel, programs, tensors, bounds, tile)
    start = _bound(variant(kernel, first.dtype, tile), programs, bounds, first.device)
    return start(*[tensor.data_ptr() for tensor in tensors])


@functools.cache
def variant(kernel: str, dtype: torch.dtype, tile: int) -> Variant:
    function, values = globals()[kernel], f"*{triton_dtype(dtype)}"
    others: dict[str, Kind] = {"board": "*i64", "start": "i64", "stop": "i64"}
    kinds = {name: others.get(name, values) for name in function.arg_names if name != "TILE"}
    return Variant(function, kinds, {"TILE": tile} if "TILE" in function.arg_names else {}, _WARPS)


@functools.lru_cache(maxsize=256)
def _bound(chosen: Variant, programs: int, bounds: tuple[int, ...], device: torch.device) -> Launch:
    return bind(chosen, (programs,), bounds, device)
