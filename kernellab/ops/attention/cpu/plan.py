"""The record that the CPU kernels read, and how their work is shared among threads."""

import functools
import operator
import struct
from typing import Any, NamedTuple

import numpy as np
import torch

from kernellab.ops.attention.operands import (
    NO_LIMIT,
    Bounds,
    Geometry,
    Operands,
    Sides,
    Sizes,
    Strides,
    Terms,
)

QUERY_TILE = 16
"""Queries that are worked on together, one to a vector lane."""
QUERY_BLOCK = 16 * QUERY_TILE
"""The most queries that share one copy of each tile of keys."""
KEY_TILE = 96
"""Keys that stay in the cache while a block's tiles of queries pass over them."""
FEW_QUERIES = QUERY_TILE // 2
"""Up to this many in a tile, a vector holds their scores for several keys."""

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
_KEYS_PER_PART = 8 * KEY_TILE
"""Whole tiles, so that caches with as many tiles have the same parts, and can share a loop."""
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
        ("parts", np.int64),
        ("stacked", np.int64),  # The heads whose lone queries stand for a ragged sequence's, or 1.
        ("scratch_bytes", np.int64),
        ("shared_bytes", np.int64),
    ]
)
"""If keys are cut into parts, a count of each head's finished parts follows it."""
_pack = struct.Struct(f"{_STRIDES + 6 + len(Sizes._fields) + 4}q2d8q").pack


class Loop(NamedTuple):
    is_backward: bool
    fixed: bytes
    """`CALL`, from its strides on."""
    block_queries: int
    parts: int
    """Into which a head's keys are cut."""
    scratch_bytes: int
    """For each thread."""
    shared_bytes: int
    """For the sums of all parts."""
    most_threads: int


def plan_loop(geometry: Geometry) -> Loop:
    stacked = 1
    if geometry.sizes.group > 1 and _shares_keys(geometry):
        stacked = geometry.sizes.group if geometry.is_ragged else 1
        geometry = _with_groups_as_queries(geometry)
    dtype, mask, strides, _, _, steps, sizes, is_ragged, longest_query, longest_key, terms, _, _ = geometry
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
    parts, shared_bytes, most_queries = 1, 0, min(sizes.queries, longest_query)
    if most_queries <= QUERY_TILE and not is_backward:
        parts = min(_FEWEST_ITEMS // (sequences * heads), longest_key // _KEYS_PER_PART) or 1
    if parts > 1:
        shared_bytes = sequences * heads * parts * 4 * (2 * QUERY_TILE + most_queries * columns)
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
        *(_KINDS[dtype], _KINDS[mask], block, items_per_claim, parts, stacked, scratch_bytes, shared_bytes),
    )
    fixed += bytes(8 * sequences * heads if parts > 1 else 0)
    most_threads = products // _PRODUCTS_PER_THREAD or 1
    return Loop(is_backward, fixed, block, parts, scratch_bytes, shared_bytes, most_threads)


def _shares_keys(geometry: Geometry) -> bool:
    """Whether each head has a lone query, and its position plays no part that the kernel cannot take over."""
    terms = geometry.terms
    if min(geometry.sizes.queries, geometry.longest_query) != 1 or terms.drop_below:
        return False
    if geometry.is_ragged:
        return not geometry.is_backward
    return not terms.causal and min(terms.left, terms.right) == NO_LIMIT


def _with_groups_as_queries(geometry: Geometry) -> Geometry:
    """The lone queries of heads that share their keys become one head's queries, and read the keys once."""
    sizes, strides = geometry.sizes, list(geometry.strides)
    for at, name in zip(range(0, len(strides), 4), Operands._fields, strict=False):
        if not name.startswith(("key", "value")):
            own = Strides(*strides[at : at + 4])
            sequence = own.token if geometry.is_ragged else own.sequence  # See `find_head`.
            strides[at : at + 4] = own._replace(
                sequence=sequence, head=own.head * sizes.group, token=own.head
            )
    regrouped = sizes._replace(queries=sizes.queries * sizes.group, heads=sizes.heads // sizes.group, group=1)
    return geometry._replace(strides=tuple(strides), sizes=regrouped, longest_query=sizes.group)


@functools.cache
def _itemsizes(dtype: torch.dtype, mask: torch.dtype | None) -> tuple[int, ...]:
    """One for each stride."""
    each = Operands._make([dtype.itemsize] * len(Operands._fields))
    each = each._replace(mask=mask.itemsize if mask else 0, statistics=4, row_terms=4)
    return tuple(itemsize for itemsize in each for _ in Strides._fields)
