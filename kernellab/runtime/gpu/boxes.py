"""How a Triton program finds its boxes, and moves one. `runtime.boxes` plans them."""

from kernellab.runtime import boxes
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.division import divide

VOLUME = tl.constexpr(boxes.VOLUME)
_EXTENT = tl.constexpr(boxes.EXTENT)
_SKEW = tl.constexpr(boxes.SKEW)
_LOOPED = tl.constexpr(boxes.LOOPED)
_SPAN = tl.constexpr(boxes.SPAN)
_GRID = tl.constexpr(boxes.GRID)
_COUNT = tl.constexpr(boxes.COUNT)
_MAGIC = tl.constexpr(boxes.MAGIC)
_SHIFT = tl.constexpr(boxes.SHIFT)
_STEP = tl.constexpr(boxes.STEP)
_LAST = tl.constexpr(boxes.LAST)
_GRID_FIELDS = tl.constexpr(boxes.GRID_FIELDS)
_BANK_BITS = tl.constexpr(boxes.BANKS.bit_length() - 1)


@triton.jit
def find_corner(program: tl.tensor, grid: tl.tuple) -> tl.tuple:
    """Where this program's first box starts along each dim, and how much further its last one does."""
    corner = ()  # type: tuple[tl.tensor, ...]
    reach = program * 0
    for dim in tl.static_range((len(grid) - _GRID) // _GRID_FIELDS):
        rest = divide(program, _of(grid, dim, _MAGIC), _of(grid, dim, _SHIFT))
        start = (program - rest * _of(grid, dim, _COUNT)) * _of(grid, dim, _STEP)
        corner += (tl.minimum(start, _of(grid, dim, _LAST)),)
        reach = tl.where(grid[_LOOPED] == dim, _of(grid, dim, _LAST) - corner[dim], reach)
        program = rest
    return corner, tl.minimum(reach, grid[_SPAN] - grid[_EXTENT])


@triton.jit
def _of(grid: tl.tuple, dim: tl.constexpr, FIELD: tl.constexpr) -> tl.tensor:
    return grid[_GRID + dim * _GRID_FIELDS + FIELD]


@triton.jit
def find_box(box: tl.constexpr, reach: tl.tensor, grid: tl.tuple) -> tl.tuple:
    """How far from the corner one of this program's boxes lies, and its volume: 0 if there are fewer."""
    along = box * grid[_EXTENT]
    return tl.minimum(along, reach), tl.where(along < reach + grid[_EXTENT], grid[VOLUME], 0)


@triton.jit
def _offset(index: tl.tensor, steps: tl.tuple, RANK: tl.constexpr) -> tl.tensor:
    """See `runtime.division.steps_of`. These steps are mostly padding, and are worth a branch."""
    offset = index * steps[0]
    for dim in tl.static_range(RANK - 1):
        if steps[3 * dim + 3] != 0:
            offset += divide(index, steps[3 * dim + 1], steps[3 * dim + 2]) * steps[3 * dim + 3]
    return offset


@triton.jit
def place(index: tl.tensor, corner: tl.tuple, side: tl.tuple) -> tl.tuple:
    """Offsets inside a box, the first box's own, and what a step along the looped dim adds to that."""
    RANK: tl.constexpr = len(corner)
    first = corner[0] * 0
    for dim in tl.static_range(RANK):
        first += corner[dim] * side[3 * RANK - 2 + dim]
    return _offset(index, side, RANK), first, side[4 * RANK - 2]


@triton.jit
def skewed(index: tl.tensor, grid: tl.tuple) -> tl.tensor:
    """Which element of the load is kept at this place, and also where this element is kept."""
    return index ^ ((index >> _BANK_BITS) & grid[_SKEW])


@triton.jit
def find_order(index: tl.tensor, grid: tl.tuple, steps: tl.tuple) -> tl.tensor:
    """Where each element of the store is kept after the load."""
    order = skewed(_offset(index, steps, (len(steps) + 2) // 3), grid)
    return order.to(tl.int32) & (index.shape[0] - 1)


@triton.jit
def shuffle(values: tl.tensor, order: tl.tensor) -> tl.tensor:
    """Through shared memory, with a bank for each element, as the skew assumes."""
    if values.dtype.primitive_bitwidth < 32:
        bits = values.to(tl.uint8 if values.dtype.primitive_bitwidth == 8 else tl.uint16, bitcast=True)
        return tl.gather(bits.to(tl.uint32), order, 0).to(bits.dtype).to(values.dtype, bitcast=True)
    else:  # noqa: RET505  (Triton compiles whatever follows a return)
        return tl.gather(values, order, 0)


@triton.jit
def store_boxes(
    target: tl.tensor,
    loaded: tl.tuple,
    corner: tl.tuple,
    reach: tl.tensor,
    grid: tl.tuple,
    steps: tl.tuple,
    side: tl.tuple,
) -> None:
    index = tl.arange(0, loaded[0].shape[0]).to(reach.dtype)
    target_at, first, step = place(index, corner, side)
    order = find_order(index, grid, steps)
    for box in tl.static_range(len(loaded)):
        along, volume = find_box(box, reach, grid)
        if volume > 0:
            destination = target + (first + along * step) + target_at
            tl.store(destination, shuffle(loaded[box], order), mask=index < grid[VOLUME])
