"""Runs a launch with the Triton kernel, on a GPU or in the interpreter."""

import functools
import itertools
from typing import Any

import torch

from kernellab.ops.scan.gpu.kernels import scan_chunks
from kernellab.ops.scan.gpu.plan import Kernel, Launch
from kernellab.ops.scan.gpu.plan_paths import field_dtypes, words_in
from kernellab.ops.scan.gpu.plan_sides import Side
from kernellab.ops.scan.gpu.rules import functions_of
from kernellab.ops.scan.gpu.walk import walk_lines
from kernellab.runtime.any_triton import tl
from kernellab.runtime.boxes import argument_lengths
from kernellab.runtime.gpu import launch as launcher
from kernellab.runtime.gpu.scratch import zeroed_words
from kernellab.runtime.gpu.variant import Constants, Kind, Variant, triton_dtype
from kernellab.runtime.prepared import Run


def bind(launch: Launch, device: torch.device) -> Run:
    """A function of the addresses of both sources and the indices, and of the target's."""
    start = launcher.bind(variant_of(launch.kernel), (launch.programs,), launch.arguments, device)
    if not launch.scratch_words:
        return lambda addresses, target: start(*addresses, target, 0)
    new_scratch = zeroed_words(launch.scratch_words, device)

    def run(addresses: Any, target: int) -> None:
        scratch = new_scratch()
        start(*addresses, target, scratch.data_ptr())

    return run


@functools.cache
def variant_of(kernel: Kernel) -> Variant:
    index, tile = f"i{kernel.bits}", kernel.tile
    function = walk_lines if kernel.walks else scan_chunks
    names = function.arg_names[: function.arg_names.index("RULE")]
    kinds: dict[str, Kind] = dict.fromkeys(names, index)
    kinds.update(dict.fromkeys(names[: names.index("scratch") + 1], "i64"))
    lengths = (
        argument_lengths(*kernel.rooms) if kernel.walks else (3, *(1 + 3 * room for room in kernel.rooms))
    )
    kinds.update(zip(names[-len(lengths) :], ((index,) * length for length in lengths), strict=True))
    shape = {name: getattr(tile, name) for name in ("run", "groups", "rows", "columns", "fan", "narrow")}
    fenced = tile.narrow or kernel.source.by_rows or kernel.target.by_rows
    constants = {
        "RULE": _rule(kernel),
        "TILE": Constants(**shape, segmented=kernel.segmented, flipped=kernel.flipped, fenced=fenced),
        "SOURCE": _side(kernel.source),
        "TARGET": _side(kernel.target),
    }
    return Variant(function, kinds, constants, tile.warps, stages=1, registers=tile.registers)


def _rule(kernel: Kernel) -> Constants:
    rule = kernel.rule
    fields = field_dtypes(rule, kernel.target.dtype, kernel.bits, kernel.segmented)
    return Constants(
        **functions_of(rule, kernel.segmented),
        dtypes=tuple(tl.int1 if dtype == torch.bool else triton_dtype(dtype) for dtype in fields),
        identity=(*rule.identity_in(fields[0]), 0),
        starts=tuple(itertools.accumulate((words_in([dtype]) for dtype in fields), initial=0)),
        words=words_in(fields),
        sources=rule.sources,
        indexed=rule.indexed,
    )


def _side(side: Side) -> Constants:
    stored = {"dtype": triton_dtype(side.dtype.to_real()), "parts": 1 + side.dtype.is_complex}
    return Constants(**{**side._asdict(), **stored}, is_bool=side.dtype == torch.bool)
