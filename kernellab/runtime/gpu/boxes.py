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
def find_box(box: tl.constexpr, reach: tl.tensor, grid: tl.tuple) -> tl.tuple:
    """How far from the corner one of this program's boxes lies, and its volume: 0 if there are fewer."""
    along = box * grid.extent
    return tl.minimum(along, reach), tl.where(along < reach + grid.extent, grid.volume, 0)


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
def find_order(index: tl.tensor, grid: tl.tuple, steps: tl.tuple) -> tl.tensor:
    """Where each element of the store is kept after the load."""
    order = swizzled(_offset(index, steps), grid)
    return order.to(tl.int32) & (index.shape[0] - 1)


@triton.jit
def shuffle(values: tl.tensor, order: tl.tensor) -> tl.tensor:
    """Through shared memory, with a bank for each element, as the swizzle assumes."""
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
            tl.store(destination, shuffle(loaded[box], order), mask=index < grid.volume)
