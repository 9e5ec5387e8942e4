"""The tuned Triton kernels of `triu` and `tril`: target = source where distance >= 0, else 0.

They move bits, as unsigned integers of the type `ITEM`, so NaN and infinity need no care.
"""

from kernellab.ops.triangular.gpu import plan as gpu_plan
from kernellab.ops.triangular.gpu.indexing import locate, program, split
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.boxes import find_box, find_corner, find_loaded, find_order, place, store_boxes
from kernellab.runtime.gpu.words import before_word, row_ends, store_words

_SECTOR = tl.constexpr(gpu_plan.SECTOR)


@triton.jit
def _mask_each(
    source: tl.tensor,
    target: tl.tensor,
    dims: tl.tuple,
    distance: tl.tensor,
    index: tl.tensor,
    inside: tl.tensor,
    ITEM: tl.constexpr,
    IN_PLACE: tl.constexpr,
) -> None:
    source_at, target_at, distance = locate(index, dims, distance, 0)
    destination = target.to(tl.pointer_type(ITEM)) + target_at
    if IN_PLACE:
        tl.store(destination, 0, mask=inside & (distance < 0))
    else:
        values = tl.load(source.to(tl.pointer_type(ITEM)) + source_at, mask=inside & (distance >= 0), other=0)
        tl.store(destination, values, mask=inside)


@triton.jit
def mask_elements(
    source: tl.tensor,
    target: tl.tensor,
    dims: tl.tuple,
    distance: tl.tensor,
    elements: tl.tensor,
    ITEM: tl.constexpr,
    BLOCK: tl.constexpr,
    IN_PLACE: tl.constexpr,
) -> None:
    """One element a lane, on any strides."""
    index = program(distance) * BLOCK + tl.arange(0, BLOCK)
    _mask_each(source, target, dims, distance, index, index < elements, ITEM, IN_PLACE)


@triton.jit
def _mask_last(
    source: tl.tensor,
    target: tl.tensor,
    dims: tl.tuple,
    distance: tl.tensor,
    elements: tl.tensor,
    ITEM: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """The elements that are left when all others have gone `LANES` at a time."""
    if tl.program_id(0) == tl.num_programs(0) - 1:
        index = elements // LANES * LANES + tl.arange(0, LANES)
        _mask_each(source, target, dims, distance, index, index < elements, ITEM, False)


@triton.jit
def _lanes_from(first: tl.tensor, LANES: tl.constexpr) -> tl.tensor:
    """A bit for each lane, set from lane `first` on."""
    return -1 << tl.minimum(tl.maximum(first, 0), LANES).to(tl.int32)


@triton.jit
def _kept_lanes(distance: tl.tensor, slope: tl.tensor, LANES: tl.constexpr) -> tl.tensor:
    """A bit for each lane, set where `distance + lane * slope >= 0`."""
    # The first lane on the far side of the diagonal. Without a slope, it is none or all.
    turn = tl.where(
        slope == 0, tl.where(distance < 0, LANES, 0), tl.where(slope < 0, distance + 1, -distance)
    )
    return _lanes_from(turn, LANES) ^ tl.where(slope < 0, -1, 0)


@triton.jit
def _word_masks(kept: tl.tensor, LANES: tl.constexpr) -> tl.tensor:
    """Spread a bit for each lane over the bits that the lane has in the vector's four 32-bit words."""
    word = tl.arange(0, 4)[None, :]
    if LANES == 16:
        return (((kept >> 4 * word) & 15) * 0x204081 & 0x1010101) * 0xFF
    elif LANES == 8:  # noqa: RET505  (Triton compiles whatever follows a return)
        return (((kept >> 2 * word) & 3) * 0x8001 & 0x10001) * 0xFFFF
    else:
        return 0 - ((kept >> word * LANES // 4) & 1)


@triton.jit
def _words_at(address: tl.tensor, offset: tl.tensor, ITEM: tl.constexpr) -> tl.tensor:
    """The four words of each vector. The compiler makes them one access only if it is told the alignment."""
    start = (address + offset.to(tl.int64) * (ITEM.primitive_bitwidth // 8)).to(tl.pointer_type(tl.int32))
    return tl.multiple_of(start, (16, 16)) + tl.arange(0, 4)[None, :]


@triton.jit
def mask_vectors(
    source: tl.tensor,
    target: tl.tensor,
    dims: tl.tuple,
    distance: tl.tensor,
    elements: tl.tensor,
    ITEM: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Sixteen bytes a lane. Where rows follow one another, a vector may cross up to `ROWS` of them."""
    LANES: tl.constexpr = 128 // ITEM.primitive_bitwidth
    vector = program(distance) * BLOCK + tl.arange(0, BLOCK)[:, None]
    row, column = split(vector * LANES, dims[0])
    source_at, target_at, row_distance = locate(row, dims, distance, 1)
    slope = dims[0].slope
    kept = _kept_lanes(row_distance + column * slope, slope, LANES)
    row_start = -column
    row = split(row, dims[1])[1]
    for _ in tl.static_range(1, ROWS):
        row_start += dims[0].size
        row = tl.where(row + 1 == dims[1].size, 0, row + 1)
        row_kept = _kept_lanes(distance + row * dims[1].slope - row_start * slope, slope, LANES)
        kept ^= (kept ^ row_kept) & _lanes_from(row_start, LANES)

    inside = vector < elements // LANES
    wanted = inside & (kept & ((1 << LANES) - 1) != 0)
    words = tl.load(_words_at(source, source_at + column, ITEM), mask=wanted)
    words &= _word_masks(kept, LANES)
    tl.store(_words_at(target, target_at + column, ITEM), words, mask=inside)
    _mask_last(source, target, dims, distance, elements, ITEM, LANES)


@triton.jit
def mask_words(
    source: tl.tensor,
    target: tl.tensor,
    dims: tl.tuple,
    distance: tl.tensor,
    elements: tl.tensor,
    ITEM: tl.constexpr,
    BLOCK: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Each lane gathers `LANES` narrow elements from up to two rows, and stores them at once."""
    BITS: tl.constexpr = ITEM.primitive_bitwidth
    word = program(distance) * BLOCK + tl.arange(0, BLOCK)
    row, column = split(word * LANES, dims[0])
    step, slope, in_row = dims[0].source, dims[0].slope, dims[0].size - column
    this_at, _, this_distance = locate(row, dims, distance, 1)
    next_at, _, next_distance = locate(row + 1, dims, distance, 1)
    this_at, next_at = this_at + column * step, next_at - in_row * step
    kept = _kept_lanes(this_distance + column * slope, slope, LANES)
    kept ^= (kept ^ _kept_lanes(next_distance - in_row * slope, slope, LANES)) & _lanes_from(in_row, LANES)
    inside = word < elements // LANES
    kept = tl.where(inside, kept, 0)

    words = ()  # type: tuple[tl.tensor, ...]
    for first in tl.static_range(0, LANES, 32 // BITS):
        packed = tl.zeros((BLOCK,), tl.uint32)
        for lane in tl.static_range(first, first + 32 // BITS):
            origin = source.to(tl.pointer_type(ITEM)) + (
                tl.where(lane < in_row, this_at, next_at) + lane * step
            )
            value = tl.load(origin, mask=kept & (1 << lane) != 0, other=0)
            packed |= value.to(tl.uint32) << (lane - first) * BITS
        words += (packed,)
    COUNT: tl.constexpr = len(words)
    destination = tl.multiple_of(target.to(tl.pointer_type(tl.uint32)), 16) + word[:, None] * COUNT
    each = tl.arange(0, COUNT)[None, :]
    vector = words[0][:, None]
    for other in tl.static_range(1, COUNT):
        vector = tl.where(each == other, words[other][:, None], vector)
    tl.store(destination + each, vector, mask=inside[:, None])
    _mask_last(source, target, dims, distance, elements, ITEM, LANES)


@triton.jit
def _tile(
    address: tl.tensor,
    side: tl.tuple,
    line: tl.tensor,
    along: tl.tensor,
    LANES: tl.constexpr,
    ITEM: tl.constexpr,
) -> tl.tuple:
    """Pointers to these places in a tile, and which are inside the tensor."""
    start, pitch, step, lines, length = side
    if LANES > 1:
        # This changes no value; it shows the compiler the alignment that the plan has checked.
        offsets = (start // LANES + line * (pitch // LANES)) * LANES + along
    else:
        offsets = start + line * pitch + along * step
    base = tl.multiple_of(address.to(tl.pointer_type(ITEM)), LANES * ITEM.primitive_bitwidth // 8)
    return base + offsets, (line < lines) & (along < length // LANES * LANES)


@triton.jit
def mask_tiles(
    source: tl.tensor,
    target: tl.tensor,
    dims: tl.tuple,
    distance: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    ITEM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    LANES: tl.constexpr,
    PACKED: tl.constexpr,
) -> None:
    """A tile of the first two dims, whose sizes count tiles. It is loaded by columns and stored by rows.

    Narrow elements that cannot move as vectors are stored `PACKED` to a word: see `runtime.gpu.words`.
    """
    tile_row, left = split(program(distance), dims[0])
    plane, top = split(tile_row, dims[1])
    left, top = left * COLUMNS, top * ROWS
    source_step, target_step, column_slope = dims[0].source, dims[0].target, dims[0].slope
    source_pitch, target_pitch, row_slope = dims[1].source, dims[1].target, dims[1].slope
    source_at, target_at, distance = locate(plane, dims, distance, 2)
    source_at += left * source_step + top * source_pitch
    target_at += left * target_step + top * target_pitch
    distance += left * column_slope + top * row_slope
    height -= top
    source_side = (source_at, source_step, source_pitch, width - left, height)
    target_side = (target_at, target_pitch, target_step, height, width - left)
    corner = target.to(tl.pointer_type(ITEM)) + target_at

    # Flat indices fix which way neighbouring threads run; on a 2-D tile the compiler would have to guess.
    flat = tl.arange(0, ROWS * COLUMNS)
    if (
        distance
        + tl.maximum(row_slope, 0) * (ROWS - 1)
        + tl.maximum(column_slope, 0) * (COLUMNS + PACKED - 2)
        < 0
    ):
        values = tl.zeros((ROWS * COLUMNS,), ITEM)
    else:
        rows, columns = flat % ROWS, flat // ROWS
        if PACKED > 1:
            columns += before_word(corner, rows * target_pitch, PACKED).to(tl.int32)
        if PACKED > 2:
            # Masks would take more instructions than all the rest, so lanes past an edge load at that edge.
            inward = tl.minimum(columns, width - left - 1), tl.minimum(rows, height - 1)
            values = tl.load(_tile(source, source_side, inward[0], inward[1], LANES, ITEM)[0])
        else:
            # An access of `LANES` elements that keeps none is not made.
            pointers, inside = _tile(source, source_side, columns, rows, LANES, ITEM)
            best_row = flat // LANES % (ROWS // LANES) * LANES + tl.maximum(row_slope, 0) * (LANES - 1)
            wanted = distance + columns * column_slope + best_row * row_slope >= 0
            values = tl.load(pointers, mask=inside & wanted, other=0)
        least = distance + tl.minimum(column_slope, 0) * (COLUMNS + PACKED) + tl.minimum(row_slope, 0) * ROWS
        if (LANES > 1 or PACKED > 2) and least < 0:
            values = tl.where(distance + columns * column_slope + rows * row_slope >= 0, values, 0)
        values = tl.ravel(tl.trans(tl.reshape(values, (COLUMNS, ROWS))))

    down, across = flat // COLUMNS, flat % COLUMNS
    if PACKED > 1:
        store_words(
            corner, down * target_pitch, across, tl.where(down < height, width - left, 0), values, PACKED
        )
        if (left == 0) | (left + COLUMNS >= width):
            line, ends, mine = row_ends(left, width, ROWS, COLUMNS, PACKED)
            origin, wanted = _tile(source, source_side, ends - left, line, 1, ITEM)
            kept = distance + (ends - left) * column_slope + line * row_slope >= 0
            singles = tl.load(origin, mask=mine & wanted & kept, other=0)
            tl.store(corner + (line * target_pitch + ends - left), singles, mask=mine & wanted)
    else:
        destination, present = _tile(target, target_side, down, across, LANES, ITEM)
        tl.store(destination, values, mask=present)


@triton.jit
def mask_boxes(
    source: tl.tensor,
    target: tl.tensor,
    grid: tl.tuple,
    steps: tl.tuple,
    source_side: tl.tuple,
    target_side: tl.tuple,
    distance_side: tl.tuple,
    distance: tl.tensor,
    ITEM: tl.constexpr,
    BLOCK: tl.constexpr,
    BOXES: tl.constexpr,
) -> None:
    """Boxes of one shape, each loaded in the source's order and stored in the target's."""
    corner, reach = find_corner(program(distance), grid)
    index = tl.arange(0, BLOCK).to(distance.dtype)
    loaded, order = find_loaded(index, grid), find_order(index, grid, steps)
    source_at, source_first, source_step = place(loaded, corner, source_side)
    target_at, target_first, target_step = place(index, corner, target_side)
    distance_at, distance_first, slope = place(loaded, corner, distance_side)
    origin = source.to(tl.pointer_type(ITEM)) + (source_first + source_at)
    destination = target.to(tl.pointer_type(ITEM)) + (target_first + target_at)
    for first in range(0, reach + grid.extent, BOXES * grid.extent):
        boxes = ()  # type: tuple[tl.tensor, ...]
        for box in tl.static_range(BOXES):
            along = find_box(first, box, reach, grid)
            kept = distance_at >= -(distance + distance_first + along * slope)
            boxes += (tl.load(origin + along * source_step, mask=kept, other=0),)
        store_boxes(destination, target_step, boxes, order, first, reach, grid)


@triton.jit
def _zero_run(
    target: tl.tensor,
    dims: tl.tuple,
    distance: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    row: tl.tensor,
    ITEM: tl.constexpr,
) -> tl.tuple:
    """Where a row's zeros lie: a sector's address, and their start and end in elements from there."""
    ITEMSIZE: tl.constexpr = ITEM.primitive_bitwidth // 8
    _, target_at, distance = locate(row, dims, distance, 1)
    slope = dims[0].slope
    start = tl.where(slope < 0, tl.maximum(distance + 1, 0), 0)
    stop = tl.where(slope > 0, tl.minimum(-distance, width), tl.where(distance < 0, width, -slope * width))
    address = target + (target_at.to(tl.int64) + start) * ITEMSIZE
    first = (address.to(tl.int32) & (_SECTOR - 1)) // ITEMSIZE
    return address & -_SECTOR, first, first + tl.where(row < height, stop - start, 0)


@triton.jit
def zero_runs(
    source: tl.tensor,
    target: tl.tensor,
    dims: tl.tuple,
    distance: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    steps: tl.tensor,
    ITEM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """In place: `COLUMNS` lanes take `steps` steps along each row's zeros. The first size counts pieces."""
    LANES: tl.constexpr = 128 // ITEM.primitive_bitwidth
    tile_row, piece = split(program(distance), dims[0])
    begin, finish = piece * steps * COLUMNS, (piece + 1) * steps * COLUMNS
    lane = tl.arange(0, ROWS * COLUMNS)[:, None]
    sector, first, stop = _zero_run(
        target, dims, distance, width, height, tile_row * ROWS + lane // COLUMNS, ITEM
    )
    # Zeroing part of a sector makes the cache fetch the rest. That is much cheaper if a load asks first.
    edge = tl.where(lane % COLUMNS == 0, first, stop)
    touched = edge - lane % COLUMNS
    partial = (lane % COLUMNS < 2) & (first < stop) & (edge % (_SECTOR // 16 * LANES) != 0)
    mine = (touched >= begin * LANES) & (touched < finish * LANES)
    tl.load(sector.to(tl.pointer_type(ITEM)) + touched, mask=partial & mine, volatile=True)

    vector = begin + lane % COLUMNS
    words = _words_at(sector, vector * LANES, ITEM)
    for step in range(steps):
        at = (vector + step * COLUMNS) * LANES
        tl.store(words + step * COLUMNS * 4, 0, mask=(at >= first) & (at + LANES <= stop))

    # The vector at either end may be part zeros. It belongs to the program whose piece it is in.
    lane = tl.arange(0, ROWS * LANES)
    sector, first, stop = _zero_run(
        target, dims, distance, width, height, tile_row * ROWS + lane // LANES, ITEM
    )
    for end in tl.static_range(2):
        edge = stop if end else first
        at = (edge & -LANES) + lane % LANES
        mine = (at >= begin * LANES) & (at < finish * LANES) & (edge & (LANES - 1) != 0)
        tl.store(sector.to(tl.pointer_type(ITEM)) + at, 0, mask=mine & (at >= first) & (at < stop))
