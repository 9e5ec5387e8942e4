"""Runs a loop with the compiled CPU kernels."""

import functools
import struct
from typing import Any

from kernellab.ops.copy.cpu.kernels import make_transpose_tiles
from kernellab.ops.triangular.cpu import kernels
from kernellab.ops.triangular.cpu.plan import (
    BODY,
    ELEMENTS,
    ITEMSIZE,
    LISTED,
    PATTERN,
    RUNS,
    TILES,
    TRANSPOSER,
    Loop,
)
from kernellab.runtime.cpu.jit import c_function
from kernellab.runtime.cpu.threads import spread
from kernellab.runtime.plans import Run

_FOR_ANY_ITEMSIZE = {
    PATTERN.name: kernels.mask_pattern,
    RUNS.name: kernels.mask_runs,
    TILES.name: kernels.mask_tiles,
}
_FOR_ONE_ITEMSIZE = {LISTED.name: kernels.make_mask_listed, ELEMENTS.name: kernels.make_mask_elements}


def bind(path: str, loop: Loop) -> Run:
    table, items, parts = loop.table.copy(), loop.items, loop.parts
    itemsize = int(table[ITEMSIZE])
    if path in _FOR_ANY_ITEMSIZE:
        table[BODY] = _compiled(_FOR_ANY_ITEMSIZE[path])
    else:
        table[BODY] = _compiled(_FOR_ONE_ITEMSIZE[path], itemsize)
    if path == TILES.name:
        table[TRANSPOSER] = _transposer(itemsize)
    for_each_block, pack = _compiled(kernels.for_each_block), struct.Struct("q").pack
    return lambda source, target: spread(for_each_block, table, pack(source), target, items, parts)


@functools.cache
def _transposer(itemsize: int) -> int:
    return c_function(make_transpose_tiles(itemsize, False), f"{itemsize}_False")


@functools.cache
def _compiled(function: Any, itemsize: int = 0) -> int:
    """The address of a kernel, or of the one that `function` makes for an itemsize."""
    return c_function(function(itemsize), str(itemsize)) if itemsize else c_function(function)
