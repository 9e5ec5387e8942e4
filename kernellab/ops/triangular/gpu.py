"""Runs a launch with the Triton kernels, on a GPU or in the interpreter."""

import functools

import torch
import triton.language as tl

from kernellab.ops.triangular import gpu_kernels
from kernellab.ops.triangular.plan_gpu import Launch
from kernellab.runtime.gpu import launch as launcher
from kernellab.runtime.gpu.variant import Kind, Variant
from kernellab.runtime.prepared import Run


def bind(launch: Launch, skip: int, device: torch.device) -> Run:
    start = launcher.bind(variant_of(launch), (launch.programs,), launch.dims + launch.scalars, device)
    return (lambda source, target: start(source, target + skip)) if skip else start


def variant_of(launch: Launch) -> Variant:
    return _variant(
        launch.kernel, launch.constants, launch.warps, launch.itemsize, launch.bits, len(launch.dims)
    )


@functools.cache
def _variant(
    name: str, constants: tuple[tuple[str, int], ...], warps: int, itemsize: int, bits: int, fields: int
) -> Variant:
    kernel = getattr(gpu_kernels, name)
    index = f"i{bits}"
    kinds: dict[str, Kind] = dict.fromkeys(kernel.arg_names[: kernel.arg_names.index("ITEM")], index)
    kinds.update(source="i64", target="i64", dims=(index,) * fields)
    return Variant(kernel, kinds, {"ITEM": getattr(tl, f"uint{8 * itemsize}"), **dict(constants)}, warps)
