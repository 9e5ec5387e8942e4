# ruff: noqa: SIM102  (An outer `if` is decided while compiling.)
"""The Triton kernel of the ladder's lower rungs, with a switch for each idea."""

import functools
import math
from typing import Any

import torch

from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.launch import Grid, unbound
from kernellab.runtime.gpu.variant import Variant

LOG2_E = tl.constexpr(math.log2(math.e))


@triton.jit
def attend_tile(
    out: tl.tensor,
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    tokens: tl.tensor,
    scale: tl.tensor,
    ON: tl.constexpr,
    DIM: tl.constexpr,
    CAUSAL: tl.constexpr,
) -> None:
    """FlashAttention-2 (Dao 2023, arXiv:2307.08691), for one tile of queries."""
    ROWS: tl.constexpr = ON.queries
    KEYS: tl.constexpr = ON.keys
    first = tl.program_id(0) * ROWS
    if ON.longest_first:
        first = tokens - ROWS - first
    queries = tl.load(rows_of(query, tokens, first, ROWS, DIM))
    peak, total = tl.full([ROWS], -float("inf"), tl.float32), tl.zeros([ROWS], tl.float32)
    weighted = tl.zeros([ROWS, DIM], tl.float32)

    stop = tokens
    if CAUSAL and ON.skip_hidden:
        stop = first + ROWS
    for block in range(0, stop, KEYS):
        keys = tl.load(rows_of(key, tokens, block, KEYS, DIM))
        values = tl.load(rows_of(value, tokens, block, KEYS, DIM))
        scores = tl.dot(queries, tl.trans(keys))
        if CAUSAL and not ON.mask_diagonal:
            scores = hide_future(scores, first, block)
        elif CAUSAL:
            if block + KEYS > first:
                scores = hide_future(scores, first, block)
        if ON.base_2:
            peak, decay, weights = powers_of_2(scores, peak, scale * LOG2_E)
        else:
            peak, decay, weights = powers_of_e(scores, peak, scale)
        total = total * decay + tl.sum(weights, 1)
        if ON.lazy_decay:
            if tl.min(decay) < 1:
                weighted *= decay[:, None]
        else:
            weighted *= decay[:, None]
        weighted = tl.dot(weights.to(tl.float16), values, weighted)
    tl.store(rows_of(out, tokens, first, ROWS, DIM), (weighted / total[:, None]).to(tl.float16))


@triton.jit
def rows_of(
    address: tl.tensor, tokens: tl.tensor, first: tl.tensor, ROWS: tl.constexpr, DIM: tl.constexpr
) -> tl.tensor:
    """Pointers to so many tokens of this program's head."""
    tensor = tl.multiple_of(address.to(tl.pointer_type(tl.float16)), 16)
    corner = tensor + (tl.program_id(1).to(tl.int64) * tokens + first) * DIM
    return corner + (tl.arange(0, ROWS)[:, None] * DIM + tl.arange(0, DIM)[None, :])


@triton.jit
def hide_future(scores: tl.tensor, first: tl.tensor, block: tl.tensor) -> tl.tensor:
    row = first + tl.arange(0, scores.shape[0])[:, None]
    column = block + tl.arange(0, scores.shape[1])[None, :]
    return tl.where(column <= row, scores, -float("inf"))


@triton.jit
def powers_of_e(scores: tl.tensor, peak: tl.tensor, scale: tl.tensor) -> tl.tuple:
    scores = scores * scale
    raised = tl.maximum(peak, tl.max(scores, 1))
    return raised, tl.exp(peak - raised), tl.exp(scores - raised[:, None])


@triton.jit
def powers_of_2(scores: tl.tensor, peak: tl.tensor, factor: tl.tensor) -> tl.tuple:
    raised = tl.maximum(peak, tl.max(scores, 1) * factor)
    return raised, tl.exp2(peak - raised), tl.exp2(scores * factor - raised[:, None])


def launch(
    switches: Any, dim: int, is_causal: bool, grid: Grid, arguments: tuple[float, ...], device: torch.device
) -> None:
    unbound(variant_of(switches, dim, is_causal), device)(grid, arguments)


@functools.cache
def variant_of(switches: Any, dim: int, is_causal: bool) -> Variant:
    kinds = {**dict.fromkeys(("out", "query", "key", "value"), "i64"), "tokens": "i32", "scale": "fp32"}
    constants = {"ON": switches, "DIM": dim, "CAUSAL": is_causal}
    return Variant(attend_tile, kinds, constants, switches.warps, switches.stages)
