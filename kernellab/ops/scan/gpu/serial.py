"""The Triton kernel for lines that are many and short: a thread for each line."""

from kernellab.ops.scan.gpu.elements import converted, load_stored, position_of, store, widened
from kernellab.ops.scan.gpu.states import identity
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.boxes import find_corner, find_order, place, shuffle, swizzled

_BLOCK = tl.constexpr(32)
"""A thread adds up so many elements by themselves, and then the blocks, which keeps the error small."""


@triton.jit
def _starts(index: tl.tensor, corner: tl.tuple, side: tl.tuple) -> tl.tensor:
    """The offset of each line's first element."""
    inside_box, box, _ = place(index, corner, side)
    return box + inside_box


@triton.jit
def _numbers(stored: tl.tuple, order: tl.tensor, crossed: tl.tensor, SIDE: tl.constexpr) -> tl.tuple:
    """The parts that the rule wants, with the lines in the target's order."""
    wide, numbers = widened(stored, SIDE), ()
    for part in tl.static_range(len(wide)):
        number = wide[part]
        if crossed:
            number = shuffle(number, order)
        numbers += (number,)
    return converted(numbers, SIDE)


@triton.jit
def scan_serially(
    addresses: tl.tuple,
    line: tl.tuple,
    along: tl.tuple,
    boxes: tl.tuple,
    sides: tl.tuple,
    RULE: tl.constexpr,
    SIDES: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """The sequential scan, state = combine(state, lift(x[i])), in `TILE.columns` lines at once.

    A program takes the next so many lines or, if the input has them in another order than the target, a box
    of lines, as a strided copy does. It starts `TILE.items` loads before it uses any, so that they overlap.
    """
    program = tl.program_id(0).to(line.length.dtype)
    corner = find_corner(program, boxes.grid)[0]
    index = program * boxes.advance + tl.arange(0, TILE.columns)
    loaded = swizzled(index, boxes.grid)
    order, crossed = find_order(index, boxes.grid, boxes.shuffle), boxes.advance == 0
    wanted, inside = loaded < boxes.grid.volume, index < boxes.grid.volume
    input_at, gate_at = _starts(loaded, corner, sides.input), _starts(loaded, corner, sides.gate)
    target_at = _starts(index, corner, sides.target)
    initial = ()
    if SIDES.has_initial:
        stored = load_stored(addresses.initial, _starts(loaded, corner, sides.initial), wanted, SIDES.initial)
        initial = _numbers(stored, order, crossed, SIDES.initial)

    carry = identity((TILE.columns,), RULE)
    for start in range(0, line.length, _BLOCK):
        block = identity((TILE.columns,), RULE)
        for first in range(start, tl.minimum(start + _BLOCK, line.length), TILE.items):
            inputs, gates = (), ()
            for item in tl.static_range(TILE.items):
                # Unlike a mask, the clamp keeps the compiler from giving each address a register for good.
                position = position_of(tl.minimum(first + item, line.length - 1), line)
                inputs += (
                    load_stored(addresses.input, input_at + position * along.input, wanted, SIDES.input),
                )
                if SIDES.has_gate:
                    gates += (
                        load_stored(addresses.gate, gate_at + position * along.gate, wanted, SIDES.gate),
                    )
            for item in tl.static_range(TILE.items):
                if first + item < line.length:
                    parts = _numbers(inputs[item], order, crossed, SIDES.input)
                    if SIDES.has_gate:
                        parts += _numbers(gates[item], order, crossed, SIDES.gate)
                    step = tl.broadcast_to(first + item, index.shape)
                    block = RULE.combine(block, RULE.lift(parts + initial, step))
                    offsets = target_at + position_of(first + item, line) * along.target
                    store(
                        addresses,
                        offsets,
                        inside,
                        RULE.finish(RULE.combine(carry, block)),
                        line,
                        SIDES.target,
                    )
        carry = RULE.combine(carry, block)
