"""How a Triton program finds its boxes, and moves one. `runtime.boxes` plans them."""

from kernellab.runtime import boxes
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.division import divide

_BANK_BITS = tl.constexpr(boxes.BANKS.bit_length() - 1)


@triton.jit
def find_corner(program: tl.tensor, grid: tl.tuple) -> tl.tuple:
    """Where this program's first box starts along each dim, and how much further its last one does."""
    corner = ()  # type: tuple[tl.tensor, ...]
    reach = program * 0
    for dim in tl.static_range(len(grid.cuts)):
        cut = grid.cuts[dim]
        rest = divide(program, cut.magic, cut.shift)
        corner += (tl.minimum((program - rest * cut.programs) * cut.step, cut.last),)
        reach = tl.where(grid.looped == dim, cut.last - corner[dim], reach)
        program = rest
    return corner, tl.minimum(reach, grid.span - grid.extent)


@triton.jit
def find_box(first: tl.tensor, box: tl.constexpr, reach: tl.tensor, grid: tl.tuple) -> tl.tensor:
    """How far from the corner a box of this turn lies. If the turn has fewer, it is the last one again."""
    return tl.minimum(first + box * grid.extent, reach)


@triton.jit
def _offset(index: tl.tensor, steps: tl.tuple) -> tl.tensor:
    """See `runtime.division.Steps`. These jumps are mostly spare, and are worth a branch."""
    offset = index * steps.stride
    for dim in tl.static_range(len(steps.jumps)):
        if steps.jumps[dim].gain != 0:
            offset += divide(index, steps.jumps[dim].magic, steps.jumps[dim].shift) * steps.jumps[dim].gain
    return offset


@triton.jit
def place(index: tl.tensor, corner: tl.tuple, side: tl.tuple) -> tl.tuple:
    """Offsets inside a box, the first box's own, and what a step along the looped dim adds to that."""
    first = corner[0] * 0
    for dim in tl.static_range(len(corner)):
        first += corner[dim] * side.strides[dim]
    return _offset(index, side.inside), first, side.looped_stride


@triton.jit
def swizzled(index: tl.tensor, grid: tl.tuple) -> tl.tensor:
    """Which element of the load is kept at this place, and also where this element is kept."""
    return index ^ ((index >> _BANK_BITS) & grid.swizzle)


@triton.jit
def find_loaded(index: tl.tensor, grid: tl.tuple) -> tl.tensor:
    """The element that each lane loads. Spare lanes take the last one again, which is cheaper than a mask."""
    return tl.minimum(swizzled(index, grid), grid.volume - 1)


@triton.jit
def find_order(index: tl.tensor, grid: tl.tuple, steps: tl.tuple) -> tl.tensor:
    """Where each element of the store is kept after the load."""
    order = swizzled(_offset(index, steps), grid)
    return order.to(tl.int32) & (index.shape[0] - 1)


@triton.jit
def _shuffled(boxes: tl.tuple, order: tl.tensor) -> tl.tuple:
    """Through shared memory. The swizzle assumes a bank for each place, so narrow boxes share words."""
    BITS: tl.constexpr = boxes[0].dtype.primitive_bitwidth
    NARROW: tl.constexpr = tl.uint8 if BITS == 8 else tl.uint16
    SHARING: tl.constexpr = min(max(32 // BITS, 1), len(boxes))
    moved = ()  # type: tuple[tl.tensor, ...]
    for first in tl.static_range(0, len(boxes), SHARING):
        if BITS >= 32:
            moved += (tl.gather(boxes[first], order, 0),)
        else:
            word = tl.zeros(order.shape, tl.uint32)
            for box in tl.static_range(SHARING):
                word |= boxes[first + box].to(NARROW, bitcast=True).to(tl.uint32) << box * BITS
            word = tl.gather(word, order, 0)
            for box in tl.static_range(SHARING):
                moved += ((word >> box * BITS).to(NARROW).to(boxes[0].dtype, bitcast=True),)
    return moved


@triton.jit
def store_boxes(
    target: tl.tensor,
    step: tl.tensor,
    loaded: tl.tuple,
    order: tl.tensor,
    first: tl.tensor,
    reach: tl.tensor,
    grid: tl.tuple,
) -> None:
    """The boxes of one turn. `target` points into the program's first box."""
    inside, boxes = tl.arange(0, order.shape[0]) < grid.volume, _shuffled(loaded, order)
    for box in tl.static_range(len(boxes)):
        if first + box * grid.extent < reach + grid.extent:
            tl.store(target + find_box(first, box, reach, grid) * step, boxes[box], mask=inside)
