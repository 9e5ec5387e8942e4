"""The record that the CPU kernels read, and how their work is shared among threads."""

import functools
import operator
import struct
from typing import Any, NamedTuple

import numpy as np
import torch

from kernellab.ops.attention.operands import Bounds, Geometry, Operands, Sides, Sizes, Strides, Terms

QUERY_TILE = 16
"""Queries that are worked on together, one to a vector lane."""
QUERY_BLOCK = 16 * QUERY_TILE
"""The most queries that share one copy of each tile of keys."""
KEY_TILE = 96
"""Keys that stay in the cache while a block's tiles of queries pass over them."""
FEW_QUERIES = 3
"""Up to this many in a tile, each score is a dot product of its own."""

FLOAT32, FLOAT16, BFLOAT16, BOOL, NO_MASK = range(5)
_KINDS = {
    torch.float32: FLOAT32,
    torch.float16: FLOAT16,
    torch.bfloat16: BFLOAT16,
    torch.bool: BOOL,
    None: NO_MASK,
}

_PRODUCTS_PER_THREAD = 200_000
_FEWEST_ITEMS = 16
_PRODUCTS_PER_CLAIM = 1_000_000
_STRIDES = 4 * len(Operands._fields)


def _record(fields: Any, each: Any = np.int64) -> np.dtype[Any]:
    return np.dtype([(name, each) for name in fields._fields])


CALL = np.dtype(
    [
        ("claimed", np.int64),  # The items that threads have taken so far.
        ("addresses", _record(Operands)),
        ("bounds", _record(Sides, _record(Bounds))),
        ("seed", np.int64),
        ("first_head", np.int64),
        # The rest is the same on every run of a plan.
        ("strides", _record(Operands, _record(Strides))),  # In bytes.
        ("steps", _record(Sides, _record(Bounds))),
        ("sizes", _record(Sizes)),
        ("terms", [(name, np.float64 if name in ("scale", "boost") else np.int64) for name in Terms._fields]),
        ("kind", np.int64),
        ("mask_kind", np.int64),
        ("block_queries", np.int64),
        ("items_per_claim", np.int64),
        ("scratch_bytes", np.int64),
    ]
)
_pack = struct.Struct(f"{_STRIDES + 6 + len(Sizes._fields) + 4}q2d5q").pack


class Loop(NamedTuple):
    is_backward: bool
    fixed: bytes
    """`CALL`, from its strides on."""
    block_queries: int
    scratch_bytes: int
    """For each thread."""
    most_threads: int


def plan_loop(geometry: Geometry) -> Loop:
    dtype, mask, strides, _, _, steps, sizes, is_ragged, longest_query, longest_key, terms, _ = geometry
    queries, keys, _, dim, value_dim, heads, group, sequences = sizes
    if is_ragged:
        queries, keys = queries // sequences, keys // sequences
    columns = dim + -dim % QUERY_TILE + value_dim + -value_dim % QUERY_TILE
    products = sequences * heads * max(queries, QUERY_TILE) * max(keys, QUERY_TILE) * columns
    block = QUERY_BLOCK
    while block > 2 * QUERY_TILE and sequences * heads * -(-queries // block) < _FEWEST_ITEMS:
        block //= 2
    if is_backward := geometry.is_backward:
        items, rows = sequences * heads // group, 3 * QUERY_BLOCK + KEY_TILE + longest_key
    else:
        items, rows = sequences * heads * -(-queries // block), QUERY_BLOCK + QUERY_TILE + KEY_TILE
    # Threads claim several small items at once, but only where none of them can turn out to be large.
    largest = min(longest_query, QUERY_BLOCK) * longest_key * columns
    items_per_claim = min(_PRODUCTS_PER_CLAIM // (largest or 1), items // 256) or 1
    scratch_bytes = 4 * (rows * columns + 3 * KEY_TILE * QUERY_TILE + 4 * QUERY_BLOCK)
    fixed = _pack(
        *map(operator.mul, strides, _itemsizes(dtype, mask)),
        *(0,) * (_STRIDES - len(strides)),
        *steps,
        *sizes,
        *terms,
        *(_KINDS[dtype], _KINDS[mask], block, items_per_claim, scratch_bytes),
    )
    return Loop(is_backward, fixed, block, scratch_bytes, products // _PRODUCTS_PER_THREAD or 1)


@functools.cache
def _itemsizes(dtype: torch.dtype, mask: torch.dtype | None) -> tuple[int, ...]:
    """One for each stride."""
    each = Operands._make([dtype.itemsize] * len(Operands._fields))
    each = each._replace(mask=mask.itemsize if mask else 0, statistics=4, row_terms=4)
    return tuple(itemsize for itemsize in each for _ in Strides._fields)
