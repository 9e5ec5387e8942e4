"""Launches `decode` and `merge`, with a plan or without."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from kernellab.ops.attention.gpu.decoding import kernels
from kernellab.ops.attention.gpu.decoding.plan import Decoder, Decoding, Split
from kernellab.ops.attention.gpu.launch import KINDS, all_of, constants_of
from kernellab.ops.attention.operands import Run
from kernellab.runtime.compat.torch_state import allocator, quick_empty
from kernellab.runtime.gpu import launch as launcher
from kernellab.runtime.gpu.variant import Variant

_KINDS = {
    **dict(("partials", "i64") if name == "extras" else (name, kind) for name, kind in KINDS.items()),
    "split": all_of(Split, "i32"),
}
_BEFORE_DROPOUT = slice(-2)


@functools.cache
def variants_of(decoder: Decoder) -> tuple[Variant, Variant]:
    tile, early = decoder.kernel.tile, decoder.starts_early
    constants = {**constants_of(decoder.kernel), "EARLY": early}
    return (
        Variant(kernels.decode, _KINDS, constants, tile.warps, tile.stages, starts_early=early),
        Variant(kernels.merge, _KINDS, constants, warps=2, stages=1, starts_early=early),
    )


@functools.cache
def _unbound(decoder: Decoder, device: torch.device) -> Any:
    """Both are compiled at once, lest a growing cache stall when it is first cut into parts."""
    return *(launcher.unbound(variant, device) for variant in variants_of(decoder)), quick_empty(device)


def launch_once(plan: Decoding, addresses: Sequence[int], device: torch.device) -> None:
    decode, merge, empty = _unbound(plan.decoder, device)
    if not plan.merged_rows:
        decode((plan.programs, 1, 1), (*addresses[_BEFORE_DROPOUT], 0, *plan.arguments))
        return
    partials = empty((plan.partial_words,), (1,), torch.float32)
    arguments = (*addresses[_BEFORE_DROPOUT], partials.data_ptr(), *plan.arguments)
    decode((plan.programs, 1, 1), arguments)
    merge((plan.merged_rows, 1, 1), arguments)


def bind(plan: Decoding, device: torch.device) -> Run:
    decode, merge = (
        launcher.bind(variant, (programs,), plan.arguments, device)
        for variant, programs in zip(
            variants_of(plan.decoder), (plan.programs, plan.merged_rows), strict=True
        )
    )
    if not plan.merged_rows:
        return lambda addresses: decode(*addresses[_BEFORE_DROPOUT], 0)
    allocate = allocator((plan.partial_words,), (1,), torch.float32, device)

    def run(addresses: Sequence[int]) -> None:
        partials = allocate()
        leading = (*addresses[_BEFORE_DROPOUT], partials.data_ptr())
        decode(*leading)
        merge(*leading)

    return run
