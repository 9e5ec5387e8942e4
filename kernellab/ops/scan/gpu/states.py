"""Blocks of states in Triton. A state is a tuple of tensors, its fields, and `RULE` says how two combine."""

from typing import Any, NamedTuple

from kernellab.runtime.any_triton import tl, triton


class Team(NamedTuple):
    """A program's lanes as groups of `width` columns. Those of one column hold totals of one line."""

    group: Any
    column: Any
    width: Any
    fan_in: Any
    """Of the tree through which it passes totals to other programs."""


@triton.jit
def as_bits(value: tl.tensor) -> tl.tensor:
    if value.dtype == tl.int1:
        return value.to(tl.int32)
    else:  # noqa: RET505  (Triton compiles whatever follows a return)
        return value.to(tl.int64 if value.dtype.primitive_bitwidth == 64 else tl.int32, bitcast=True)


@triton.jit
def from_bits(bits: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    if DTYPE == tl.int1:  # noqa: SIM300
        return bits != 0
    else:  # noqa: RET505
        return bits.to(DTYPE, bitcast=True)


@triton.jit
def identity(SHAPE: tl.constexpr, RULE: tl.constexpr) -> tl.tuple:
    """It is made from its bits, because Triton would take the constant -0.0 for 0.0."""
    state = ()
    for field in tl.static_range(len(RULE.dtypes)):
        bits = tl.full(SHAPE, RULE.identity_bits[field], RULE.bit_dtypes[field])
        state += (from_bits(bits, RULE.dtypes[field]),)
    return state


@triton.jit
def scan(state: tl.tuple, AXIS: tl.constexpr, RULE: tl.constexpr) -> tl.tuple:
    """The inclusive scan of a block, which Triton builds from serial steps and shuffles within warps."""
    if len(state) == 1:
        return (tl.associative_scan(state[0], AXIS, RULE.combine_fields),)
    else:  # noqa: RET505
        return tl.associative_scan(state, AXIS, RULE.combine_fields)


@triton.jit
def last(state: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    """Triton cannot index, so this sums bits of which all but the last are cleared."""
    at = tl.arange(0, state[0].shape[AXIS])
    if len(state[0].shape) == 3:
        at = at[:, None, None] if AXIS == 0 else at[None, :, None]
    picked = ()
    for field in tl.static_range(len(state)):
        bits = tl.sum(tl.where(at == state[0].shape[AXIS] - 1, as_bits(state[field]), 0), AXIS)
        # For axis 1 the dim comes back in another place, which does for a total what `tiles.fence` does.
        picked += (from_bits(tl.expand_dims(bits, 0), state[field].dtype),)
    return picked


@triton.jit
def of_lanes(state: tl.tuple, lanes: tl.tensor) -> tl.tuple:
    """In the shape of `lanes`, through shared memory. Only a flat gather leaves threads' layout alone."""
    picked = ()
    for field in tl.static_range(len(state)):
        bits = tl.gather(tl.ravel(as_bits(state[field])), tl.ravel(lanes), 0)
        picked += (from_bits(tl.reshape(bits, lanes.shape), state[field].dtype),)
    return picked


@triton.jit
def of_threads(state: tl.tuple, threads: tl.tensor) -> tl.tuple:
    """state[:, threads, :]."""
    columns: tl.constexpr = state[0].shape[2]
    return of_lanes(state, threads * columns + tl.arange(0, columns)[None, None, :])


@triton.jit
def scan_groups(state: tl.tuple, team: tl.tuple, groups: tl.tensor, RULE: tl.constexpr) -> tl.tuple:
    """Hillis and Steele's scan down the first `groups` of each column. Triton's own needs a fixed width."""
    lane, distance = tl.arange(0, state[0].shape[0]), team.width
    while distance < groups * team.width:
        earlier = of_lanes(state, tl.maximum(lane - distance, 0))
        state = RULE.choose(lane >= distance, RULE.combine(earlier, state), state)
        distance *= 2
    return state
