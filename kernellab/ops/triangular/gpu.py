"""Runs a launch with the Triton kernels, on a GPU or in the interpreter."""

import functools
import itertools

import torch

from kernellab.ops.triangular import gpu_kernels
from kernellab.ops.triangular.plan_gpu import Launch
from kernellab.runtime.any_triton import tl
from kernellab.runtime.gpu import launch as launcher
from kernellab.runtime.gpu.variant import Kind, Variant
from kernellab.runtime.prepared import Run


def bind(launch: Launch, skip: int, device: torch.device) -> Run:
    fixed = [*itertools.chain(*launch.tuples), *launch.scalars]
    start = launcher.bind(variant_of(launch), (launch.programs,), fixed, device)
    return (lambda source, target: start(source, target + skip)) if skip else start


def variant_of(launch: Launch) -> Variant:
    lengths = tuple(map(len, launch.tuples))
    return _variant(launch.kernel, launch.constants, launch.warps, launch.itemsize, launch.bits, lengths)


@functools.cache
def _variant(
    name: str,
    constants: tuple[tuple[str, int], ...],
    warps: int,
    itemsize: int,
    bits: int,
    lengths: tuple[int, ...],
) -> Variant:
    kernel = getattr(gpu_kernels, name)
    index = f"i{bits}"
    kinds: dict[str, Kind] = dict.fromkeys(kernel.arg_names[: kernel.arg_names.index("ITEM")], index)
    kinds.update(source="i64", target="i64")
    kinds.update(zip(kernel.arg_names[2:], ((index,) * length for length in lengths), strict=False))
    return Variant(
        kernel, kinds, {"ITEM": getattr(tl, f"uint{8 * itemsize}"), **dict(constants)}, warps, stages=1
    )
