"""Tiles of states in Triton. A state is a tuple of tensors, and `RULE` says how two combine."""

from kernellab.runtime.any_triton import tl, triton


@triton.jit
def identity(GROUPS: tl.constexpr, COLUMNS: tl.constexpr, RULE: tl.constexpr) -> tl.tuple:
    state = ()
    for field in tl.static_range(len(RULE.dtypes)):
        state += (tl.full((1, GROUPS, COLUMNS), RULE.identity[field], RULE.dtypes[field]),)
    return state


@triton.jit
def choose(condition: tl.tensor, state: tl.tuple, otherwise: tl.tuple) -> tl.tuple:
    chosen = ()
    for field in tl.static_range(len(state)):
        chosen += (tl.where(condition, state[field], otherwise[field]),)
    return chosen


@triton.jit
def scan(state: tl.tuple, AXIS: tl.constexpr, RULE: tl.constexpr) -> tl.tuple:
    if len(state) == 1:
        return (tl.associative_scan(state[0], AXIS, RULE.combine_fields),)
    else:  # noqa: RET505  (Triton compiles whatever follows a return)
        return tl.associative_scan(state, AXIS, RULE.combine_fields)


@triton.jit
def as_bits(value: tl.tensor) -> tl.tensor:
    if value.dtype == tl.int1:
        return value.to(tl.int32)
    else:  # noqa: RET505
        return value.to(tl.int64 if value.dtype.primitive_bitwidth == 64 else tl.int32, bitcast=True)


@triton.jit
def from_bits(bits: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    if DTYPE == tl.int1:  # noqa: SIM300
        return bits != 0
    else:  # noqa: RET505
        return bits.to(DTYPE, bitcast=True)


@triton.jit
def fence(value: tl.tensor) -> tl.tensor:
    """The same values, but Triton carries no layout of threads across a new dim and its reduction.

    Left alone, it would scan in the layout of a load or a store, and at times once in each. Between fences it
    takes its default, in which a thread has a whole run.
    """
    return from_bits(tl.sum(as_bits(value)[:, :, :, None], 3), value.dtype)


@triton.jit
def last(state: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    """Triton cannot index, so this sums bits of which all but the last are cleared."""
    size: tl.constexpr = state[0].shape[AXIS]
    at = tl.arange(0, size)[:, None, None] if AXIS == 0 else tl.arange(0, size)[None, :, None]
    picked = ()
    for field in tl.static_range(len(state)):
        bits = tl.sum(tl.where(at == size - 1, as_bits(state[field]), 0), AXIS)
        # For axis 1 the dim comes back in another place, which does for a total what `fence` does for a tile.
        picked += (from_bits(bits[None, :, :], state[field].dtype),)
    return picked


@triton.jit
def fields(state: tl.tuple, START: tl.constexpr, STOP: tl.constexpr) -> tl.tuple:
    taken = ()
    for field in tl.static_range(START, STOP):
        taken += (state[field],)
    return taken


@triton.jit
def scan_groups(totals: tl.tuple, RULE: tl.constexpr) -> tl.tuple:
    """What precedes each group, and the total of all. Triton has no exclusive scan, so this scans both."""
    size: tl.constexpr = len(totals)
    both = identity(totals[0].shape[1], totals[0].shape[2], RULE) + totals
    if totals[0].shape[1] > 1:
        both = tl.associative_scan(both, 1, RULE.combine_pairs)
    return fields(both, 0, size), last(fields(both, size, 2 * size), 1)
