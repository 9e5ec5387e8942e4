"""Runs a loop with the compiled CPU kernels."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from kernellab.ops.scan.cpu import kernels as cpu_kernels
from kernellab.ops.scan.cpu.plan import BODY, STATE_BYTES, SUMMING, Loop
from kernellab.ops.scan.cpu.sweep import Variant
from kernellab.runtime.cpu.jit import c_function, python_function
from kernellab.runtime.cpu.threads import spread
from kernellab.runtime.prepared import Run


def bind(loop: Loop) -> Run:
    """A function of the addresses of both sources and the indices, and of the target's."""
    if loop.is_small:
        return _bind_for(loop, 1)
    for_threads = functools.lru_cache(4)(functools.partial(_bind_for, loop))
    return lambda addresses, target: for_threads(torch.get_num_threads())(addresses, target)


def _bind_for(loop: Loop, threads: int) -> Run:
    lines, schedule = loop.lines, loop.schedule(threads)
    source = lines.source
    variant = Variant(
        lines.rule,
        source.dtype,
        lines.target.dtype,
        source.negated,
        source.conjugated,
        loop.across,
        lines.reverse and not loop.across,
    )
    table = loop.table(schedule)
    table[BODY] = _sweep(variant)
    kernel, items, array, int64 = _kernel(), schedule.bundles * schedule.pieces, np.array, np.dtype(np.int64)
    if loop.is_small:
        alone = functools.partial(_alone(), kernel, table.ctypes.data, items)
        # The default keeps the table alive.
        return lambda addresses, target, table=table: alone(*addresses, target)  # type: ignore[misc]
    parts = min(items, threads)
    if schedule.pieces == 1:
        return lambda addresses, target: spread(kernel, table, array(addresses, int64), target, items, parts)
    summing = table.copy()
    summing[SUMMING] = True

    def run_twice(addresses: Any, target: int) -> None:
        totals = np.empty(schedule.slices * table[STATE_BYTES], np.uint8)
        with_totals = array((*addresses, totals.ctypes.data), int64)
        spread(kernel, summing, with_totals, target, schedule.slices, parts)
        spread(kernel, table, with_totals, target, items, parts)

    return run_twice


@functools.cache
def _kernel() -> int:
    return c_function(cpu_kernels.scan_bundles)


@functools.cache
def _alone() -> Callable[..., None]:
    return python_function(cpu_kernels.scan_alone, "void(i8, i8, i8, i8, i8, i8, i8)", nogil=True)


@functools.cache
def _sweep(variant: Variant) -> int:
    return c_function(cpu_kernels.make_sweep(variant), variant.name)
