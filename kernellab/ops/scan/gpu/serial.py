"""The Triton kernel for lines that are many and short: a thread for each line."""

from kernellab.ops.scan.gpu.elements import converted, load_parts, position_of, store, widened
from kernellab.ops.scan.gpu.states import identity
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.boxes import find_corner, find_loaded, find_order, place

_BLOCK = tl.constexpr(32)
"""A thread adds up so many elements by themselves, and then the blocks, which keeps the error small."""


@triton.jit
def _starts(index: tl.tensor, corner: tl.tuple, side: tl.tuple) -> tl.tensor:
    """The offset of each line's first element."""
    inside_box, box, _ = place(index, corner, side)
    return box + inside_box


@triton.jit
def _pointers(
    address: tl.tensor,
    index: tl.tensor,
    corner: tl.tuple,
    side: tl.tuple,
    skip: tl.tensor,
    SIDE: tl.constexpr,
) -> tl.tensor:
    """To the element of each line that lies `skip` after its first."""
    return address.to(tl.pointer_type(SIDE.dtype)) + (_starts(index, corner, side) + skip) * SIDE.parts


@triton.jit
def _numbers(stored: tl.tuple, order: tl.tensor, crossed: tl.tensor, SIDE: tl.constexpr) -> tl.tuple:
    """The parts that the rule wants, with the lines in the target's order."""
    wide, numbers = widened(stored, SIDE), ()
    for part in tl.static_range(len(wide)):
        number = wide[part]
        if crossed:
            number = tl.gather(number, order, 0)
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
    order, crossed = find_order(index, boxes.grid, boxes.shuffle), boxes.advance == 0
    loaded, inside = find_loaded(index, boxes.grid), index < boxes.grid.volume
    first_position = position_of(0, line)
    input = _pointers(addresses.input, loaded, corner, sides.input, first_position * along.input, SIDES.input)
    if SIDES.has_gate:
        gate = _pointers(addresses.gate, loaded, corner, sides.gate, first_position * along.gate, SIDES.gate)
    initial = ()
    if SIDES.has_initial:
        stored = load_parts(
            _pointers(addresses.initial, loaded, corner, sides.initial, 0, SIDES.initial), None, SIDES.initial
        )
        initial = _numbers(stored, order, crossed, SIDES.initial)
    target_at = _starts(index, corner, sides.target) + first_position * along.target

    carry = identity((TILE.columns,), RULE)
    for start in range(0, line.length, _BLOCK):
        block = carry if TILE.seeded else identity((TILE.columns,), RULE)
        for first in range(start, tl.minimum(start + _BLOCK, line.length), TILE.items):
            inputs, gates = (), ()
            for item in tl.static_range(TILE.items):
                # Pointers stop at the line's end. That also keeps the compiler from giving each item its own.
                advance = tl.where(first + item + 1 < line.length, line.direction, 0)
                inputs += (load_parts(input, None, SIDES.input),)
                input += advance * along.input * SIDES.input.parts
                if SIDES.has_gate:
                    gates += (load_parts(gate, None, SIDES.gate),)
                    gate += advance * along.gate * SIDES.gate.parts
            for item in tl.static_range(TILE.items):
                if first + item < line.length:
                    parts = _numbers(inputs[item], order, crossed, SIDES.input)
                    if SIDES.has_gate:
                        parts += _numbers(gates[item], order, crossed, SIDES.gate)
                    step = tl.broadcast_to(first + item, index.shape)
                    block = RULE.combine(block, RULE.lift(parts + initial, step))
                    results = RULE.finish(block if TILE.seeded else RULE.combine(carry, block))
                    store(addresses, target_at, inside, results, line, SIDES.target)
                    target_at += line.direction * along.target
        carry = block if TILE.seeded else RULE.combine(carry, block)
