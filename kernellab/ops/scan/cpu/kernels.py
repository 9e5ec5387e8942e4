"""The CPU kernel of all scans: it finds each bundle of lines, and hands it to a compiled sweep."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from kernellab.ops.scan.cpu import plan as fields
from kernellab.ops.scan.cpu.across import Across
from kernellab.ops.scan.cpu.along import Along
from kernellab.ops.scan.cpu.plan import SLICES
from kernellab.ops.scan.cpu.sweep import Job, Variant
from kernellab.runtime.cpu.memory import call, fence, memcpy, pointer, stack_bytes
from kernellab.runtime.cpu.vectors import INT64

_JOB_BYTES = 8 * len(Job._fields)
_LARGEST_STATE = 4 * fields.FIELD_BYTES * fields.WIDEST_STRIP
_BY_NAME: dict[str, Variant] = {}


@intrinsic(prefer_literal=True)
def _sweep(typing: Any, job: Any, name: Any) -> Any:
    """The sweep with a constant name. Numba cannot cache a closure over anything richer."""
    if not isinstance(name, types.StringLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        words = builder.inttoptr(arguments[0], INT64.as_pointer())
        job = Job(*(builder.load(builder.gep(words, [INT64(at)])) for at in range(len(Job._fields))))
        variant = _BY_NAME[name.literal_value]
        (Across if variant.across else Along)(context, builder, variant, job).emit()

    return types.void(types.int64, name), generate


def make_sweep(variant: Variant) -> Callable[[int], None]:
    name = variant.name
    _BY_NAME[name] = variant

    def sweep(job: int) -> None:
        _sweep(job, name)

    return sweep


def scan_bundles(table_address: int, addresses: int, target: int, start: int, stop: int) -> None:
    """An item is a piece of a bundle, or while summing, a slice of one. See `cpu.bind` for `addresses`."""
    table, given = pointer(table_address, np.int64), pointer(addresses, np.int64)
    length, direction, size = table[fields.LENGTH], table[fields.DIRECTION], table[fields.STATE_BYTES]
    pieces, summing = table[fields.PIECES], table[fields.SUMMING]
    slices = (pieces - 1) * SLICES
    job, own_state = stack_bytes(_JOB_BYTES), stack_bytes(_LARGEST_STATE)
    item = start
    while item < stop:
        bundle, part = (item, 0) if pieces == 1 else divmod(item, slices if summing else pieces)
        first = part * table[fields.SLICE] * (1 if summing else SLICES)
        rows = table[fields.SLICE] * (1 if summing else SLICES)
        position = first if direction > 0 else length - 1 - first
        source_at, target_at = position * table[fields.SOURCE_STEP], position * table[fields.TARGET_STEP]
        rest, left, at = bundle, 0, fields.DIMS
        while rest:
            rest, index = divmod(rest, table[at])
            source_at += index * table[at + 1]
            target_at += index * table[at + 2]
            left += index * table[at + 3]
            at += 4
        # Bundles that differ only in the first dim share a call, which costs as much as a hundred elements.
        shares_call = pieces == 1 and table[fields.DIMS + 3] == 0
        planes = min(table[fields.DIMS] - item % table[fields.DIMS], stop - item) if shares_call else 1
        totals = given[3] + bundle * slices * size if pieces > 1 else 0
        arguments = (  # In the order of `Job`.
            given[0],
            given[1],
            given[2],
            0 if summing else target,
            source_at,
            direction * table[fields.SOURCE_STEP],
            table[fields.SOURCE_PITCH],
            target_at,
            direction * table[fields.TARGET_STEP],
            table[fields.TARGET_PITCH],
            position,
            direction,
            rows if summing or part < pieces - 1 else length - first,
            min(table[fields.STRIP], table[fields.COLUMNS] - left),
            own_state,
            totals,
            0 if summing else part * SLICES,
            table[fields.STRIP],
            table[fields.STREAMS],
            table[fields.BLOCK],
            table[fields.AHEAD],
            planes,
            table[fields.DIMS + 1],
            table[fields.DIMS + 2],
        )
        for at, argument in enumerate(arguments):
            pointer(job, np.int64)[at] = argument
        call(table[fields.BODY], (job,))
        if summing:
            memcpy(totals + part * size, own_state, size)
        item += planes
    if table[fields.STREAMS]:
        fence()


def scan_alone(
    kernel: int, table: int, items: int, source: int, second: int, indices: int, target: int
) -> None:
    """All items on the calling thread. Integers are quicker to pass from Python than arrays are."""
    addresses = stack_bytes(24)
    given = pointer(addresses, np.int64)
    given[0], given[1], given[2] = source, second, indices
    call(kernel, (table, addresses, target, 0, items))
