"""What a warp group does with tiles: asynchronous products (`wgmma`), taking turns, and storing its rows.

A tile is a tuple of pieces side by side, each as wide as a power of two. A head dim of 80 is 64 and 16.
"""

from typing import Any, NamedTuple

from kernellab.ops.attention.gpu.hopper.loader import load
from kernellab.ops.attention.gpu.hopper.rings import ring_of_tiles, ring_of_vectors
from kernellab.ops.attention.gpu.hopper.scheduler import GROUP_ROWS, JOB_WORDS, schedule, corner_of
from kernellab.ops.attention.gpu.jobs import Span, find_margins
from kernellab.ops.attention.gpu.tiles import matrix
from kernellab.runtime.compat.gluon import gl, gluon, hopper, tma

# Triton numbers its own named barriers from 0, one for each kind of warp.
_FIRST_BARRIER = gl.constexpr(8)


@gluon.constexpr_function
def sums_layout(columns: int) -> Any:
    """How the tensor cores spread a product's sums over a warp group's registers."""
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, columns, 16])


@gluon.constexpr_function
def _memory_layout(columns: int) -> Any:
    """Sixteen bytes to a thread, and neighbouring threads along a row."""
    across = min(columns // 8, 8)
    return gl.BlockedLayout([1, 8], [32 // across, across], [4, 1], [1, 0])


class Rings(NamedTuple):
    jobs: Any
    loader_jobs: Any
    outer: Any
    """One ring for each matrix of that side. The warp groups take its stages in turn."""
    inner: Any
    row_terms: Any
    """Each query's `delta` and `log_sum`, where queries are the inner side."""
    results: Any


@gluon.jit
def make_rings(maps: gl.tuple, BUILD: gl.constexpr) -> gl.tuple:
    GROUPS: gl.constexpr = BUILD.groups
    return Rings(
        ring_of_vectors(gl.int32, JOB_WORDS, 1, 2, GROUPS),
        ring_of_vectors(gl.int32, JOB_WORDS, 1, 1, 1),
        [ring_of_tiles(pieces, BUILD.outer_stages * GROUPS, 1) for pieces in maps.outer],
        [ring_of_tiles(pieces, BUILD.stages, GROUPS) for pieces in maps.inner],
        ring_of_vectors(gl.float32, BUILD.inner, 2, BUILD.stages, GROUPS) if BUILD.by_keys else (),
        [ring_of_tiles(pieces, GROUPS, 1) for pieces in maps.results],
    )


@gluon.jit
def send_rows(ring: gl.tuple, maps: gl.tuple, group: gl.tensor, corner: gl.tuple, tile: gl.tuple) -> None:
    tma.store_wait(0)
    for at in gl.static_range(len(tile)):
        ring.buffers[at].index(group).reshape(tile[at].shape).store(tile[at].to(maps[at].dtype))
    hopper.fence_async_shared()
    column = 0
    for at in gl.static_range(len(tile)):
        place = [corner.wrap, corner.sequence, corner.head, corner.row, column]
        tma.async_copy_shared_to_global(maps[at], place, ring.buffers[at].index(group))
        column += tile[at].shape[1]


@gluon.jit
def _work(WORK: gl.constexpr, rings: gl.tuple, call: gl.tuple, group: gl.tensor, BUILD: gl.constexpr) -> None:
    """`warp_specialize` takes no function that is itself an argument."""
    WORK(rings, call, group, BUILD)


@gluon.jit
def run_groups(call: gl.tuple, WORK: gl.constexpr, BUILD: gl.constexpr) -> None:
    """Split the program's warps into groups that do `WORK`, and the loader, which gives up its registers."""
    rings = make_rings(call.maps, BUILD)
    hopper.fence_async_shared()
    MANY: gl.constexpr = BUILD.group_registers
    FEW: gl.constexpr = BUILD.loader_registers
    if BUILD.groups == 2:
        gl.warp_specialize(
            [
                (_work, (WORK, rings, call, 0, BUILD)),
                (_work, (WORK, rings, call, 1, BUILD)),
                (load, (rings, call, BUILD)),
                (schedule, (rings, call, BUILD)),
            ],
            [4, 1, 1],
            [MANY, FEW, FEW],
        )
    else:
        gl.warp_specialize(
            [
                (_work, (WORK, rings, call, 0, BUILD)),
                (_work, (WORK, rings, call, 1, BUILD)),
                (_work, (WORK, rings, call, 2, BUILD)),
                (load, (rings, call, BUILD)),
                (schedule, (rings, call, BUILD)),
            ],
            [4, 4, 1, 1],
            [MANY, MANY, FEW, FEW],
        )


@gluon.jit
def _named_barrier(ACTION: gl.constexpr, group: gl.tensor) -> None:
    number = gl.to_tensor(_FIRST_BARRIER + group)
    gl.inline_asm_elementwise(ACTION + " $1, 256; mov.u32 $0, 0;", "=r,r", [number], gl.int32, False, 1)


@gluon.jit
def wait_turn(group: gl.tensor, BUILD: gl.constexpr) -> None:
    """Ping-pong: the groups start their products in turn, so one's softmax runs beside another's products."""
    if BUILD.ping_pong:
        _named_barrier("bar.sync", group)


@gluon.jit
def pass_turn(group: gl.tensor, BUILD: gl.constexpr) -> None:
    if BUILD.ping_pong:
        _named_barrier("bar.arrive", (group + 1) % BUILD.groups)


@gluon.jit
def _new_sums(COLUMNS: gl.constexpr) -> gl.tensor:
    return gl.zeros([GROUP_ROWS, COLUMNS], gl.float32, sums_layout(COLUMNS))


@gluon.jit
def zeros(ring: gl.tuple) -> gl.tuple:
    """Sums as wide as the ring's tiles."""
    return [_new_sums(buffer.shape[5]) for buffer in ring.buffers]


@gluon.jit
def start_scores(left: gl.tuple, right: gl.tuple) -> Any:
    """Start `left @ right.T`, as one product in flight for each piece."""
    sums = _new_sums(right[0].shape[0])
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
    pieces = ()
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
    done, pieces = hopper.warpgroup_mma_wait(0, sums + (weights,)), ()  # noqa: RUF005
    for at in gl.static_range(len(sums)):
        pieces += (done[at],)
    return pieces


@gluon.jit
def scaled(tile: gl.tuple, factors: gl.tensor) -> gl.tuple:
    """With a factor for each row."""
    return [
        one * gl.convert_layout(factors, gl.SliceLayout(1, one.type.layout), True)[:, None] for one in tile
    ]


@gluon.jit
def _piece(source: gl.tuple, first: gl.tensor, column: gl.tensor, WIDTH: gl.constexpr) -> gl.tuple:
    LAYOUT: gl.constexpr = _memory_layout(WIDTH)
    rows = gl.arange(0, GROUP_ROWS, gl.SliceLayout(1, LAYOUT))[:, None]
    columns = column + gl.arange(0, WIDTH, gl.SliceLayout(0, LAYOUT))[None, :]
    corner = source.pointer + first.to(gl.int64) * source.row_stride
    return corner + (rows * source.row_stride + columns), (rows < source.rows - first) & (
        columns < source.vectors * 8
    )


@gluon.jit
def store_rows(target: gl.tuple, first: gl.tensor, tile: gl.tuple, factor: gl.tensor) -> None:
    column = 0
    for at in gl.static_range(len(tile)):
        pointers, inside = _piece(target, first, column, tile[at].shape[1])
        rounded = (tile[at] * factor).to(pointers.dtype.element_ty)
        gl.store(pointers, gl.convert_layout(rounded, pointers.type.layout), inside)
        column += tile[at].shape[1]


@gluon.jit
def row_products(
    left: gl.tuple, right: gl.tuple, first: gl.tensor, like: gl.tuple, ROWS: gl.constexpr
) -> gl.tensor:
    """`sum(left * right, 1)` for a group's rows of two matrices in global memory, in the layout `ROWS`."""
    column, sums = 0, gl.zeros([GROUP_ROWS], gl.float32, ROWS)
    for at in gl.static_range(len(like)):
        pointers, inside = _piece(left, first, column, like[at].shape[5])
        others, _ = _piece(right, first, column, like[at].shape[5])
        products = gl.load(pointers, inside, 0.0).to(gl.float32) * gl.load(others, inside, 0.0).to(gl.float32)
        sums += gl.convert_layout(gl.sum(products, 1), ROWS)
        column += like[at].shape[5]
    return sums


@gluon.jit
def zero_margins(
    call: gl.tuple,
    address: gl.tensor,
    strides: gl.tuple,
    dim: gl.tensor,
    SIDE: gl.constexpr,
    BUILD: gl.constexpr,
) -> None:
    """Zero this program's share of a result's rows before the first sequence and after the last."""
    tokens, heads = call.sizes[SIDE], call.grid.heads
    before, after = find_margins(call.bounds[SIDE], call.steps[SIDE], tokens, call.sizes.sequences)
    for share in range(
        gl.program_id(0), gl.cdiv(gl.maximum(before, after), GROUP_ROWS) * heads, gl.num_programs(0)
    ):
        for is_after in range(2):
            span = Span(0, is_after * (tokens - after), gl.where(is_after != 0, after, before))
            target = matrix(address, strides, span, share % heads, dim, BUILD)
            for column in range(0, dim * 8, 64):
                pointers, inside = _piece(target, share // heads * GROUP_ROWS, column, 64)
                gl.store(pointers, 0.0, inside)
