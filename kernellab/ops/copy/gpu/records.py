"""How a Triton program finds its copy, and the addresses of its elements.

Every copying kernel takes the same arguments. A few records come as kernel arguments (`addresses`, and
`records` field by field) and are picked with selects; more come in GPU memory. Then `table` holds all
addresses, and the first of `addresses` leads to all records, and after them to the owner of each slot.
Which of the two is a run-time choice, so that the
number of inputs never compiles anything.
"""

from typing import Any, NamedTuple

from kernellab.ops.copy.gpu import plan as gpu_plan
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.boxes import Cut, Grid, Side
from kernellab.runtime.division import Jump, Steps

FIRST = tl.constexpr(gpu_plan.FIRST)
SHARE = tl.constexpr(gpu_plan.SHARE)
OFFSET = tl.constexpr(gpu_plan.OFFSET)
DIMS = tl.constexpr(gpu_plan.DIMS)


class Record(NamedTuple):
    """Where `field` finds a copy's numbers: in its `row` of the table, or else among the arguments."""

    tabled: Any
    row: Any
    owner: Any
    addresses: Any
    records: Any


@triton.jit
def divide(dividend: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    """For numbers that are not negative, where unsigned division takes fewer instructions."""
    unsigned: tl.constexpr = tl.uint32 if divisor.dtype == tl.int32 else tl.uint64
    return (dividend.to(unsigned) // divisor.to(unsigned)).to(divisor.dtype)


@triton.jit
def _pick(values: tl.tuple, start: tl.constexpr, count: tl.constexpr, owner: tl.tensor) -> tl.tensor:
    value = tl.where(owner < 0, 0, values[start]).to(values[start].dtype)
    for other in tl.static_range(1, count):
        value = tl.where(owner == other, values[start + other], value)
    return value


@triton.jit
def find_record(
    slot: tl.tensor, table: tl.tensor, addresses: tl.tuple, records: tl.tuple, count: tl.tensor
) -> tl.tuple:
    """The source address of the copy that owns `slot`, and a handle for `field`. Slots may be a vector."""
    inline: tl.constexpr = len(addresses)
    fields: tl.constexpr = len(records) // inline
    # In the shape of `slot`: the interpreter cannot broadcast the result of a scalar comparison.
    tabled = table + slot * 0 != 0
    all_addresses = table.to(tl.pointer_type(tl.int64))
    all_records = addresses[0].to(tl.pointer_type(records[0].dtype))
    owners = (all_records + count.to(tl.int64) * fields).to(tl.pointer_type(tl.int32))

    owner = slot * 0
    for other in tl.static_range(1, inline):
        owner = tl.where(slot >= records[FIRST * inline + other], other, owner)
    owner = tl.load(owners + slot, mask=tabled, other=owner)
    address = tl.load(all_addresses + owner, mask=tabled, other=_pick(addresses, 0, inline, owner))
    return address, Record(tabled, all_records + owner.to(tl.int64) * fields, owner, addresses, records)


@triton.jit
def field(record: tl.tuple, index: tl.constexpr) -> tl.tensor:
    tabled, row, owner, addresses, records = record
    inline: tl.constexpr = len(addresses)
    return tl.load(row + index, mask=tabled, other=_pick(records, index * inline, inline, owner))


@triton.jit
def _read(at: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """So many fields of the table, and where the next one stands."""
    found = ()  # type: tuple[tl.tensor, ...]
    for index in tl.static_range(COUNT):
        found += (tl.load(at + index),)
    return found, at + COUNT


@triton.jit
def _read_steps(at: tl.tensor, RANK: tl.constexpr) -> tl.tuple:
    stride, at = tl.load(at), at + 1
    jumps = ()  # type: tuple[Any, ...]
    for _ in tl.static_range(RANK - 1):
        jump, at = _read(at, 3)
        jumps += (jump,)
    # Named last, as adding tuples loses the names in Triton 3.6.
    return Steps(stride, [Jump(*jump) for jump in jumps]), at  # type: ignore[arg-type]


@triton.jit
def _read_side(at: tl.tensor, RANK: tl.constexpr) -> tl.tuple:
    inside, at = _read_steps(at, RANK)
    strides, at = _read(at, RANK)
    return Side(inside, strides, tl.load(at)), at + 1


@triton.jit
def read_boxes(record: tl.tuple, RANK: tl.constexpr) -> tl.tuple:
    """Both sides, the shuffle and the grid of `runtime.boxes`. Such a record is always in the table."""
    source, at = _read_side(record.row + DIMS + 1, RANK)
    target, at = _read_side(at, RANK)
    shuffle, at = _read_steps(at, RANK)
    head, at = _read(at, 5)
    cuts = ()  # type: tuple[Any, ...]
    for _ in tl.static_range(RANK):
        cut, at = _read(at, 5)
        cuts += (cut,)
    grid = Grid(*head, [Cut(*cut) for cut in cuts])  # type: ignore[call-arg]
    return source, target, shuffle, grid


@triton.jit
def dim_of(record: tl.tuple, dim: tl.constexpr, RANK: tl.constexpr) -> tl.tuple:
    """Size, source stride and target stride."""
    return field(record, DIMS + dim), field(record, DIMS + RANK + dim), field(record, DIMS + 2 * RANK + dim)


@triton.jit
def elements_from(record: tl.tuple, FROM: tl.constexpr, TO: tl.constexpr) -> tl.tensor:
    """The product of the sizes of the outer dims."""
    product = field(record, DIMS + FROM)
    for dim in tl.static_range(FROM + 1, TO):
        product *= field(record, DIMS + dim)
    return product


@triton.jit
def find_block(
    table: tl.tensor,
    addresses: tl.tuple,
    records: tl.tuple,
    count: tl.tensor,
    slots: tl.tuple,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """This program's source address and record, its first item, and where its copy's band ends."""
    in_band, shift = slots.in_band, slots.shift
    band = divide(tl.program_id(0) >> shift, in_band)
    program = tl.program_id(0) - (band * in_band << shift)
    address, record = find_record(program >> shift, table, addresses, records, count)
    share, first = field(record, SHARE), field(record, FIRST) << shift
    return address, record, band * share + (program - first) * BLOCK, (band + 1) * share


@triton.jit
def locate(
    record: tl.tuple, index: tl.tensor, FROM: tl.constexpr, TO: tl.constexpr, RANK: tl.constexpr
) -> tl.tuple:
    """Source and target offsets of a position that is counted through the dims from `FROM` up to `TO`.

    Take it for a position along the innermost dim; then each time a dim wraps, add the jump to the next row.
    """
    size, source_stride, target_stride = dim_of(record, FROM, RANK)
    source_at, target_at = index * source_stride, index * target_stride
    for dim in tl.static_range(FROM + 1, TO):
        outer_size, source_pitch, target_pitch = dim_of(record, dim, RANK)
        # Only padding has size one, and it costs no division unless each lane has a record of its own.
        if len(outer_size.shape) > 0 or outer_size > 1:
            index = divide(index, size)
            source_at += index * (source_pitch - size * source_stride)
            target_at += index * (target_pitch - size * target_stride)
        size, source_stride, target_stride = outer_size, source_pitch, target_pitch
    return source_at, target_at
