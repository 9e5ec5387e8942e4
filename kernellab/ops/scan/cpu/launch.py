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
from kernellab.runtime.compat.torch_state import quick_empty
from kernellab.runtime.cpu.jit import c_function
from kernellab.runtime.cpu.memory import fence
from kernellab.runtime.cpu.threads import serial, spread
from kernellab.runtime.layout import dense_strides
from kernellab.runtime.plans import Run
from kernellab.runtime.tuples import leaves

_pack_addresses = struct.Struct("5q").pack
"""The last is the target's, in the place of the totals', which whole lines never use."""
_FEWEST_ACROSS = 512
"""Fewer elements are not worth compiling a second kernel for."""
_empty = quick_empty(torch.device("cpu"))


class General:
    """Scans on the calling thread, given the sizes and the four operands' strides as they are."""

    def __init__(self, rule: Rule, elements: Operands, device: torch.device, rank: int) -> None:
        # The header and the dims. All of a `Split` but its width and its rows is zero here.
        header = f"6q{8 * (len(Split._fields) - 2)}x"
        self._pack = struct.Struct(f"{header}{5 * rank}q").pack
        self._pack_without_gate = struct.Struct(f"{header}{3 * rank}q{16 * rank}x").pack
        self._along = functools.cache(lambda name: _compiled(name, Variant(rule, elements, 0), False))
        self._across = functools.cache(
            lambda: _compiled("scan_columns", Variant(rule, elements, LANES_ACROSS), False)
        )
        self._run, self._dtype, self._is_indexed = serial(), elements.target.dtype, rule.indexed

    def run(self, addresses: Any, shape: Any, strides: Any, dim: int, reverse: bool, size: int) -> None:
        self.bind(shape, strides, dim, reverse, size)(*addresses)

    def bind(self, shape: Any, strides: Any, dim: int, reverse: bool, size: int) -> Run:
        """Gives a function of the addresses."""
        kernel, table, items = self._job(self._pack, shape, strides, dim, reverse, size)
        return lambda *at: self._run(kernel, table, _pack_addresses(*at), at[-1], 0, items)

    def into_new(self, input: torch.Tensor, address: int, dim: int, reverse: bool, size: int) -> Any:
        """`run` for a lone input. Gives the result, or values and indices."""
        shape = tuple(input.shape)
        dense = dense_strides(shape)
        values = _empty(shape, dense, self._dtype)
        indices = _empty(shape, dense, torch.int64) if self._is_indexed else None
        strides = input.stride() + dense
        kernel, table, items = self._job(self._pack_without_gate, shape, strides, dim, reverse, size)
        addresses = _pack_addresses(address, 0, 0, 0 if indices is None else indices.data_ptr(), 0)
        self._run(kernel, table, addresses, values.data_ptr(), 0, items)
        return values if indices is None else (values, indices)

    def _job(self, pack: Any, shape: Any, strides: Any, dim: int, reverse: bool, size: int) -> Any:
        """The kernel, its table, and the number of its items."""
        rank, lines = len(shape), size // shape[dim]
        has_columns = dim < rank - 1 and size >= _FEWEST_ACROSS
        if has_columns and 1 < shape[-1] < LANES_ACROSS:
            shape = _with_last_dims_merged(shape, strides, dim)
        if has_columns and shape[-1] >= LANES_ACROSS:
            width = min(shape[-1], MOST_COLUMNS)
            table = pack(rank, dim, reverse, False, width, 16, *shape, *strides)
            return self._across(), table, lines // shape[-1] * -(-shape[-1] // width)
        kernel = self._along("scan_short_lines" if are_short(shape[dim], lines) else "scan_lines")
        return kernel, pack(rank, dim, reverse, False, 1, 0, *shape, *strides), lines


def _with_last_dims_merged(shape: Any, strides: Any, dim: int) -> list[int]:
    """Pixels of 3 channels do not fill a vector, but their row does. The strides stay as they are."""
    rank, sizes = len(shape), list(shape)
    for at in range(rank - 2, dim, -1):
        if sizes[at] > 1 and strides[at::rank] != tuple(
            [sizes[-1] * one for one in strides[rank - 1 :: rank]]
        ):
            break
        sizes[at], sizes[-1] = 1, sizes[at] * sizes[-1]
    return sizes


def bind(loop: Loop, device: torch.device) -> Run:
    for_threads = functools.lru_cache(4)(functools.partial(_bind_for, loop))
    return lambda *addresses: for_threads(torch.get_num_threads())(addresses[:-1], addresses[-1])


def _bind_for(loop: Loop, threads: int) -> Run:
    lines, (threads, blocks, chunks, split) = loop.lines, loop.schedule(threads)
    name = "scan_columns" if loop.columns else "scan_chunks" if chunks > 1 else "scan_lines"
    name = "scan_short_lines" if name == "scan_lines" and are_short(lines.length, lines.count) else name
    is_dense = name.endswith("lines") and loop.has_many_dense_lines
    kernel = _compiled(name, Variant(lines.rule, lines.elements, loop.lanes_across), is_dense)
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
