"""The tuned Triton kernels of `triu` and `tril`: target = source where distance >= 0, else 0.

They move bits, as unsigned integers of the type `ITEM`, so NaN and infinity need no care.
"""

from kernellab.ops.triangular.gpu import plan as gpu_plan
from kernellab.ops.triangular.gpu.indexing import locate, program, split
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.boxes import find_box, find_corner, place, store_boxes, swizzled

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

    if tl.program_id(0) == tl.num_programs(0) - 1:
        index = elements // LANES * LANES + tl.arange(0, LANES)
        _mask_each(source, target, dims, distance, index, index < elements, ITEM, False)


@triton.jit
def _tile(
    side: tl.tuple, LINES: tl.constexpr, LENGTH: tl.constexpr, LANES: tl.constexpr, ITEM: tl.constexpr
) -> tl.tuple:
    """Pointers to a tile, line after line, and which are inside the tensor.

    Flat indices fix which way neighbouring threads run; on a 2-D tile the compiler would have to guess.
    """
    address, start, pitch, step, lines, length = side
    flat = tl.arange(0, LINES * LENGTH)
    line, along = flat // LENGTH, flat % LENGTH
    if LANES > 1:
        # This changes no value; it shows the compiler the alignment that the plan has checked.
        offsets = (start // LANES + line * (pitch // LANES)) * LANES + along
    else:
        offsets = start + line * pitch + along * step
    base = tl.multiple_of(address.to(tl.pointer_type(ITEM)), LANES * ITEM.primitive_bitwidth // 8)
    return base + offsets, (line < lines) & (along < length // LANES * LANES)


@triton.jit
def _load_kept(
    side: tl.tuple,
    distances: tl.tuple,
    LINES: tl.constexpr,
    LENGTH: tl.constexpr,
    LANES: tl.constexpr,
    ITEM: tl.constexpr,
) -> tl.tensor:
    """A tile with its zeros. An access of `LANES` elements that keeps none is not made."""
    distance, line_slope, slope = distances
    pointers, inside = _tile(side, LINES, LENGTH, LANES, ITEM)
    flat = tl.arange(0, LINES * LENGTH)
    line_distance = distance + flat // LENGTH * line_slope
    best_lane = flat // LANES % (LENGTH // LANES) * LANES + tl.maximum(slope, 0) * (LANES - 1)
    values = tl.load(pointers, mask=inside & (line_distance + best_lane * slope >= 0), other=0)
    if LANES > 1 and distance + tl.minimum(line_slope, 0) * LINES + tl.minimum(slope, 0) * LENGTH < 0:
        values = tl.where(line_distance + flat % LENGTH * slope >= 0, values, 0)
    return values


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
    TRANSPOSE: tl.constexpr,
) -> None:
    """A tile of the first two dims, whose sizes count tiles. To transpose, it is loaded by columns."""
    tile_row, left = split(program(distance), dims[0])
    plane, top = split(tile_row, dims[1])
    left, top = left * COLUMNS, top * ROWS
    source_step, target_step, column_slope = dims[0].source, dims[0].target, dims[0].slope
    source_pitch, target_pitch, row_slope = dims[1].source, dims[1].target, dims[1].slope
    source_at, target_at, distance = locate(plane, dims, distance, 2)
    source_at += left * source_step + top * source_pitch
    target_at += left * target_step + top * target_pitch
    distance += left * column_slope + top * row_slope
    width, height = width - left, height - top

    if distance + tl.maximum(row_slope, 0) * (ROWS - 1) + tl.maximum(column_slope, 0) * (COLUMNS - 1) < 0:
        values = tl.zeros((ROWS * COLUMNS,), ITEM)
    elif TRANSPOSE:
        side = (source, source_at, source_step, source_pitch, width, height)
        values = _load_kept(side, (distance, column_slope, row_slope), COLUMNS, ROWS, LANES, ITEM)
        values = tl.ravel(tl.trans(tl.reshape(values, (COLUMNS, ROWS))))
    else:
        side = (source, source_at, source_pitch, source_step, height, width)
        values = _load_kept(side, (distance, row_slope, column_slope), ROWS, COLUMNS, LANES, ITEM)
    side = (target, target_at, target_pitch, target_step, height, width)
    pointers, inside = _tile(side, ROWS, COLUMNS, LANES, ITEM)
    tl.store(pointers, values, mask=inside)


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
    loaded = swizzled(tl.arange(0, BLOCK).to(distance.dtype), grid)
    source_at, source_first, source_step = place(loaded, corner, source_side)
    distance_at, distance_first, slope = place(loaded, corner, distance_side)
    boxes = ()  # type: tuple[tl.tensor, ...]
    for box in tl.static_range(BOXES):
        along, volume = find_box(box, reach, grid)
        origin = source.to(tl.pointer_type(ITEM)) + (source_first + along * source_step)
        kept = (loaded < volume) & (distance_at >= -(distance + distance_first + along * slope))
        boxes += (tl.load(origin + source_at, mask=kept, other=0),)
    store_boxes(target.to(tl.pointer_type(ITEM)), boxes, corner, reach, grid, steps, target_side)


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
