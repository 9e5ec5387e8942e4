"""Runs a scan with the CPU kernels: a small call with `General`, and a planned one with `bind`."""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from kernellab.ops.scan.cpu import kernels
from kernellab.ops.scan.cpu.jobs import read_job
from kernellab.ops.scan.cpu.plan import LANES_ACROSS, MOST_COLUMNS, Header, Loop, Split, are_short
from kernellab.ops.scan.cpu.states import Variant, itemsizes
from kernellab.ops.scan.lines import Operands
from kernellab.ops.scan.rules import Rule
from kernellab.runtime.cpu.jit import c_function
from kernellab.runtime.cpu.memory import fence
from kernellab.runtime.cpu.threads import spread
from kernellab.runtime.plans import Run
from kernellab.runtime.tuples import leaves

_pack_addresses = struct.Struct("5q").pack
"""The last is the target's, in the place of the totals', which whole lines never use."""


class General:
    """Scans on the calling thread, given the sizes and the four operands' strides as they are."""

    def __init__(self, rule: Rule, elements: Operands, device: torch.device, rank: int) -> None:
        # The header and the dims. All of a `Split` but its width and its rows is zero here.
        self._pack = struct.Struct(f"6q{8 * (len(Split._fields) - 2)}x{5 * rank}q").pack
        self._kernel = functools.cache(
            lambda name: _compiled(name, Variant(rule, elements, across=name == "scan_columns"), False)
        )

    def run(self, addresses: Any, shape: Any, strides: Any, dim: int, reverse: bool, size: int) -> None:
        kernel, table, items = self._call(shape, strides, dim, reverse, size)
        spread(kernel, table, _pack_addresses(*addresses), addresses[-1], items, 1)

    def bind(self, *call: Any) -> Run:
        """Takes all of `run`'s arguments but the addresses, and gives a function of those."""
        kernel, table, items = self._call(*call)
        return lambda *addresses: spread(kernel, table, _pack_addresses(*addresses), addresses[-1], items, 1)

    def _call(self, shape: Any, strides: Any, dim: int, reverse: bool, size: int) -> tuple[int, bytes, int]:
        rank, lines, name, width, rows = len(shape), size // shape[dim], "scan_lines", 1, 0
        if dim < rank - 1 and LANES_ACROSS <= shape[-1] <= MOST_COLUMNS:
            name, width, rows = "scan_columns", shape[-1], 16
        elif are_short(shape[dim], lines):
            name = "scan_short_lines"
        table = self._pack(rank, dim, reverse, False, width, rows, *shape, *strides)
        return self._kernel(name), table, lines // width


def bind(loop: Loop, device: torch.device) -> Run:
    for_threads = functools.lru_cache(4)(functools.partial(_bind_for, loop))
    return lambda *addresses: for_threads(torch.get_num_threads())(addresses[:-1], addresses[-1])


def _bind_for(loop: Loop, threads: int) -> Run:
    lines, (threads, blocks, chunks, split) = loop.lines, loop.schedule(threads)
    name = "scan_columns" if loop.columns else "scan_chunks" if chunks > 1 else "scan_lines"
    name = "scan_short_lines" if name == "scan_lines" and are_short(lines.length, lines.count) else name
    is_dense = name.endswith("lines") and loop.has_many_dense_lines
    kernel = _compiled(name, Variant(lines.rule, lines.elements, across=bool(loop.columns)), is_dense)
    parts, scanning = min(blocks * chunks, threads), _table(loop, split)
    summing = _table(loop, split._replace(summing=True)) if chunks > 1 else scanning

    def run(addresses: Sequence[int], target: int) -> None:
        given = np.array((*addresses, 0), np.int64)
        if chunks > 1:
            totals = np.empty(len(lines.rule.identity) * split.totals, np.int64)
            given[-1] = totals.ctypes.data
            spread(kernel, summing, given, target, blocks * split.slices, parts)
        spread(kernel, scanning, given, target, blocks * chunks, parts)

    return run


def _table(loop: Loop, split: Split) -> Any:
    dims = loop.dims
    header = Header(len(dims), len(dims) - 1, loop.lines.reverse, loop.streams, split)
    return np.array(leaves((header, *zip(*dims, strict=True))), np.int64)


@functools.cache
def _compiled(name: str, variant: Variant, is_dense: bool) -> int:
    """The address of one of the `kernels`, as a C function that `spread` can hand to threads."""
    SCAN = variant.constant()

    def scan_lines(table: int, addresses: int, target: int, start: int, stop: int) -> None:
        kernels.scan_lines(SCAN, read_job(table, addresses, target, itemsizes(SCAN), is_dense), start, stop)
        fence()

    def scan_short_lines(table: int, addresses: int, target: int, start: int, stop: int) -> None:
        job = read_job(table, addresses, target, itemsizes(SCAN), is_dense)
        kernels.scan_short_lines(SCAN, job, start, stop)

    def scan_chunks(table: int, addresses: int, target: int, start: int, stop: int) -> None:
        kernels.scan_chunks(SCAN, read_job(table, addresses, target, itemsizes(SCAN), False), start, stop)
        fence()

    def scan_columns(table: int, addresses: int, target: int, start: int, stop: int) -> None:
        kernels.scan_columns(SCAN, read_job(table, addresses, target, itemsizes(SCAN), False), start, stop)
        fence()

    entries: dict[str, Callable[..., None]] = {
        one.__name__: one for one in (scan_lines, scan_short_lines, scan_chunks, scan_columns)
    }
    return c_function(entries[name], f"{SCAN:x}_{is_dense}")
