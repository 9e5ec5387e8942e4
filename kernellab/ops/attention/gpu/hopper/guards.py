"""The guards that choose Hopper's kernels over the plain ones."""

import math
from typing import NamedTuple

import torch

from kernellab.ops.attention.gpu.plan import vector_of
from kernellab.ops.attention.gpu.tile_sizes import Card
from kernellab.ops.attention.operands import FIRST_MATRIX, Geometry
from kernellab.runtime.backends import TRIED_TRITONS, is_tried_triton, triton_release
from kernellab.runtime.guards import Guard, Path

WARP_SPECIALISED = "warp-specialised"

SHORTEST = 256
_NARROW = 64
_TINY = torch.finfo(torch.float32).tiny
FEWEST_FLOPS = 2**33
MOST_TOKENS = 2**30


class Facts(NamedTuple):
    geometry: Geometry
    card: Card

    @property
    def queries(self) -> int:
        """In a sequence of mean length."""
        sizes = self.geometry.sizes
        return int(sizes.queries // sizes.sequences if self.geometry.is_ragged else sizes.queries)

    @property
    def keys(self) -> int:
        """That a query sees there at most."""
        sizes, terms = self.geometry.sizes, self.geometry.terms
        keys = sizes.keys // sizes.sequences if self.geometry.is_ragged else sizes.keys
        return int(min(keys, terms.left + 1 + (0 if terms.causal else terms.right)))

    @property
    def shortest(self) -> int:
        """With narrow heads the plain kernel's small tiles are quick, and waste less at a sequence's end."""
        return SHORTEST * (2 if self.geometry.sizes.dim <= _NARROW else 1)

    @property
    def flops(self) -> int:
        sizes = self.geometry.sizes
        scores = sizes.sequences * sizes.heads * self.queries * self.keys
        return int(2 * scores * (sizes.dim + sizes.value_dim))


def _has_whole_rows(call: Facts) -> bool:
    geometry, dim = call.geometry, call.geometry.sizes.dim
    strides = geometry.strides[4 * FIRST_MATRIX :]
    vector = vector_of(strides, math.gcd(dim, geometry.sizes.value_dim), geometry.dtype)
    return geometry.is_aligned and vector > 1 and 0 not in (dim, *strides[2::4])


HOPPER: Path[Facts] = Path(
    WARP_SPECIALISED,
    (
        Guard(
            "long sequences",
            lambda call: min(call.queries, call.keys) >= call.shortest,
            lambda call: (
                f"it pays from {call.shortest} queries that see as many keys, "
                f"and a sequence of mean length has {call.queries:,} that see {call.keys:,}"
            ),
        ),
        Guard(
            "enough work",
            lambda call: call.flops >= FEWEST_FLOPS,
            lambda call: (
                f"its slower launch pays from {FEWEST_FLOPS:.1e} FLOPs, and there are {call.flops:.1e}"
            ),
        ),
        Guard(
            "half precision",
            lambda call: call.geometry.dtype in (torch.float16, torch.bfloat16),
            lambda call: f"it takes float16 and bfloat16, not {call.geometry.dtype}",
        ),
        Guard(
            "plain scores",
            lambda call: (
                not (call.geometry.mask or call.geometry.terms.drop_below)
                and call.geometry.terms.scale > _TINY
            ),
            lambda call: "it takes no attn_mask, no dropout, and only a positive scale",
        ),
        Guard(
            "whole rows",
            _has_whole_rows,
            lambda call: "the copy engine takes contiguous rows of their own, in multiples of 16 bytes",
        ),
        Guard(
            "shared offsets",
            lambda call: not (call.geometry.is_backward and call.geometry.values_apart),
            lambda call: "it stores the value's gradient where the key's sequences start",
        ),
        Guard(
            "token count",
            lambda call: max(call.geometry.sizes[:3]) <= MOST_TOKENS,
            lambda call: f"it counts to {MOST_TOKENS:,} tokens",
        ),
        Guard(
            "Hopper",
            lambda call: call.card.is_hopper and not call.card.is_interpreter,
            lambda call: (
                "Gluon has no interpreter"
                if call.card.is_interpreter
                else f"it needs sm_90, such as an H100, and this card is sm_{call.card.capability}"
            ),
        ),
        Guard(
            "tried Triton",
            lambda call: is_tried_triton(),
            lambda call: (
                f"Gluon is experimental, and was tried in {', '.join(TRIED_TRITONS)}, not {triton_release()}"
            ),
        ),
    ),
)


def is_for_hopper(geometry: Geometry, card: Card) -> bool:
    """A small call is turned away at the first comparison."""
    return geometry.sizes.queries >= SHORTEST and bool(HOPPER.admits(Facts(geometry, card)))
