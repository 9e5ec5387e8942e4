"""The table that the CPU kernels read, and how their work is shared among threads."""

import struct
from typing import NamedTuple

import numpy as np
import torch

from kernellab.ops.attention.problem import Options, Problem
from kernellab.ops.attention.storage import Integers
from kernellab.ops.attention.walk import MASK, ROW_TERMS, Walk

PANEL = 16
"""Queries that are worked on together, one to a vector lane."""
CHUNK = 16 * PANEL
"""The most queries that share one copy of each block of keys."""
FEW_QUERIES = 3
"""Up to this many in a panel, each score is a dot product of its own."""
BLOCK = 96
"""Keys that stay in the cache while a chunk's panels pass over them."""

FLOAT32, FLOAT16, BFLOAT16, BOOL, NO_MASK = range(5)
_KINDS = {torch.float32: FLOAT32, torch.float16: FLOAT16, torch.bfloat16: BFLOAT16, torch.bool: BOOL}

# The table: these fields, then the tokens of query, key and value, the steps, and four strides an operand.
SEQUENCES, HEADS, GROUP, DIM, VALUE_DIM, KIND, MASK_KIND, CAUSAL = range(8)
DROP_BELOW, SCALE, BOOST, GRAIN, SCRATCH_BYTES, CHUNK_QUERIES, TOKENS = range(8, 15)
STEPS = TOKENS + 3
STRIDES = STEPS + 6

# What changes between calls: the operands' addresses, and then these.
BOUNDS = ROW_TERMS + 1
SEED, FIRST_STREAM, TICKETS = range(BOUNDS + 6, BOUNDS + 9)

_PRODUCTS_PER_THREAD = 200_000
_FEWEST_ITEMS = 16
_PRODUCTS_PER_CLAIM = 1_000_000


class Loop(NamedTuple):
    table: Integers
    most_threads: int


def plan_loop(problem: Problem, options: Options, walk: Walk) -> Loop:
    heads, mask = problem.heads, walk.operands[MASK]
    columns = sum(-(-dim // PANEL) * PANEL for dim in (problem.dim, problem.value_dim))
    queries, keys = (
        tokens if problem.sequences is None else tokens // max(walk.sequences, 1)
        for tokens in problem.tokens[:2]
    )
    products = walk.sequences * heads * max(queries, PANEL) * max(keys, PANEL) * columns
    chunk = CHUNK
    while chunk > 2 * PANEL and walk.sequences * heads * -(-queries // chunk) < _FEWEST_ITEMS:
        chunk //= 2
    if walk.is_backward:
        items, rows = walk.sequences * problem.shared_heads, 3 * CHUNK + BLOCK + walk.longest_key
    else:
        items, rows = walk.sequences * heads * max(-(-queries // chunk), 1), CHUNK + PANEL + BLOCK
    # Threads claim several small items at once, but only where none of them can turn out to be large.
    largest = min(walk.longest_query, CHUNK) * walk.longest_key * columns
    grain = max(1, min(_PRODUCTS_PER_CLAIM // max(largest, 1), items // 256))
    scratch_bytes = 4 * (rows * columns + 3 * BLOCK * PANEL + 4 * CHUNK)
    byte_strides = [
        stride * operand.dtype.itemsize if operand else 0
        for operand, strides in zip(walk.operands, walk.strides, strict=True)
        for stride in strides
    ]
    fields = (
        *(walk.sequences, heads, heads // problem.shared_heads, problem.dim, problem.value_dim),
        *(_KINDS[problem.dtype], _KINDS[mask.dtype] if mask else NO_MASK, options.is_causal, walk.drop_below),
        *struct.unpack("2q", struct.pack("2d", problem.scale, walk.boost)),
        *(grain, scratch_bytes, chunk, *problem.tokens, *walk.steps, *byte_strides),
    )
    return Loop(np.array(fields, np.int64), max(1, products // _PRODUCTS_PER_THREAD))
