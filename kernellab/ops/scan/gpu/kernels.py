"""The general Triton kernel: any rule, rank and strides, and no plan. Small calls run it.

Large calls run `tiled.py` or `serial.py`, which compute the same with wider and better ordered accesses.
"""

from kernellab.ops.scan.gpu.elements import load, position_of, store
from kernellab.ops.scan.gpu.states import identity, last, scan
from kernellab.runtime.any_triton import tl, triton


@triton.jit
def _coordinates(number: tl.tensor, position: tl.tensor, sizes: tl.tuple, dim: tl.tensor) -> tl.tuple:
    """The index in each dim of the element at `position` in the line with this number."""
    coordinates = ()
    for other in tl.static_range(len(sizes) - 1, -1, -1):
        index = tl.where(other == dim, position, 0)
        if (other != dim) & (sizes[other] > 1):
            index, number = number % sizes[other], number // sizes[other]
        coordinates = (index,) + coordinates  # noqa: RUF005  (Triton cannot unpack)
    return coordinates


@triton.jit
def _offsets(coordinates: tl.tuple, strides: tl.tuple) -> tl.tensor:
    offsets = coordinates[0].to(tl.int64) * strides[0]
    for dim in tl.static_range(1, len(strides)):
        offsets += coordinates[dim].to(tl.int64) * strides[dim]
    return offsets


@triton.jit
def scan_lines(
    addresses: tl.tuple,
    line: tl.tuple,
    dim: tl.tensor,
    elements: tl.tensor,
    share: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
    RULE: tl.constexpr,
    SIDES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A segmented scan with a running carry (Blelloch, "Prefix sums and their applications", 1990).

        target[i] = finish(lift(x[0]) + lift(x[1]) + ... + lift(x[i])),  where + is the rule's `combine`

    Think of all lines as laid end to end. A program takes `share` elements of that sequence, which are whole
    lines, so it needs nothing from any other program. It scans a block at a time, and carries the total from
    one block into the next. The rule is segmented: it starts anew where a line does, at step 0.
    """
    start = tl.program_id(0) * share
    stop = tl.minimum(start + share, elements)
    carry = identity((1,), RULE)
    for first in range(start, stop, BLOCK):
        index = first + tl.arange(0, BLOCK)
        inside, step = index < stop, index % line.length
        at = _coordinates(index // line.length, position_of(step, line), sizes, dim)

        parts = load(addresses.input, _offsets(at, strides.input), inside, SIDES.input)
        if SIDES.has_gate:
            parts += load(addresses.gate, _offsets(at, strides.gate), inside, SIDES.gate)
        if SIDES.has_initial:
            parts += load(addresses.initial, _offsets(at, strides.initial), inside, SIDES.initial)

        states = RULE.combine(carry, scan(RULE.lift(parts, step), 0, RULE))
        store(addresses, _offsets(at, strides.target), inside, RULE.finish(states), line, SIDES.target)
        carry = last(states, 0)
