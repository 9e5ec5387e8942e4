"""Runs a launch with the Triton kernels, on a GPU or in the interpreter."""

import functools
from typing import Any

import torch

from kernellab.ops.triangular.gpu import kernels
from kernellab.ops.triangular.gpu.plan import Launch
from kernellab.runtime.any_triton import tl
from kernellab.runtime.gpu import launch as launcher
from kernellab.runtime.gpu.variant import Kind, Variant
from kernellab.runtime.plans import Run
from kernellab.runtime.tuples import leaves, map_leaves


def bind(launch: Launch, skip: int, device: torch.device) -> Run:
    fixed = [*leaves(launch.tuples), *launch.scalars]
    start = launcher.bind(variant_of(launch), (launch.programs,), fixed, device)
    return (lambda source, target: start(source, target + skip)) if skip else start


def variant_of(launch: Launch) -> Variant:
    index = f"i{launch.bits}"
    tuples = map_leaves(lambda _: index, launch.tuples)
    return _variant(launch.kernel, launch.constants, launch.warps, launch.itemsize, index, tuples)


@functools.cache
def _variant(
    name: str, constants: tuple[tuple[str, int], ...], warps: int, itemsize: int, index: str, tuples: Any
) -> Variant:
    kernel = getattr(kernels, name)
    kinds: dict[str, Kind] = dict.fromkeys(kernel.arg_names[: kernel.arg_names.index("ITEM")], index)
    kinds.update(source="i64", target="i64")
    kinds.update(zip(kernel.arg_names[2:], tuples, strict=False))
    return Variant(
        kernel, kinds, {"ITEM": getattr(tl, f"uint{8 * itemsize}"), **dict(constants)}, warps, stages=1
    )
