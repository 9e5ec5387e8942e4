"""How a warp group's rows leave: through shared memory, so that it need not wait for the stores."""

from typing import Any

from kernellab.ops.attention.gpu.hopper.rings import room_for
from kernellab.ops.attention.gpu.hopper.scheduler import GROUP_ROWS, GROUPS, corner_of, outer_span
from kernellab.ops.attention.gpu.jobs import Span, find_margins
from kernellab.ops.attention.gpu.tiles import matrix
from kernellab.runtime.compat.gluon import gl, gluon, hopper, store_async, tma


@gluon.constexpr_function
def memory_layout() -> Any:
    """For 64 columns: sixteen bytes to a thread, and neighbouring threads along a row."""
    return gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])


@gluon.constexpr_function
def _first_as_wide(build: Any, at: int) -> int:
    return int(build.result_widths.index(build.result_widths[at]))


@gluon.jit
def outboxes(maps: gl.tuple, BUILD: gl.constexpr) -> gl.tuple:
    """A buffer for each piece of the results, with a part for each group. Pieces as wide share one."""
    buffers: gl.tuple = ()
    for at in gl.static_range(len(maps)):
        if _first_as_wide(BUILD, at) < at:
            buffers += (buffers[_first_as_wide(BUILD, at)],)
        else:
            buffers += (room_for(maps[at], GROUPS),)
    return buffers


@gluon.jit
def store_rows(
    shared: gl.tuple,
    call: gl.tuple,
    job: gl.tuple,
    group: gl.tensor,
    tile: gl.tuple,
    FIRST: gl.constexpr,
    BUILD: gl.constexpr,
) -> None:
    """As the results' pieces from `FIRST` on. The copy engine drops what lies outside the sequence."""
    corner, column = corner_of(outer_span(job, BUILD), job.head, job.first + group * GROUP_ROWS, call.grid), 0
    for at in gl.static_range(len(tile)):
        outbox = shared.outboxes[FIRST + at].index(group)
        if at == 0 or tile[at].shape[1] == tile[0].shape[1]:
            tma.store_wait(0)  # For its last contents to have been read.
        outbox.reshape(tile[at].shape).store(tile[at].to(BUILD.dtype))
        hopper.fence_async_shared()
        store_async(
            call.maps.results[FIRST + at],
            [corner.wrap, corner.sequence, corner.head, corner.row, column],
            outbox,
        )
        column += tile[at].shape[1]


@gluon.jit
def pointers_into(source: gl.tuple, first: gl.tensor, column: gl.tensor) -> gl.tuple:
    """To a group's rows and 64 columns of a matrix, and which of them are inside it."""
    rows = gl.arange(0, GROUP_ROWS, gl.SliceLayout(1, memory_layout()))[:, None]
    columns = column + gl.arange(0, 64, gl.SliceLayout(0, memory_layout()))[None, :]
    corner = source.pointer + first.to(gl.int64) * source.row_stride
    inside = (rows < source.rows - first) & (columns < source.vectors * 8)
    return corner + (rows * source.row_stride + columns), inside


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
    shares = gl.cdiv(gl.maximum(before, after), GROUP_ROWS) * heads
    for share in range(gl.program_id(0), shares, gl.num_programs(0)):
        for is_after in range(2):
            span = Span(0, is_after * (tokens - after), gl.where(is_after != 0, after, before))
            target = matrix(address, strides, span, share % heads, dim, BUILD)
            for column in range(0, dim * BUILD.vector, 64):
                pointers, inside = pointers_into(target, share // heads * GROUP_ROWS, column)
                gl.store(pointers, 0.0, inside)
