"""Hypothesis strategies that every operation's tests can use."""

from typing import NamedTuple

from hypothesis import strategies as st


class Placement(NamedTuple):
    """A strided view of a flat tensor of `storage` elements."""

    shape: tuple
    strides: tuple
    offset: int
    storage: int

    def over(self, flat):
        return flat.as_strided(self.shape, self.strides, self.offset)


@st.composite
def placements(draw, shape, may_expand=True):
    """Contiguous, or any mixture of permuted, padded, stepped, expanded and offset."""
    order = list(reversed(range(len(shape))))
    plain = draw(st.integers(0, 3)) == 0
    if not plain and draw(st.booleans()):
        order = draw(st.permutations(order))
    strides = [0] * len(shape)
    reach = 1 if plain else draw(st.sampled_from([1, 1, 1, 2]))
    paddings = [0] if plain else [0, 0, 0, 1, 8] if len(shape) < 4 else [0, 1]
    for dim in order:
        if plain or not may_expand or draw(st.integers(0, 7)):
            strides[dim] = reach
            reach *= max(shape[dim], 1) + draw(st.sampled_from(paddings))
    offset = 0 if plain else draw(st.sampled_from([0, 0, 1, 3, 4]))
    return Placement(tuple(shape), tuple(strides), offset, offset + reach)
