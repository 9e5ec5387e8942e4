"""The exact test of whether a nested tensor's storage can be viewed as (tokens, heads, dim)."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

Integers = npt.NDArray[np.int64]


class PackedView(NamedTuple):
    """The arguments of `as_strided` that show every component's tokens, one after another."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


def packed_view(sizes: Integers, strides: Integers, offsets: Integers) -> PackedView | None:
    """The view that reaches the very elements of the components, or None if there is no such view.

    `sizes` and `strides` have a row of (tokens, heads, dim) for each component, and `offsets` says where each
    begins. The components differ in size only in their tokens.
    """
    shape = (int(sizes[:, 0].sum()), *sizes[0, 1:].tolist())
    if 0 in shape:
        return PackedView(shape, (0,) * len(shape), 0)

    # An empty component has no element, and a dim of size 1 takes no step: their numbers mean nothing.
    filled = sizes[:, 0] > 0
    sizes, strides, offsets = sizes[filled], strides[filled], offsets[filled]
    lengths, gaps, moves = sizes[:, 0], np.diff(offsets), sizes > 1

    # Each stride is dictated by the first component that steps along its dim, and all others must agree.
    common = strides[moves.argmax(axis=0), np.arange(len(shape))]
    if (moves & (strides != common)).any():
        return None

    # Where every component is a single token, only the gaps tell the token stride.
    if len(gaps) and not moves[:, 0].any():
        common[0] = gaps[0]

    # Each component must begin exactly where the one before it would have had its next token.
    if common[0] < 0 or (gaps != lengths[:-1] * common[0]).any():
        return None
    return PackedView(shape, tuple(common.tolist()), int(offsets[0]))
