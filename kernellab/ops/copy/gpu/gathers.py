"""The Triton kernels for narrow inputs, in which each lane finds the input that has its column."""

from kernellab.ops.copy.gpu.elements import convert
from kernellab.ops.copy.gpu.records import (
    DIMS,
    FIRST,
    OFFSET,
    SHARE,
    dim_of,
    divide,
    elements_from,
    field,
    find_record,
    locate,
)
from kernellab.runtime.any_triton import tl, triton


@triton.jit
def _find_column(
    column: tl.tensor,
    target: tl.tensor,
    table: tl.tensor,
    addresses: tl.tuple,
    records: tl.tuple,
    count: tl.tensor,
    skip: tl.tensor,
    SOURCE: tl.constexpr,
    TARGET: tl.constexpr,
    RANK: tl.constexpr,
) -> tl.tuple:
    """Where a column of the result starts, on both sides, and its record."""
    source, record = find_record(column, table, addresses, records, count)
    within = column - field(record, FIRST)
    _, source_step, target_step = dim_of(record, 0, RANK)
    origin = (source + skip).to(tl.pointer_type(SOURCE)) + within * source_step
    destination = target.to(tl.pointer_type(TARGET)) + (field(record, OFFSET) + within * target_step)
    return origin, destination, record


@triton.jit
def _offsets_of_rows(
    record: tl.tuple,
    row: tl.tensor,
    apart: tl.tensor,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    RANK: tl.constexpr,
) -> tl.tuple:
    """Source and target offset in turn, for `ROWS` rows that lie so far `apart`."""
    offsets = ()  # type: tuple[tl.tensor, ...]
    for step in tl.static_range(ROWS):
        offsets += locate(record, row + step * apart, 1, DEPTH, RANK)
    return offsets


@triton.jit
def _offsets_in_two_runs(
    record: tl.tuple,
    row: tl.tensor,
    apart: tl.tensor,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    RANK: tl.constexpr,
) -> tl.tuple:
    """The same if the first dim of rows ends among them once at most. Then the outer two tell all."""
    run, source_pitch, target_pitch = dim_of(record, 1, RANK)
    pitches, left_in_run = (source_pitch * apart, target_pitch * apart), (divide(row, run) + 1) * run - row
    first, last = (
        locate(record, row, 1, DEPTH, RANK),
        locate(record, row + (ROWS - 1) * apart, 1, DEPTH, RANK),
    )
    offsets = ()  # type: tuple[tl.tensor, ...]
    for step in tl.static_range(ROWS):
        for side in tl.static_range(2):
            start = first[side]
            if DEPTH > 2:
                start = tl.where(step * apart < left_in_run, start, last[side] - (ROWS - 1) * pitches[side])
            offsets += (start + step * pitches[side],)
    return offsets


@triton.jit
def gather_rows(
    target: tl.tensor,
    table: tl.tensor,
    addresses: tl.tuple,
    records: tl.tuple,
    count: tl.tensor,
    slots: tl.tuple,
    skip: tl.tensor,
    SOURCE: tl.constexpr,
    TARGET: tl.constexpr,
    ACTION: tl.constexpr,
    RANK: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Fill rows, a column for each slot. Each lane keeps its column; narrow rows lie several abreast."""
    width = slots.in_band
    across = (width + COLUMNS - 1) // COLUMNS
    tile_row = divide(tl.program_id(0), across)
    lane = (tl.program_id(0) - tile_row * across) * COLUMNS + tl.arange(0, COLUMNS)
    lane_row = divide(lane, width)
    origin, destination, record = _find_column(
        lane - lane_row * width, target, table, addresses, records, count, skip, SOURCE, TARGET, RANK
    )
    abreast = field(record, SHARE)
    has_long_runs = DEPTH == 2 or tl.min(field(record, DIMS + 1) - ROWS * abreast) >= 0
    # The last turn moves back until it fits, and spare lanes repeat a row. That is cheaper than masks.
    last_top = elements_from(record, 1, DEPTH) - ROWS * abreast
    for turn in range(1 << slots.shift):
        top = ((tile_row.to(abreast.dtype) << slots.shift) + turn) * ROWS * abreast
        row = tl.minimum(top, last_top) + tl.minimum(lane_row, abreast - 1)
        # Vectors, not a tile, so that nothing is shuffled between threads. All loads are in flight at once.
        if has_long_runs:
            offsets = _offsets_in_two_runs(record, row, abreast, ROWS, DEPTH, RANK)
        else:
            offsets = _offsets_of_rows(record, row, abreast, ROWS, DEPTH, RANK)
        loaded = ()  # type: tuple[tl.tensor, ...]
        for step in tl.static_range(ROWS):
            loaded += (tl.load(origin + offsets[2 * step]),)
        for step in tl.static_range(ROWS):
            values = convert(loaded[step], TARGET, ACTION)
            tl.store(destination + offsets[2 * step + 1], values, mask=lane_row < abreast)


@triton.jit
def gather_columns(
    target: tl.tensor,
    table: tl.tensor,
    addresses: tl.tuple,
    records: tl.tuple,
    count: tl.tensor,
    slots: tl.tuple,
    skip: tl.tensor,
    SOURCE: tl.constexpr,
    TARGET: tl.constexpr,
    ACTION: tl.constexpr,
    RANK: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Transpose tiles, one below the other, in which every column may come from another input."""
    width = slots.in_band
    across = (width + COLUMNS - 1) // COLUMNS
    tile_row = divide(tl.program_id(0), across)
    columns = (tl.program_id(0) - tile_row * across) * COLUMNS + tl.arange(0, COLUMNS)
    origin, destination, record = _find_column(
        tl.minimum(columns, width - 1), target, table, addresses, records, count, skip, SOURCE, TARGET, RANK
    )
    height, source_pitch, target_pitch = dim_of(record, 1, RANK)
    height = tl.where(columns < width, height, 0)
    for turn in tl.range(1 << slots.shift, disable_licm=True):
        top = ((tile_row.to(height.dtype) << slots.shift) + turn) * ROWS
        # Eight neighbouring threads load down one column, and stay with it: each looks up a single input.
        rows = top + tl.reshape(tl.arange(0, ROWS), (ROWS // 8, 1, 8))
        values = tl.load(
            tl.ravel(origin[None, :, None] + rows * source_pitch[None, :, None]),
            mask=tl.ravel(rows < height[None, :, None]),
        )
        values = tl.ravel(tl.permute(tl.reshape(values, (ROWS // 8, COLUMNS, 8)), (0, 2, 1)))

        rows = top + tl.arange(0, ROWS)[:, None]
        tl.store(
            tl.ravel(destination[None, :] + rows * target_pitch[None, :]),
            convert(values, TARGET, ACTION),
            mask=tl.ravel(rows < height[None, :]),
        )
