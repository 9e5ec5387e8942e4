"""The launches of the Triton kernels, and the order in which their programs take tiles.

A program owns one tile of one head of one sequence, and passes over the tiles of the other side. It owns
queries in the forward pass and for the query's gradient, and keys for the other two gradients.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from kernellab.ops.attention.gpu.tile_sizes import (
    ATTEND,
    HUGE,
    KEY_GRADIENTS,
    LONG,
    MEDIUM,
    QUERY_GRADIENTS,
    TINY,
    Card,
    Tile,
    choose_tile,
)
from kernellab.ops.attention.problem import Options, Problem
from kernellab.ops.attention.walk import MASK, ROW_TERMS, STATISTICS, Walk
from kernellab.runtime.layout import ALIGNMENT

SEQUENCES_PER_LISTER = 32
_TINY_LENGTH = 32
_MEDIUM_LENGTH = 256
_HUGE_MEAN_LENGTH = 2048
_WORTH_A_LAUNCH = 2048
_MOST_HEADS_TOGETHER = 16
_FARTHEST_NEAR_STRIDE = 2**22
_NO_LIMIT = 2**31 - 1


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
    once: bool
    """Whether one passing tile holds a whole sequence. Without the loop, half the registers will do."""
    grouped: bool
    """Whether a key's gradient is summed over several heads."""
    bulk: bool


class Launch(NamedTuple):
    kernel: str
    build: Build
    tile: Tile
    programs: int
    arguments: tuple[float, ...]
    listing: tuple[int, ...] | None
    """The arguments of `list_tiles`, if that runs first to tell the programs their tiles."""
    detail: str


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


class _Planner:
    def __init__(self, problem: Problem, options: Options, walk: Walk, card: Card, tf32: bool) -> None:
        self.problem, self.options, self.walk, self.card = problem, options, walk, card
        self.columns = max(64, 1 << (max(problem.dim, problem.value_dim, 1) - 1).bit_length())
        # Three TF32 products of the factors' high and low halves are as accurate as one in float32.
        has_tf32 = problem.dtype == torch.float32 and card.capability >= 80
        self.precision = ("tf32" if tf32 else "tf32x3") if has_tf32 else "ieee"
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
        size = MEDIUM if min(longest) <= _MEDIUM_LENGTH * (2 if kernel == ATTEND else 1) else LONG
        if min(problem.tokens) >= _HUGE_MEAN_LENGTH * (problem.sequences or 1):
            size = HUGE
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
        """For the sequences whose longer side has a length in this range."""
        problem, walk = self.problem, self.walk
        tile = choose_tile(kernel, size, self.columns, self.vector > 1, walk, self.card)
        side = int(kernel == KEY_GRADIENTS)
        heads, tokens = (problem.heads, problem.shared_heads)[side], problem.tokens[side]
        tiles = max(1, -(-min(longest, (walk.longest_query, walk.longest_key)[side]) // tile.owned))
        slots, listing = walk.sequences * tiles, None
        # A sequence fills all of its tiles but the last.
        most_filled = max(
            1, tokens // tile.owned + min(walk.sequences, sum(problem.tokens[:2]) // max(shortest, 1))
        )
        if problem.sequences is not None and tiles > 2 and slots > 1.5 * most_filled:
            slots = most_filled
            listing = (
                *walk.steps[:4],
                *problem.tokens[:2],
                walk.sequences,
                side,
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
        detail += " by the copy engine" * tile.bulk
        if shortest or longest != _NO_LIMIT:
            detail += f", for lengths {'above' if shortest else 'up to'} {_TINY_LENGTH}"
        if listing:
            detail += "; a small launch before it lists them, longest sequence first"
        return Launch(
            kernel, self._build(kernel, size, tile), tile, slots * heads, arguments, listing, detail
        )

    def _strides(self) -> list[int]:
        """In vectors, as multiplying by a constant is what shows the compiler their alignment."""
        units = {MASK: self.mask_vector, STATISTICS: 1, ROW_TERMS: 1}
        return [
            stride // units.get(at, self.vector)
            for at, each in enumerate(self.walk.strides)
            for stride in each
        ]

    def _build(self, kernel: str, size: int, tile: Tile) -> Build:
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
            precision=self.precision,
            widen=problem.dtype == torch.bfloat16 and lacks_bfloat16,
            careful=mask is not None or problem.dtype == torch.float32,
            once=size == TINY and tile.passing >= _TINY_LENGTH and self.vector > 1,
            grouped=kernel == KEY_GRADIENTS and problem.heads != problem.shared_heads,
            bulk=tile.bulk,
        )
