"""The tuned Triton kernels in which a program copies a part of one input.

`records` has their arguments, and `plan` their work. Those of `gathers` serve many inputs at once.
"""

from kernellab.ops.copy.gpu import plan as gpu_plan
from kernellab.ops.copy.gpu.elements import convert
from kernellab.ops.copy.gpu.records import (
    DIMS,
    OFFSET,
    dim_of,
    divide,
    elements_from,
    field,
    find_block,
    locate,
    read_boxes,
)
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.boxes import find_box, find_corner, find_loaded, find_order, place, store_boxes
from kernellab.runtime.gpu.words import before_word, row_ends, store_words

_SHIFT_MARGIN = tl.constexpr(gpu_plan.SHIFT_MARGIN)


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
    values = convert(values, TARGET, ACTION)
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
    values = tl.ravel(tl.trans(tl.reshape(convert(values, TARGET, ACTION), (COLUMNS, ROWS))))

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
            tl.store(destination + (row * target_pitch + ends), convert(singles, TARGET, ACTION), mask=mine)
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
                boxes += (convert(values, TARGET, ACTION),)
            store_boxes(destination, target_step, boxes, order, first, reach, grid)
