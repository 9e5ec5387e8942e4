"""Runs a plan with the compiled CPU kernels."""

import functools
from typing import Any

import numpy as np

from kernellab.ops.cat import cpu_kernels
from kernellab.ops.cat.conversion import Conversion
from kernellab.ops.cat.cpu_elements import make_copy_elements, variant_name
from kernellab.ops.cat.plan import Plan
from kernellab.ops.cat.plan_cpu import BODY, DIMS, HEADER, RUNS, TILES, ZIP, Loop, RunsLoop
from kernellab.runtime.cpu.jit import c_function
from kernellab.runtime.cpu.threads import Words, spread
from kernellab.runtime.prepared import Run


def bind(plan: Plan) -> Run:
    return _runner([(*_link(loop), loop.items, loop.parts) for loop in plan.loops])


def bind_runs(loop: RunsLoop) -> Run:
    table = np.array(loop.table, np.int64)
    table[HEADER + BODY :: DIMS + 3 * loop.table[1]] = _runs(False)
    return _runner([(_walk(), table, loop.items, loop.parts)])


def _runner(loops: list[tuple[int, Words, int, int]]) -> Run:
    def run(addresses: Any, target: int) -> None:
        if type(addresses) is list:
            addresses = np.array(addresses, np.int64)
        for kernel, table, items, parts in loops:
            spread(kernel, table, addresses, target, items, parts)

    return run


def _link(loop: Loop) -> tuple[int, Words]:
    """The loop's kernel, and its table with the addresses of the bodies filled in."""
    path, moves = loop.routes[0]
    if path is ZIP:
        return _zip(int(moves.run_bytes[0]), len(moves)), loop.table
    table = loop.table.copy()
    records = table[HEADER:].reshape(table[0], -1)
    for path, moves in loop.routes:
        records[: len(moves), BODY] = _body(path.name, moves.conversion, loop.streams(moves))
        records = records[len(moves) :]
    return _walk(), table


@functools.cache
def _walk() -> int:
    return c_function(cpu_kernels.walk)


@functools.cache
def _zip(itemsize: int, count: int) -> int:
    return c_function(cpu_kernels.make_zip(itemsize, count), f"{count}x{itemsize}")


@functools.cache
def _runs(streaming: bool) -> int:
    return c_function(cpu_kernels.make_copy_runs(streaming), str(streaming))


@functools.cache
def _body(path: str, conversion: Conversion, streaming: bool) -> int:
    if path == RUNS.name:
        return _runs(streaming)
    if path == TILES.name:
        itemsize = conversion.source.itemsize
        return c_function(cpu_kernels.make_transpose_tiles(itemsize, streaming), f"{itemsize}_{streaming}")
    return c_function(make_copy_elements(conversion), variant_name(conversion))
