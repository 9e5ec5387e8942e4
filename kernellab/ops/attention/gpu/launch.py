"""Launches the kernels of `kernels.py`, on a GPU or in the interpreter."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch

from kernellab.ops.attention.gpu import jobs, kernels
from kernellab.ops.attention.gpu.plan import SEQUENCES_PER_LISTER, Cut, Extras, Grid, Kernel, Launch
from kernellab.ops.attention.operands import Bounds, Operands, Run, Sides, Sizes, Strides, Terms
from kernellab.runtime.compat.torch_state import allocator
from kernellab.runtime.gpu import launch as launcher
from kernellab.runtime.gpu.variant import Variant, triton_dtype


def all_of(fields: Any, kind: Any) -> Any:
    return fields._make([kind] * len(fields._fields))


_BOUNDS = all_of(Sides, all_of(Bounds, "i64"))
KINDS = {
    "addresses": all_of(Operands, "i64"),
    "bounds": _BOUNDS,
    "extras": all_of(Extras, "i64"),
    "strides": all_of(Operands, all_of(Strides, "i64")),
    "steps": _BOUNDS,
    "sizes": all_of(Sizes, "i32"),
    "grid": all_of(Grid, "i32"),
    "terms": all_of(Terms, "i32")._replace(scale="fp32", boost="fp32"),
}
_BOUNDS_AT = slice(len(Operands._fields), -2)

LISTER = Variant(
    jobs.list_tiles, {"listing": "i64", "bounds": _BOUNDS, "steps": _BOUNDS, "cut": all_of(Cut, "i32")}, {}, 8
)


def constants_of(kernel: Kernel) -> dict[str, Any]:
    dtype, mask = kernel.build.dtype, kernel.build.mask
    return {
        "BUILD": dataclasses.replace(
            kernel.build, dtype=triton_dtype(dtype), mask=mask and triton_dtype(mask)
        )
    }


@functools.cache
def variant_of(kernel: Kernel) -> Variant:
    function, tile = getattr(kernels, kernel.name), kernel.tile
    return Variant(function, KINDS, constants_of(kernel), tile.warps, tile.stages, tile.registers)


def launch_once(launch: Launch, addresses: Sequence[int], device: torch.device) -> None:
    """For a launch without a listing. Nothing is kept for a next time."""
    start = launcher.unbound(variant_of(launch.kernel), device)
    start((launch.programs, 1, 1), (*addresses, 0, *launch.arguments))


def bind(launches: Sequence[Launch], steps: Sequence[int], device: torch.device) -> Run:
    starts = [
        launcher.bind(variant_of(one.kernel), (one.programs,), one.arguments, device) for one in launches
    ]
    return in_turn(starts, [one.listing for one in launches], steps, device)


def in_turn(
    starts: Sequence[launcher.Launch], cuts: Sequence[Cut | None], steps: Sequence[int], device: torch.device
) -> Run:
    """Run bound kernels, each after the launch that lists its tiles, if it has one."""
    runs = [_with_listing(start, cut, steps, device) for start, cut in zip(starts, cuts, strict=True)]

    def run_all(addresses: Sequence[int]) -> None:
        for run in runs:
            run(addresses)

    return runs[0] if len(runs) == 1 else run_all


def _with_listing(start: launcher.Launch, cut: Cut | None, steps: Sequence[int], device: torch.device) -> Run:
    if cut is None:
        return lambda addresses: start(*addresses, 0)
    list_tiles = launcher.bind(LISTER, (-(-cut.sequences // SEQUENCES_PER_LISTER),), (*steps, *cut), device)
    allocate = allocator((1 + 2 * cut.slots,), (1,), torch.int32, device)

    def run(addresses: Sequence[int]) -> None:
        listing = allocate()
        list_tiles(listing.data_ptr(), *addresses[_BOUNDS_AT])
        start(*addresses, listing.data_ptr())

    return run
