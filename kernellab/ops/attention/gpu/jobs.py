"""How a program finds its job: which tile, of which head, of which sequence."""

from typing import Any, NamedTuple

from kernellab.ops.attention.gpu import plan
from kernellab.ops.attention.operands import Sides
from kernellab.runtime.any_triton import tl, triton

_SORTED_TOGETHER = tl.constexpr(4096)
_LISTED = tl.constexpr(plan.SEQUENCES_PER_LISTER)


class Job(NamedTuple):
    slot: Any
    slots: Any
    sequence: Any
    """-1 in a slot that is not used."""
    head: Any
    rank: Any
    """Of the tile within its sequence."""


class Span(NamedTuple):
    """A sequence's tokens in query, key or value."""

    sequence: Any
    start: Any
    length: Any


class Margins(NamedTuple):
    """How many tokens stand before the first sequence, and how many after the last."""

    before: Any
    after: Any


@triton.jit
def _words(address: tl.tensor) -> tl.tensor:
    return address.to(tl.pointer_type(tl.int32))


@triton.jit
def read_listing(listing: tl.tensor, slot: tl.tensor) -> tl.tuple:
    """The slot's sequence, and its tile's rank there."""
    entry, used = _words(listing) + 1 + 2 * slot.to(tl.int64), slot < tl.load(_words(listing))
    return tl.where(used, tl.load(entry), -1), tl.where(used, tl.load(entry + 1), 0)


@triton.jit
def find_job(listing: tl.tensor, grid: tl.tuple) -> tl.tuple:
    """Neighbouring programs take the same tile of several heads.

    That is near enough to longest first, and still leaves the tiles of one head close enough in time to share
    its keys in the cache.
    """
    together, slots, tiles = grid.together.to(tl.uint32), grid.slots.to(tl.uint32), grid.tiles.to(tl.uint32)
    program = tl.program_id(0).to(tl.uint32)
    slot = program // together % slots
    head = program // together // slots * together + program % together
    sequence, rank = (slot // tiles).to(tl.int32), (slot % tiles).to(tl.int32)
    if listing != 0:
        sequence, rank = read_listing(listing, slot.to(tl.int32))
    return Job(slot.to(tl.int32), grid.slots, sequence, head.to(tl.int32), rank)


@triton.jit
def _span(bounds: tl.tuple, steps: tl.tuple, tokens: tl.tensor, sequence: tl.tensor) -> tl.tuple:
    """Without offsets, all tokens. Whatever the offsets and lengths hold, the span lies within the tokens."""
    place = _words(bounds.offsets) + sequence.to(tl.int64) * steps.offsets
    has_offsets = tl.where(bounds.offsets != 0, sequence, -1) >= 0
    start, stop = tl.load(place, has_offsets, 0), tl.load(place + steps.offsets, has_offsets, tokens)
    place = _words(bounds.lengths) + sequence.to(tl.int64) * steps.lengths
    length = tl.load(place, tl.where(bounds.lengths != 0, sequence, -1) >= 0, 0)
    length = tl.where(bounds.lengths != 0, length, stop - start)
    start = tl.minimum(tl.maximum(start, 0), tokens)
    return Span(sequence, start, tl.minimum(tl.maximum(length, 0), tokens - start))


@triton.jit
def find_spans(bounds: tl.tuple, steps: tl.tuple, sizes: tl.tuple, sequence: tl.tensor) -> tl.tuple:
    """Nothing is read for sequence -1."""
    query = _span(bounds.query, steps.query, sizes.queries, sequence)
    key = _span(bounds.key, steps.key, sizes.keys, sequence)
    value = _span(bounds.value, steps.value, sizes.value_rows, sequence)
    keys = tl.minimum(key.length, value.length)
    return Sides(query, Span(sequence, key.start, keys), Span(sequence, value.start, keys))


@triton.jit
def is_taken(grid: tl.tuple, spans: tl.tuple) -> tl.tensor:
    length = tl.maximum(spans.query.length, spans.key.length)
    return (spans.query.sequence >= 0) & (length >= grid.shortest) & (length <= grid.longest)


@triton.jit
def find_margins(bounds: tl.tuple, steps: tl.tuple, tokens: tl.tensor, sequences: tl.tensor) -> tl.tuple:
    """There are none if `sequences` is 0, or if lengths are given: then the host has zeroed everything."""
    offsets, wanted = _words(bounds.offsets), (sequences > 0) & (bounds.lengths == 0)
    first, last = tl.load(offsets, wanted, 0), tl.load(offsets + sequences * steps.offsets, wanted, tokens)
    return Margins(tl.minimum(tl.maximum(first, 0), tokens), tokens - tl.minimum(tl.maximum(last, 0), tokens))


@triton.jit
def _count_tiles(bounds: tl.tuple, steps: tl.tuple, cut: tl.tuple, numbers: tl.tensor) -> tl.tensor:
    sequence = tl.where(numbers < cut.sequences, numbers, -1)
    queries = _span(bounds.query, steps.query, cut.queries, sequence).length
    keys = _span(bounds.key, steps.key, cut.keys, sequence).length
    tiles = tl.cdiv(tl.where(cut.by_keys != 0, keys, queries), cut.rows)
    return tl.where((sequence >= 0) & (tl.maximum(queries, keys) >= cut.shortest), tiles, 0)


@triton.jit
def list_tiles(listing: tl.tensor, bounds: tl.tuple, steps: tl.tuple, cut: tl.tuple) -> None:
    """Write the number of tiles, and then each tile's sequence and rank in it, longest sequence first.

    This is Graham's longest-processing-time rule (1969), by an enumeration sort: a sequence's tiles follow
    those of all longer ones, which each program counts for itself. That compares every pair, so only a few
    thousand neighbours are sorted together.
    """
    mine = tl.program_id(0) * _LISTED + tl.arange(0, _LISTED)
    tiles = _count_tiles(bounds, steps, cut, mine)
    most = tl.max(tiles)
    if (most > 0) | (tl.program_id(0) == 0):
        ahead = tl.zeros([_LISTED], tl.int64)
        earlier, total = tl.zeros([512], tl.int64), tl.zeros([512], tl.int64)
        begin = tl.program_id(0) * _LISTED // _SORTED_TOGETHER * _SORTED_TOGETHER
        end = tl.where(
            tl.program_id(0) == 0, cut.sequences, tl.minimum(begin + _SORTED_TOGETHER, cut.sequences)
        )
        for first in range(0, end, 512):
            others = first + tl.arange(0, 512)
            theirs = _count_tiles(bounds, steps, cut, others)
            if first < begin:
                earlier += theirs
            elif first < begin + _SORTED_TOGETHER:
                before = theirs[None, :] + (others[None, :] < mine[:, None]) > tiles[:, None]
                ahead += tl.sum(tl.where(before, theirs[None, :], 0).to(tl.int64), 1)
            total += theirs
        ahead += tl.sum(earlier)
        tl.store(_words(listing), tl.minimum(tl.sum(total), cut.slots).to(tl.int32), tl.program_id(0) == 0)
        for first in range(0, most, 32):
            rank = first + tl.arange(0, 32)[None, :]
            slot = ahead[:, None] + rank
            listed = (rank < tiles[:, None]) & (slot < cut.slots)
            tl.store(_words(listing) + 1 + 2 * slot, mine[:, None], listed)
            tl.store(_words(listing) + 2 + 2 * slot, rank, listed)
