"""Choosing tiles and a schedule for the Triton kernels.

A program owns one tile of one head of one sequence, and passes over the tiles of the other side. It owns
queries in the forward pass and for the query's gradient, and keys for the other two gradients.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from kernellab.ops.attention.problem import Options, Problem
from kernellab.ops.attention.walk import MASK, ROW_TERMS, STATISTICS, Walk
from kernellab.runtime.layout import ALIGNMENT

ATTEND, QUERY_GRADIENTS, KEY_GRADIENTS = "attend", "query_gradients", "key_gradients"
TINY, MEDIUM, LONG = range(3)

SEQUENCES_PER_LISTER = 32
_TINY_LENGTH = 32
_MEDIUM_LENGTH = 256
_WORTH_A_LAUNCH = 2048
_MOST_HEADS_TOGETHER = 16
_FARTHEST_NEAR_STRIDE = 2**22
_NO_LIMIT = 2**31 - 1


class Card(NamedTuple):
    capability: int
    shared_bytes: int
    """The most that one program can have."""


H100 = Card(90, 227 << 10)


class Tile(NamedTuple):
    owned: int
    passing: int
    warps: int
    stages: int
    registers: int | None = None


@dataclass(frozen=True)
class Build:
    """What a kernel is compiled for. Everything else is a run-time argument."""

    owned: int
    passing: int
    columns: int
    dtype: Any
    vector: int
    """Rows start at multiples of this many elements, and are contiguous if it is above 1."""
    mask: Any
    """The mask's dtype, or None. Both dtypes are torch's in a plan, and Triton's in a kernel."""
    mask_vector: int
    dropout: bool
    precision: str
    widen: bool
    """Whether products are taken in float32, as neither the interpreter nor sm_75 has them for bfloat16."""
    careful: bool
    """Whether to subtract a peak before scaling, which costs an operation and survives huge scores."""
    two_loops: bool = False
    tma: bool = False
    full: bool = False
    once: bool = False


class Launch(NamedTuple):
    kernel: str
    build: Build
    tile: Tile
    programs: int
    arguments: tuple[float, ...]
    listing: tuple[int, ...] | None
    """The arguments of `list_tiles`, if that runs first to tell the programs their tiles."""
    detail: str


# For each kernel and width, in bytes, of a row: the tiles for tiny, medium and long sequences.
_HOPPER = {
    ATTEND: {
        128: (Tile(32, 32, 1, 1), Tile(64, 32, 4, 2), Tile(128, 64, 8, 3)),
        256: (Tile(32, 32, 2, 1), Tile(64, 32, 4, 2), Tile(128, 128, 8, 3)),
        512: (Tile(32, 32, 4, 1), Tile(64, 32, 4, 2), Tile(64, 32, 4, 2)),
    },
    QUERY_GRADIENTS: {
        128: (Tile(32, 32, 2, 1), Tile(64, 32, 4, 2), Tile(128, 64, 8, 3)),
        256: (Tile(32, 32, 4, 1), Tile(64, 32, 4, 2), Tile(128, 64, 8, 3)),
        512: (Tile(32, 32, 4, 1), Tile(64, 32, 4, 2), Tile(64, 32, 4, 2)),
    },
    KEY_GRADIENTS: {
        128: (Tile(32, 32, 2, 1), Tile(64, 32, 4, 2), Tile(128, 64, 8, 3)),
        256: (Tile(32, 32, 4, 1), Tile(64, 32, 4, 2), Tile(128, 64, 8, 3)),
        512: (Tile(32, 32, 8, 1), Tile(32, 32, 8, 1), Tile(32, 32, 8, 1)),
    },
}


@functools.cache
def card_of(device: torch.device) -> Card:
    """The interpreter runs an H100's plans."""
    if device.type != "cuda":
        return H100
    card: Any = torch.cuda.get_device_properties(device)
    return Card(10 * card.major + card.minor, card.shared_memory_per_block_optin)


def tf32_allowed(query: torch.Tensor) -> bool:
    return (
        query.dtype is torch.float32 and query.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32"
    )


def plan_launches(
    problem: Problem, options: Options, walk: Walk, card: Card, tf32: bool
) -> tuple[Launch, ...]:
    planner = _Planner(problem, options, walk, card, tf32)
    kernels = (QUERY_GRADIENTS, KEY_GRADIENTS) if walk.is_backward else (ATTEND,)
    return tuple(launch for kernel in kernels for launch in planner.launches(kernel))


def choose_tile(kernel: str, size: int, columns: int, dtype: torch.dtype, plain: bool, card: Card) -> Tile:
    if not plain or dtype == torch.float32 or card.capability != 90:
        return Tile(32 if columns <= 128 else 16, 32 if columns <= 64 else 16, 4, 1)
    return _HOPPER[kernel][2 * columns][size]


class _Planner:
    def __init__(self, problem: Problem, options: Options, walk: Walk, card: Card, tf32: bool) -> None:
        self.problem, self.options, self.walk, self.card = problem, options, walk, card
        self.columns = max(64, 1 << (max(problem.dim, problem.value_dim, 1) - 1).bit_length())
        self.precision = "tf32" if tf32 else "tf32x3"
        matrices = [at for at in range(len(walk.operands)) if at not in (MASK, STATISTICS, ROW_TERMS)]
        self.vector = min(self._vector(at) for at in matrices)
        self.mask_vector = self._vector(MASK) if walk.operands[MASK] else 1

    def _vector(self, at: int) -> int:
        """How many elements of an operand one access may take."""
        operand, (*strides, last) = self.walk.operands[at], self.walk.strides[at]
        if operand is None:
            return 1
        vector = ALIGNMENT // operand.dtype.itemsize
        columns = self.problem.tokens[1] if at == MASK else operand.shape[-1]
        aligned = (
            last == 1
            and operand.misalignment == 0
            and math.gcd(columns, *strides) % vector == 0
            and all(shifts[at] % ALIGNMENT == 0 for shifts in self.walk.shifts)
        )
        return vector if aligned and strides[-1] < _FARTHEST_NEAR_STRIDE else 1

    def launches(self, kernel: str) -> list[Launch]:
        problem, walk = self.problem, self.walk
        longest = (walk.longest_query, walk.longest_key)
        if max(longest) <= _TINY_LENGTH:
            return [self._launch(kernel, TINY, 0, _NO_LIMIT)]
        size = MEDIUM if min(longest) <= _MEDIUM_LENGTH else LONG
        mostly_tiny = (
            problem.sequences is not None
            and max(problem.tokens) <= 2 * _TINY_LENGTH * walk.sequences
            and min(longest) > 4 * _TINY_LENGTH
            and walk.sequences * problem.heads >= _WORTH_A_LAUNCH
        )
        if mostly_tiny:
            return [
                self._launch(kernel, size, _TINY_LENGTH + 1, _NO_LIMIT),
                self._launch(kernel, TINY, 0, _TINY_LENGTH),
            ]
        return [self._launch(kernel, size, 0, _NO_LIMIT)]

    def _launch(self, kernel: str, size: int, shortest: int, longest: int) -> Launch:
        """For the sequences whose owned side has a length in this range."""
        problem, walk = self.problem, self.walk
        tile = choose_tile(kernel, size, self.columns, problem.dtype, self.vector > 1, self.card)
        side = int(kernel == KEY_GRADIENTS)
        heads, tokens = (problem.heads, problem.shared_heads)[side], problem.tokens[side]
        tiles = max(1, -(-min(longest, (walk.longest_query, walk.longest_key)[side]) // tile.owned))
        slots, listing = walk.sequences * tiles, None
        # A sequence fills all of its tiles but the last.
        most_filled = max(1, tokens // tile.owned + min(walk.sequences, tokens // max(shortest, 1)))
        if problem.sequences is not None and tiles > 2 and slots > 1.5 * most_filled:
            slots = most_filled
            listing = (
                *walk.steps[2 * side : 2 * side + 2],
                tokens,
                walk.sequences,
                tile.owned,
                shortest,
                slots,
            )
        together = max(count for count in range(1, _MOST_HEADS_TOGETHER + 1) if heads % count == 0)
        if slots * heads > _NO_LIMIT:
            raise NotImplementedError(
                f"{self.options.operation}(): {slots * heads:,} tiles do not fit one grid"
            )
        has_edges = problem.sequences is not None and shortest == 0
        arguments = (
            *self._strides(),
            *walk.steps,
            *problem.tokens,
            *(problem.dim // self.vector, problem.value_dim // self.vector),
            *(problem.heads, problem.heads // problem.shared_heads, walk.sequences * has_edges),
            *(together, slots, tiles, shortest, longest),
            *(int(self.options.is_causal), walk.drop_below, problem.scale, walk.boost),
        )
        detail = f"tiles of {tile.owned} {('queries', 'keys')[side]} by {tile.passing}"
        detail += ", with 16-byte accesses" if self.vector > 1 else ", element by element"
        if shortest or longest != _NO_LIMIT:
            detail += f", for lengths {'above' if shortest else 'up to'} {_TINY_LENGTH}"
        if listing:
            detail += "; a small launch before it lists them, longest sequence first"
        return Launch(kernel, self._build(tile), tile, slots * heads, arguments, listing, detail)

    def _strides(self) -> list[int]:
        """In vectors, as multiplying by a constant is what shows the compiler their alignment."""
        units = {MASK: self.mask_vector, STATISTICS: 1, ROW_TERMS: 1}
        return [
            stride // units.get(at, self.vector)
            for at, each in enumerate(self.walk.strides)
            for stride in each
        ]

    def _build(self, tile: Tile) -> Build:
        problem, mask = self.problem, self.walk.operands[MASK]
        lacks_bfloat16 = problem.device.type == "cpu" or self.card.capability < 80
        return Build(
            owned=tile.owned,
            passing=tile.passing,
            columns=self.columns,
            dtype=problem.dtype,
            vector=self.vector,
            mask=mask.dtype if mask else None,
            mask_vector=self.mask_vector,
            dropout=self.walk.drop_below > 0,
            precision=self.precision
            if problem.dtype == torch.float32 and self.card.capability >= 80
            else "ieee",
            widen=problem.dtype == torch.bfloat16 and lacks_bfloat16,
            careful=mask is not None or problem.dtype == torch.float32,
        )
