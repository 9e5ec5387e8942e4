"""Blocks of states in Triton. A state is a tuple of tensors, its fields, and `RULE` says how two combine."""

from kernellab.runtime.any_triton import tl, triton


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
def of_threads(state: tl.tuple, threads: tl.tensor) -> tl.tuple:
    """state[:, threads, :], through shared memory. Only a flat gather leaves the layout of threads alone."""
    columns: tl.constexpr = state[0].shape[2]
    at = threads * columns + tl.arange(0, columns)[None, None, :]
    picked = ()
    for field in tl.static_range(len(state)):
        bits = tl.gather(tl.ravel(as_bits(state[field])), tl.ravel(at), 0)
        picked += (from_bits(tl.reshape(bits, at.shape), state[field].dtype),)
    return picked
