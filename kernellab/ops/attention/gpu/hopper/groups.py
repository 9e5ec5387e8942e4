"""What a warp group does with tiles: asynchronous products on the tensor cores (`wgmma`), and masks.

A tile is a tuple of pieces side by side, each as wide as a power of two. A head dim of 80 is 64 and 16.
"""

from typing import Any

from kernellab.ops.attention.gpu.hopper.scheduler import GROUP_ROWS
from kernellab.runtime.compat.gluon import gl, gluon, hopper


@gluon.constexpr_function
def sums_layout(columns: int) -> Any:
    """How the tensor cores spread a product's sums over a warp group's registers."""
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, columns, 16])


@gluon.jit
def new_sums(COLUMNS: gl.constexpr) -> gl.tensor:
    return gl.zeros([GROUP_ROWS, COLUMNS], gl.float32, sums_layout(COLUMNS))


@gluon.jit
def zeros(ring: gl.tuple) -> gl.tuple:
    """Sums as wide as the ring's tiles."""
    return [new_sums(buffer.shape[5]) for buffer in ring.buffers]


@gluon.jit
def start_scores(left: gl.tuple, right: gl.tuple) -> gl.tensor:
    """Start `left @ right.T`, as one product in flight for each piece."""
    sums = new_sums(right[0].shape[0])
    for at in gl.static_range(len(left)):
        sums = hopper.warpgroup_mma(left[at], right[at].permute([1, 0]), sums, use_acc=at > 0, is_async=True)
    return sums


@gluon.jit
def as_factor(weights: gl.tensor, BUILD: gl.constexpr) -> gl.tensor:
    """Sums already lie in the registers as a left factor must, so this only rounds them."""
    return gl.convert_layout(weights.to(BUILD.dtype), gl.DotOperandLayout(0, weights.type.layout, 2), True)


@gluon.jit
def start_adding(weights: gl.tensor, right: gl.tuple, sums: gl.tuple) -> gl.tuple:
    """Start `sums += weights @ right`, as one product in flight for each piece."""
    pieces: gl.tuple = ()
    for at in gl.static_range(len(right)):
        left = gl.convert_layout(weights, gl.DotOperandLayout(0, sums[at].type.layout, 2), True)
        pieces += (hopper.warpgroup_mma(left, right[at], sums[at], is_async=True),)
    return pieces


@gluon.jit
def finish(sums: gl.tensor, IN_FLIGHT: gl.constexpr) -> gl.tensor:
    """Wait until only so many of the latest products are still in flight."""
    return hopper.warpgroup_mma_wait(IN_FLIGHT, (sums,))


@gluon.jit
def finish_adding(sums: gl.tuple, weights: gl.tensor) -> gl.tuple:
    """Wait for all products. Naming `weights` keeps the compiler from reusing their registers before that."""
    done = hopper.warpgroup_mma_wait(0, sums + (weights,))  # noqa: RUF005
    pieces: gl.tuple = ()
    for at in gl.static_range(len(sums)):
        pieces += (done[at],)
    return pieces


@gluon.jit
def by_row(numbers: gl.tensor, like: gl.tensor) -> gl.tensor:
    """A number for each row, as a column beside `like`. No number changes its thread."""
    return gl.convert_layout(numbers, gl.SliceLayout(1, like.type.layout), True)[:, None]


@gluon.jit
def scaled(tile: gl.tuple, factors: gl.tensor) -> gl.tuple:
    return [piece * by_row(factors, piece) for piece in tile]


@gluon.jit
def places(tile: gl.tensor) -> gl.tuple:
    """Each element's row and column."""
    rows = gl.arange(0, GROUP_ROWS, gl.SliceLayout(1, tile.type.layout))
    return rows[:, None], gl.arange(0, tile.shape[1], gl.SliceLayout(0, tile.type.layout))[None, :]


@gluon.jit
def hide(
    tile: gl.tensor,
    first: gl.tensor,
    block: gl.tensor,
    band: gl.tuple,
    keys: gl.tensor,
    hidden: gl.tensor,
    BUILD: gl.constexpr,
) -> gl.tensor:
    """Put `hidden` outside the band, and past the last key. Most tiles hold no such place."""
    lowest, highest = band.lowest + (first - block), gl.minimum(band.highest, keys) + (first - block)
    reaches_out = gl.minimum(highest, keys - 1 - block) < BUILD.inner - 1
    if BUILD.windowed:
        reaches_out |= lowest + GROUP_ROWS - 1 > 0
    if reaches_out:
        rows, columns = places(tile)
        visible = columns <= gl.minimum(rows + highest, keys - 1 - block)
        if BUILD.windowed:
            visible &= columns >= rows + lowest
        tile = gl.where(visible, tile, hidden)
    return tile


@gluon.jit
def hide_transposed(
    weights: gl.tensor,
    first: gl.tensor,
    block: gl.tensor,
    band: gl.tuple,
    keys: gl.tensor,
    BUILD: gl.constexpr,
) -> gl.tensor:
    """Here a row is a key. A query past the end is zeros, as is its gradient, so its weights add nothing."""
    lowest, highest = band.lowest - (first - block), gl.minimum(band.highest, keys) - (first - block)
    reaches_out = highest < GROUP_ROWS - 1
    if BUILD.windowed:
        reaches_out |= lowest > 1 - BUILD.inner
    if reaches_out:
        rows, columns = places(weights)
        visible = columns >= rows - highest
        if BUILD.windowed:
            visible &= columns <= rows - lowest
        weights = gl.where(visible, weights, 0.0)
    return weights
