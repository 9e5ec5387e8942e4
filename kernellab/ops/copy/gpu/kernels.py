"""The tuned Triton kernels of the strided copy. `records` has their arguments, and `plan` their work."""

from kernellab.ops.copy.conversion import Action
from kernellab.ops.copy.gpu import plan as gpu_plan
from kernellab.ops.copy.gpu.records import (
    DIMS,
    FIRST,
    OFFSET,
    SHARE,
    dim_of,
    divide,
    elements_from,
    field,
    find_block,
    find_record,
    locate,
    read_boxes,
)
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.boxes import find_box, find_corner, find_loaded, find_order, place, store_boxes
from kernellab.runtime.gpu.words import before_word, row_ends, store_words

_NEGATE = tl.constexpr(Action.NEGATE.value)
_TRUTH = tl.constexpr(Action.TRUTH.value)
_ZERO = tl.constexpr(Action.ZERO.value)
_COMPLEX = tl.constexpr(Action.COMPLEX.value)
_SHIFT_MARGIN = tl.constexpr(gpu_plan.SHIFT_MARGIN)


@triton.jit
def _convert(value: tl.tensor, TARGET: tl.constexpr, ACTION: tl.constexpr) -> tl.tensor:
    """Round to halves through float32, like torch. bfloat16 goes by bits: the interpreter truncates it."""
    if value.dtype == tl.bfloat16:
        value = (value.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    if ACTION == _NEGATE:
        # Subtracting from zero would leave the sign of a floating-point zero as it is.
        value = value * -1.0 if value.dtype.is_floating() else 0 - value
    elif ACTION == _TRUTH:
        value = (value != 0).to(tl.uint8)
    elif ACTION == _ZERO:
        value = tl.full(value.shape, 0, tl.uint8)
    elif ACTION == _COMPLEX:
        value = value.to(tl.float32).to(tl.uint32, bitcast=True)
    if tl.bfloat16 == TARGET:
        value = value.to(tl.float32)
        bits = value.to(tl.uint32, bitcast=True)
        rounded = tl.where(value == value, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FC0)
        value = rounded.to(tl.uint16).to(tl.bfloat16, bitcast=True)
    elif tl.float16 == TARGET:
        value = value.to(tl.float32)
    return value.to(TARGET)


@triton.jit
def _as_pointer(address: tl.tensor, DTYPE: tl.constexpr, LANES: tl.constexpr) -> tl.tensor:
    """The compiler widens accesses only if it is told the alignment, which the plan has checked."""
    pointer = address.to(tl.pointer_type(DTYPE))
    return tl.multiple_of(pointer, LANES * DTYPE.primitive_bitwidth // 8)


@triton.jit
def copy_runs(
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
    COLUMNS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """target[offsets of i] = source[offsets of i], for `COLUMNS` accesses i in the target's order."""
    source, record, start, stop = find_block(table, addresses, records, count, slots, COLUMNS)
    index = start + tl.arange(0, COLUMNS)[:, None]
    inside = index < tl.minimum(stop, elements_from(record, 0, RANK))
    source_at, target_at = locate(record, index, 0, RANK, RANK)
    target_at += field(record, OFFSET)

    lanes = tl.arange(0, LANES)[None, :]
    values = tl.load(_as_pointer(source + skip, SOURCE, LANES) + (source_at * LANES + lanes), mask=inside)
    values = _convert(values, TARGET, ACTION)
    tl.store(_as_pointer(target, TARGET, LANES) + (target_at * LANES + lanes), values, mask=inside)


@triton.jit
def shift_runs(
    target: tl.tensor,
    table: tl.tensor,
    addresses: tl.tuple,
    records: tl.tuple,
    count: tl.tensor,
    slots: tl.tuple,
    skip: tl.tensor,
    RANK: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Copy runs of bytes whose source and target are aligned differently, eight bytes at a time.

    Each aligned word of the target is a funnel shift of two aligned words of the source, (high:low) >> shift.
    At the ends of a run, where those words would reach outside it, bytes go one by one.
    """
    source, record, start, stop = find_block(table, addresses, records, count, slots, COLUMNS)
    target += field(record, OFFSET)
    length = field(record, DIMS)
    words = (length - _SHIFT_MARGIN) >> 3
    stop = tl.minimum(tl.minimum(stop, start + COLUMNS), words * elements_from(record, 1, RANK))

    index = start + tl.arange(0, COLUMNS)
    run = divide(index, words)
    source_at, target_at = locate(record, run, 1, RANK, RANK)
    at = _head(target + target_at) + (index - run * words) * 8
    origin = source + (source_at + at)
    aligned = (origin & -8).to(tl.pointer_type(tl.uint64))
    low, high = tl.load(aligned, mask=index < stop), tl.load(aligned + 1, mask=index < stop)
    shift = (origin & 7).to(tl.uint64) * 8
    # Two steps, as a shift by all 64 bits is undefined.
    word = (low >> shift) | ((high << 1) << (63 - shift))
    tl.store((target + (target_at + at)).to(tl.pointer_type(tl.uint64)), word, mask=index < stop)

    # The ends of a run belong to the program that has its first word.
    first_run = divide(start + words - 1, words)
    while first_run * words < stop:
        runs = first_run + tl.arange(0, 8)[:, None]
        source_ends, target_ends = locate(record, runs, 1, RANK, RANK)
        byte = tl.arange(0, 32)[None, :]
        byte = tl.where(byte < _head(target + target_ends), byte, byte + words * 8)
        wanted = (runs < divide(stop + words - 1, words)) & (byte < length)
        value = tl.load(_as_pointer(source, tl.uint8, 1) + (source_ends + byte), mask=wanted)
        tl.store(_as_pointer(target, tl.uint8, 1) + (target_ends + byte), value, mask=wanted)
        first_run += 8


@triton.jit
def _head(address: tl.tensor) -> tl.tensor:
    """Bytes before a run's first whole word: at least 7, so that the word below its source is in the run."""
    return 14 - ((address.to(tl.int32) + 6) & 7)


@triton.jit
def transpose_tiles(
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
    LANES: tl.constexpr,
    PACKED: tl.constexpr,
) -> None:
    """The tiled transposition, target[r, c] = source[r, c] for a source that is fastest along r.

    A tile is loaded down its columns and stored along its rows, so both are coalesced: see Ruetsch and
    Micikevicius, "Optimizing Matrix Transpose in CUDA" (2009). Triton moves it through shared memory for us.

    Narrow elements that cannot move as vectors are stored `PACKED` to a word: see `runtime.gpu.words`.
    """
    source, record, tile, _ = find_block(table, addresses, records, count, slots, 1)
    width, source_step, target_step = dim_of(record, 0, RANK)
    height, source_pitch, target_pitch = dim_of(record, 1, RANK)
    across, down = (width + COLUMNS - 1) // COLUMNS, (height + ROWS - 1) // ROWS
    tile_row = divide(tile, across)
    plane = divide(tile_row, down)
    source_at, target_at = locate(record, plane, 2, RANK, RANK)
    target_at += field(record, OFFSET)
    if plane >= elements_from(record, 2, RANK):
        return
    if LANES > 1:
        # These change no value; they show the compiler what the plan knows.
        source_pitch, target_step = 1, 1
        width, source_step, source_at = (
            _multiple(width, LANES),
            _multiple(source_step, LANES),
            _multiple(source_at, LANES),
        )
        height, target_pitch, target_at = (
            _multiple(height, LANES),
            _multiple(target_pitch, LANES),
            _multiple(target_at, LANES),
        )

    left, top = (tile - tile_row * across) * COLUMNS, (tile_row - plane * down) * ROWS
    origin = _as_pointer(source + skip, SOURCE, LANES) + source_at
    destination = _as_pointer(target, TARGET, LANES) + target_at
    # Flat indices fix which way neighbouring threads run; on a 2-D tile the compiler would have to guess.
    flat = tl.arange(0, ROWS * COLUMNS)
    rows, columns = top + flat % ROWS, left + flat // ROWS
    if PACKED > 1:
        # Masks would take more instructions than all the rest, so lanes past an edge load at that edge.
        columns = tl.minimum(columns + before_word(destination, rows * target_pitch, PACKED), width - 1)
        values = tl.load(origin + (columns * source_step + tl.minimum(rows, height - 1) * source_pitch))
    else:
        sources = origin + (columns * source_step + rows * source_pitch)
        values = tl.load(sources, mask=(rows < height) & (columns < width))
    values = tl.ravel(tl.trans(tl.reshape(_convert(values, TARGET, ACTION), (COLUMNS, ROWS))))

    rows, columns = top + flat // COLUMNS, left + flat % COLUMNS
    if PACKED > 1:
        store_words(
            destination, rows * target_pitch, columns, tl.where(rows < height, width, 0), values, PACKED
        )
        if (left == 0) | (left + COLUMNS >= width):
            row, ends, mine = row_ends(left, width, ROWS, COLUMNS, PACKED)
            row += top
            mine &= row < height
            singles = tl.load(origin + (ends * source_step + row * source_pitch), mask=mine)
            tl.store(destination + (row * target_pitch + ends), _convert(singles, TARGET, ACTION), mask=mine)
    else:
        # Whole sectors need not linger in the L2 cache, and saying so is 2 to 3% faster.
        policy: tl.constexpr = ".cs" if LANES > 1 else ""
        pointers = destination + (rows * target_pitch + columns * target_step)
        tl.store(pointers, values, mask=(rows < height) & (columns < width), cache_modifier=policy)


@triton.jit
def _multiple(value: tl.tensor, OF: tl.constexpr) -> tl.tensor:
    return value // OF * OF


@triton.jit
def copy_boxes(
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
    """Boxes of one shape, `ROWS` in a turn, each loaded in the source's order and stored in the target's.

    This is the packed transposition of Hynninen and Lyakh, "cuTT" (2017), with boxes that all have one shape.
    """
    source, record, program, _ = find_block(table, addresses, records, count, slots, 1)
    if program < field(record, DIMS):
        source_side, target_side, steps, grid = read_boxes(record, RANK)
        corner, reach = find_corner(program, grid)
        index = tl.arange(0, COLUMNS).to(program.dtype)
        source_at, source_first, source_step = place(find_loaded(index, grid), corner, source_side)
        target_at, target_first, target_step = place(index, corner, target_side)
        origin = _as_pointer(source + skip, SOURCE, 1) + (source_first + source_at)
        destination = _as_pointer(target, TARGET, 1) + (field(record, OFFSET) + target_first + target_at)
        order = find_order(index, grid, steps)
        for first in range(0, reach + grid.extent, ROWS * grid.extent):
            boxes = ()  # type: tuple[tl.tensor, ...]
            for box in tl.static_range(ROWS):
                values = tl.load(origin + find_box(first, box, reach, grid) * source_step)
                boxes += (_convert(values, TARGET, ACTION),)
            store_boxes(destination, target_step, boxes, order, first, reach, grid)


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
            values = _convert(loaded[step], TARGET, ACTION)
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
            _convert(values, TARGET, ACTION),
            mask=tl.ravel(rows < height[None, :]),
        )
