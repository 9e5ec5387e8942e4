"""Runs launches with the Triton kernels, on a GPU or in the interpreter."""

import dataclasses
import functools
from collections.abc import Sequence

import torch

from kernellab.ops.attention.gpu import kernels, tiles
from kernellab.ops.attention.gpu.plan import SEQUENCES_PER_LISTER, Build, Launch
from kernellab.ops.attention.gpu.tile_sizes import ATTEND, Tile
from kernellab.ops.attention.walk import OUTPUT_GRADIENT, ROW_TERMS, Run
from kernellab.runtime.compat.torch_state import allocator
from kernellab.runtime.gpu import launch as launcher
from kernellab.runtime.gpu.variant import Kind, Variant, triton_dtype

LISTER = Variant(
    tiles.list_tiles,
    {
        "listing": "i64",
        "bounds": ("i64",) * 4,
        "steps": ("i64",) * 4,
        "sizes": ("i32",) * 3,
        "grid": ("i32",) * 4,
    },
    {},
    warps=8,
)


def bind(launches: tuple[Launch, ...], device: torch.device) -> Run:
    runs = [_bind(launch, device) for launch in launches]

    def run_all(operands: Sequence[int], bounds: Sequence[int], seed: int, first_stream: int) -> None:
        for run in runs:
            run(operands, bounds, seed, first_stream)

    return runs[0] if len(runs) == 1 else run_all


def _bind(launch: Launch, device: torch.device) -> Run:
    start = launcher.bind(variant_of(launch), (launch.programs,), launch.arguments, device)
    if launch.listing is None:
        return lambda operands, bounds, seed, first_stream: start(*operands, *bounds, seed, first_stream, 0)
    *_, sequences, _, _, _, slots = launch.listing
    list_tiles = launcher.bind(LISTER, (-(-sequences // SEQUENCES_PER_LISTER),), launch.listing, device)
    allocate = allocator((1 + 2 * slots,), (1,), torch.int32, device)

    def run(operands: Sequence[int], bounds: Sequence[int], seed: int, first_stream: int) -> None:
        listing = allocate()
        list_tiles(listing.data_ptr(), *bounds[:4])
        start(*operands, *bounds, seed, first_stream, listing.data_ptr())

    return run


def variant_of(launch: Launch) -> Variant:
    return _variant(launch.kernel, launch.build, launch.tile)


@functools.cache
def _variant(kernel: str, build: Build, tile: Tile) -> Variant:
    operands = OUTPUT_GRADIENT if kernel == ATTEND else ROW_TERMS + 1
    kinds: dict[str, Kind] = {
        "operands": ("i64",) * operands,
        "bounds": ("i64",) * 6,
        "extras": ("i64",) * 3,
        "strides": ("i64",) * 4 * operands,
        "steps": ("i64",) * 6,
        "sizes": ("i32",) * 8,
        "grid": ("i32",) * 5,
        "terms": ("i32", "i32", "fp32", "fp32"),
    }
    build = dataclasses.replace(
        build, dtype=triton_dtype(build.dtype), mask=build.mask and triton_dtype(build.mask)
    )
    return Variant(getattr(kernels, kernel), kinds, {"BUILD": build}, tile.warps, tile.stages, tile.registers)
