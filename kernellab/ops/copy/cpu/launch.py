"""Runs a plan with the compiled CPU kernels."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernellab.ops.copy.conversion import Conversion
from kernellab.ops.copy.cpu import kernels
from kernellab.ops.copy.cpu.elements import make_copy_elements, variant_name
from kernellab.ops.copy.cpu.plan import BODY, HEADER, RUNS, TILES, ZIP, Loop
from kernellab.runtime.cpu.jit import c_function
from kernellab.runtime.cpu.threads import Words, spread
from kernellab.runtime.plans import Run


def bind(loops: Sequence[Loop]) -> Run:
    linked = [(*_link(loop), loop.items, loop.parts) for loop in loops]

    def run(addresses: Any, target: int) -> None:
        if type(addresses) is list:
            addresses = np.array(addresses, np.int64)
        for kernel, table, items, parts in linked:
            spread(kernel, table, addresses, target, items, parts)

    return run


def _link(loop: Loop) -> tuple[int, Words]:
    """The loop's kernel, and its table with the addresses of the bodies filled in."""
    path, copies = loop.routes[0]
    if path is ZIP:
        return _zip(int(copies.run_bytes[0]), len(copies)), loop.table
    table = loop.table.copy()
    records = table[HEADER:].reshape(table[0], -1)
    for path, copies in loop.routes:
        records[: len(copies), BODY] = _body(path.name, copies.conversion, loop.streams(copies))
        records = records[len(copies) :]
    return _for_each_block(), table


@functools.cache
def _for_each_block() -> int:
    return c_function(kernels.for_each_block)


@functools.cache
def _zip(itemsize: int, count: int) -> int:
    return c_function(kernels.make_zip(itemsize, count), f"{count}x{itemsize}")


@functools.cache
def _runs(streaming: bool) -> int:
    return c_function(kernels.make_copy_runs(streaming), str(streaming))


@functools.cache
def _body(path: str, conversion: Conversion, streaming: bool) -> int:
    if path == RUNS.name:
        return _runs(streaming)
    if path == TILES.name:
        itemsize = conversion.source.itemsize
        return c_function(kernels.make_transpose_tiles(itemsize, streaming), f"{itemsize}_{streaming}")
    return c_function(make_copy_elements(conversion), variant_name(conversion))
