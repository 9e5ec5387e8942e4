"""The pieces of the Triton kernels: finding a program's tile, loading and storing, masks and dropout.

Every kernel takes these tuples, and `BUILD`, the constants that it is compiled for:

- `operands`: their addresses, numbered as in `walk`; `strides`: four for each, in vectors.
- `bounds`: the addresses of the offsets and lengths of query, key and value, or 0; `steps`: their strides.
- `extras`: the address of the seed, the number of the first head, and the address of the list of tiles.
- `sizes`: the tokens of query, key and value, both head dims in vectors, the heads, the query heads to a
  key head, and the number of sequences if this launch is to zero the tokens outside them.
- `grid`: heads that run side by side, slots, slots to a sequence, and the range of lengths to take.
- `terms`: whether attention is causal, dropout's threshold, the scale, and dropout's boost.
"""

import math

from kernellab.ops.attention import walk
from kernellab.ops.attention.gpu import plan as plan_gpu
from kernellab.runtime.any_triton import tl, triton

QUERY, KEY, VALUE, MASK, OUTPUT, STATISTICS = map(tl.constexpr, range(walk.OUTPUT_GRADIENT))
DIM, VALUE_DIM, HEADS, GROUP, SEQUENCES = map(tl.constexpr, range(3, 8))
SEED, FIRST_STREAM, LISTING = map(tl.constexpr, range(3))
TOGETHER, SLOTS, TILES, SHORTEST, LONGEST = map(tl.constexpr, range(5))
LOG2_E = tl.constexpr(math.log2(math.e))
INFINITY = tl.constexpr(math.inf)
_FIRST_MIXER, _SECOND_MIXER = map(tl.constexpr, walk.MIXERS)
_SPARE_BITS = tl.constexpr(32 - walk.DROPOUT_BITS)
_WINDOW = tl.constexpr(4096)
_LISTED = tl.constexpr(plan_gpu.SEQUENCES_PER_LISTER)


@triton.jit
def _words(address: tl.tensor) -> tl.tensor:
    return address.to(tl.pointer_type(tl.int32))


@triton.jit
def span(
    bounds: tl.tuple, steps: tl.tuple, sizes: tl.tuple, SIDE: tl.constexpr, sequence: tl.tensor
) -> tl.tuple:
    """The first token and the length of a sequence of query, key or value. Without offsets, all tokens.

    Whatever the offsets and lengths hold, the span lies within the tokens. Nothing is read for sequence -1.
    """
    offsets, lengths, tokens = bounds[2 * SIDE], bounds[2 * SIDE + 1], sizes[SIDE]
    place = _words(offsets) + sequence.to(tl.int64) * steps[2 * SIDE]
    has_offsets = tl.where(offsets != 0, sequence, -1) >= 0
    start, stop = tl.load(place, has_offsets, 0), tl.load(place + steps[2 * SIDE], has_offsets, tokens)
    place = _words(lengths) + sequence.to(tl.int64) * steps[2 * SIDE + 1]
    length = tl.load(place, tl.where(lengths != 0, sequence, -1) >= 0, 0)
    length = tl.where(lengths != 0, length, stop - start)
    start = tl.minimum(tl.maximum(start, 0), tokens)
    return start, tl.minimum(tl.maximum(length, 0), tokens - start)


@triton.jit
def _count_tiles(
    bounds: tl.tuple, steps: tl.tuple, sizes: tl.tuple, grid: tl.tuple, numbers: tl.tensor
) -> tl.tensor:
    sequence = tl.where(numbers < sizes[2], numbers, -1)
    queries, keys = (
        span(bounds, steps, sizes, QUERY, sequence)[1],
        span(bounds, steps, sizes, KEY, sequence)[1],
    )
    tiles = tl.cdiv(tl.where(grid[0] == QUERY, queries, keys), grid[1])
    return tl.where((sequence >= 0) & (tl.maximum(queries, keys) >= grid[2]), tiles, 0)


@triton.jit
def list_tiles(
    listing: tl.tensor, bounds: tl.tuple, steps: tl.tuple, sizes: tl.tuple, grid: tl.tuple
) -> None:
    """Write the number of tiles, and then each tile's sequence and rank in it, longest sequence first.

    A sequence's tiles follow those of all longer ones, which each program counts for itself. That compares
    every pair, so it is done a window of sequences at a time. Here `sizes` is the tokens of query and key and
    the sequences, and `grid` is the side that is cut into tiles, their rows, the least length to take, and
    the slots.
    """
    mine = tl.program_id(0) * _LISTED + tl.arange(0, _LISTED)
    tiles = _count_tiles(bounds, steps, sizes, grid, mine)
    most = tl.max(tiles)
    if (most > 0) | (tl.program_id(0) == 0):
        ahead = tl.zeros([_LISTED], tl.int64)
        earlier, total = tl.zeros([512], tl.int64), tl.zeros([512], tl.int64)
        window = tl.program_id(0) * _LISTED // _WINDOW * _WINDOW
        end = tl.where(tl.program_id(0) == 0, sizes[2], tl.minimum(window + _WINDOW, sizes[2]))
        for first in range(0, end, 512):
            others = first + tl.arange(0, 512)
            theirs = _count_tiles(bounds, steps, sizes, grid, others)
            if first < window:
                earlier += theirs
            elif first < window + _WINDOW:
                before = theirs[None, :] + (others[None, :] < mine[:, None]) > tiles[:, None]
                ahead += tl.sum(tl.where(before, theirs[None, :], 0).to(tl.int64), 1)
            total += theirs
        ahead += tl.sum(earlier)
        tl.store(_words(listing), tl.minimum(tl.sum(total), grid[3]).to(tl.int32), tl.program_id(0) == 0)
        for first in range(0, most, 32):
            rank = first + tl.arange(0, 32)[None, :]
            slot = ahead[:, None] + rank
            listed = (rank < tiles[:, None]) & (slot < grid[3])
            tl.store(_words(listing) + 1 + 2 * slot, mine[:, None], listed)
            tl.store(_words(listing) + 2 + 2 * slot, rank, listed)


@triton.jit
def is_taken(grid: tl.tuple, sequence: tl.tensor, queries: tl.tensor, keys: tl.tensor) -> tl.tensor:
    length = tl.maximum(queries, keys)
    return (sequence >= 0) & (length >= grid[SHORTEST]) & (length <= grid[LONGEST])


@triton.jit
def find_tile(listing: tl.tensor, grid: tl.tuple) -> tl.tuple:
    """This program's slot, sequence and head, and its tile's rank. An unused slot has sequence -1.

    Neighbours take the same tile of several heads. That is near enough to longest first, and still leaves
    the tiles of one head close enough in time to share its keys in the cache.
    """
    together, slots, tiles = (
        grid[TOGETHER].to(tl.uint32),
        grid[SLOTS].to(tl.uint32),
        grid[TILES].to(tl.uint32),
    )
    program = tl.program_id(0).to(tl.uint32)
    slot = program // together % slots
    head = program // together // slots * together + program % together
    sequence, rank = (slot // tiles).to(tl.int32), (slot % tiles).to(tl.int32)
    if listing != 0:
        entry = _words(listing) + 1 + 2 * slot.to(tl.int64)
        used = slot.to(tl.int32) < tl.load(_words(listing))
        sequence, rank = tl.where(used, tl.load(entry), -1), tl.where(used, tl.load(entry + 1), 0)
    return slot.to(tl.int32), sequence, head.to(tl.int32), rank


@triton.jit
def matrix(
    operands: tl.tuple, strides: tl.tuple, AT: tl.constexpr, place: tl.tuple, BUILD: tl.constexpr
) -> tl.tuple:
    """A pointer to `place`, which is a sequence, head and token, and the strides of rows and columns."""
    DTYPE: tl.constexpr = BUILD.mask if AT == MASK and BUILD.mask is not None else BUILD.dtype
    VECTOR: tl.constexpr = BUILD.mask_vector if AT == MASK else BUILD.vector
    offset = place[0] * strides[4 * AT] + place[1] * strides[4 * AT + 1] + place[2] * strides[4 * AT + 2]
    pointer = operands[AT].to(tl.pointer_type(DTYPE))
    if VECTOR > 1:
        found = tl.multiple_of(pointer, 16) + offset * VECTOR, strides[4 * AT + 2].to(tl.int32) * VECTOR, 1
    else:
        found = pointer + offset, strides[4 * AT + 2], strides[4 * AT + 3]
    return found


@triton.jit
def planes(operands: tl.tuple, strides: tl.tuple, AT: tl.constexpr, place: tl.tuple) -> tl.tuple:
    """Pointers to the two numbers that an operand holds for each query."""
    first = operands[AT].to(tl.pointer_type(tl.float32))
    first += place[0] * strides[4 * AT] + place[1] * strides[4 * AT + 1] + place[2]
    return first, first + strides[4 * AT + 3]


@triton.jit
def _tile(
    source: tl.tuple,
    first: tl.tensor,
    length: tl.tensor,
    dim: tl.tensor,
    ROWS: tl.constexpr,
    BUILD: tl.constexpr,
) -> tl.tuple:
    rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, BUILD.columns)[None, :]
    pointers = source[0] + first.to(tl.int64) * source[1] + (rows * source[1] + columns * source[2])
    return pointers, (rows < length - first) & (columns < dim * BUILD.vector)


@triton.jit
def load_rows(
    source: tl.tuple,
    first: tl.tensor,
    length: tl.tensor,
    dim: tl.tensor,
    ROWS: tl.constexpr,
    BUILD: tl.constexpr,
) -> tl.tensor:
    """A tile of a matrix of `length` rows, with zeros outside it."""
    pointers, inside = _tile(source, first, length, dim, ROWS, BUILD)
    return tl.load(pointers, inside, 0.0)


@triton.jit
def bulk_source(
    source: tl.tuple,
    length: tl.tensor,
    dim: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BUILD: tl.constexpr,
) -> tl.tensor_descriptor:
    """The matrix as Hopper's copy engine takes it. Its tiles, too, have zeros outside the matrix."""
    shape = [tl.maximum(length, 1), dim * BUILD.vector]
    return tl.make_tensor_descriptor(source[0], shape, [source[1], 1], [ROWS, COLUMNS])


@triton.jit
def store_rows(
    target: tl.tuple,
    first: tl.tensor,
    length: tl.tensor,
    dim: tl.tensor,
    tile: tl.tensor,
    BUILD: tl.constexpr,
) -> None:
    pointers, inside = _tile(target, first, length, dim, BUILD.owned, BUILD)
    tl.store(pointers, tile.to(pointers.dtype.element_ty), inside)


@triton.jit
def outside(bounds: tl.tuple, steps: tl.tuple, sizes: tl.tuple, SIDE: tl.constexpr) -> tl.tuple:
    """How many tokens stand before the first sequence, and how many after the last."""
    offsets, sequences, tokens = _words(bounds[2 * SIDE]), sizes[SEQUENCES], sizes[SIDE]
    wanted = (sequences > 0) & (bounds[2 * SIDE + 1] == 0)
    first = tl.load(offsets, wanted, 0)
    last = tl.load(offsets + sequences * steps[2 * SIDE], wanted, tokens)
    return tl.minimum(tl.maximum(first, 0), tokens), tokens - tl.minimum(tl.maximum(last, 0), tokens), tokens


@triton.jit
def zero_outside(
    target: tl.tuple, edges: tl.tuple, dim: tl.tensor, slot: tl.tensor, slots: tl.tensor, BUILD: tl.constexpr
) -> None:
    """Zero this slot's share of the rows that `outside` counted, which are seldom any."""
    before, after, tokens = edges
    if (before > 0) | (after > 0):
        zeros = tl.zeros([tl.constexpr(BUILD.owned), tl.constexpr(BUILD.columns)], target[0].dtype.element_ty)
        for tile in range(slot, tl.cdiv(tl.maximum(before, after), BUILD.owned), slots):
            first = tl.cast(tile * BUILD.owned, tl.int64)
            store_rows(target, first, before, dim, zeros, BUILD)
            store_rows(target, tokens - after + first, tokens, dim, zeros, BUILD)


@triton.jit
def product(left: tl.tensor, right: tl.tensor, onto: tl.tensor, BUILD: tl.constexpr) -> tl.tensor:
    """Summed in float32, of factors in the dtype of `right`."""
    left = left.to(right.dtype)
    if BUILD.widen:
        left, right = left.to(tl.float32), right.to(tl.float32)
    return tl.dot(left, right, onto, input_precision=BUILD.precision)


@triton.jit
def is_visible(rows: tl.tensor, columns: tl.tensor, keys: tl.tensor, causal: tl.tensor) -> tl.tensor:
    return columns < tl.where(causal != 0, tl.minimum(rows + 1, keys), keys)


@triton.jit
def add_mask(
    scores: tl.tensor,
    mask: tl.tuple,
    rows: tl.tensor,
    columns: tl.tensor,
    lengths: tl.tuple,
    BUILD: tl.constexpr,
) -> tl.tensor:
    if BUILD.mask is not None:
        inside = (rows < lengths[0]) & (columns < lengths[1] // BUILD.mask_vector * BUILD.mask_vector)
        given = tl.load(mask[0] + rows.to(tl.int64) * mask[1] + columns * mask[2], inside, 0)
        if BUILD.mask == tl.uint8:
            scores = tl.where(given != 0, scores, -INFINITY)
        else:
            scores += given.to(tl.float32)
    return scores


@triton.jit
def _mix(bits: tl.tensor) -> tl.tensor:
    bits = (bits ^ (bits >> 16)) * _FIRST_MIXER
    bits = (bits ^ (bits >> 13)) * _SECOND_MIXER
    return bits ^ (bits >> 16)


@triton.jit
def random_stream(extras: tl.tuple, sizes: tl.tuple, sequence: tl.tensor, head: tl.tensor) -> tl.tuple:
    seed = extras[SEED].to(tl.pointer_type(tl.uint32))
    number = (extras[FIRST_STREAM] + sequence.to(tl.int64) * sizes[HEADS] + head).to(tl.uint32)
    return _mix(tl.load(seed) + number), tl.load(seed + 1)


@triton.jit
def is_kept(stream: tl.tuple, rows: tl.tensor, columns: tl.tensor, drop_below: tl.tensor) -> tl.tensor:
    bits = _mix(_mix(stream[0] + rows.to(tl.uint32)) ^ _mix(stream[1] + columns.to(tl.uint32)))
    return (bits >> _SPARE_BITS).to(tl.int32) >= drop_below
