"""Loading and storing numbers of any dtype. A complex one is a tuple of two parts, and a real one of one.

A `SIDE` holds the constants of one tensor: see `launch._rule_and_sides`.
"""

from kernellab.runtime.any_triton import tl, triton


@triton.jit
def load_parts(pointers: tl.tensor, mask: tl.tensor, SIDE: tl.constexpr, KEEP: tl.constexpr = 0) -> tl.tuple:
    """`KEEP` asks the caches to keep these elements longer than others if 1, and to drop them first if -1."""
    policy: tl.constexpr = "evict_last" if KEEP > 0 else "evict_first" if KEEP < 0 else ""
    stored = ()
    for part in tl.static_range(SIDE.parts):
        stored += (tl.load(pointers + part, mask=mask, eviction_policy=policy),)
    return stored


@triton.jit
def widened(stored: tl.tuple, SIDE: tl.constexpr) -> tl.tuple:
    """The values of the parts that the rule wants, in the 32 bits or more in which threads exchange them."""
    parts = ()
    for part in tl.static_range(min(SIDE.parts, SIDE.wanted_parts)):
        number = stored[part]
        if number.dtype.itemsize < 4:
            number = number.to(tl.float32 if number.dtype.is_floating() else tl.int32)
        if SIDE.negated != (SIDE.conjugated * part):
            number = number * -1  # Triton's own minus subtracts from zero, and so makes no -0.0.
        if SIDE.is_bool:
            number = tl.where(number != 0, 1, 0)
        parts += (number,)
    return parts


@triton.jit
def converted(numbers: tl.tuple, SIDE: tl.constexpr) -> tl.tuple:
    """To the dtype that the call asks for, as torch does first, and then to the accumulator's."""
    parts = ()
    for part in tl.static_range(len(numbers)):
        number = numbers[part]
        if SIDE.cast.is_floating() and SIDE.cast.itemsize < 8:
            number = number.to(tl.float32).to(SIDE.cast)
        elif number.dtype.is_floating() and not SIDE.cast.is_floating():
            number = number.to(tl.int64)
        parts += (number.to(SIDE.accumulator),)
    if len(numbers) < SIDE.wanted_parts:
        parts += (tl.zeros_like(numbers[0]).to(SIDE.accumulator),)
    return parts


@triton.jit
def load(address: tl.tensor, offsets: tl.tensor, mask: tl.tensor, SIDE: tl.constexpr) -> tl.tuple:
    pointers = address.to(tl.pointer_type(SIDE.dtype)) + offsets * SIDE.parts
    return converted(widened(load_parts(pointers, mask, SIDE), SIDE), SIDE)


@triton.jit
def store_parts(pointers: tl.tensor, parts: tl.tuple, mask: tl.tensor) -> None:
    real = parts[0]
    if real.dtype == tl.float64 and pointers.dtype.element_ty != tl.float64:
        real = real.to(tl.float32)
    if len(parts) == 2:
        pairs = tl.join(real, parts[1].to(real.dtype))
        tl.store(pointers[:, None] + tl.arange(0, 2)[None, :], pairs, mask=mask[:, None])
    else:
        tl.store(pointers, real.to(pointers.dtype.element_ty), mask=mask)


@triton.jit
def position_of(step: tl.tensor, line: tl.tuple) -> tl.tensor:
    """The index along the scanned dim that the scan reaches after so many steps."""
    return tl.where(line.direction < 0, line.length - 1, 0) + line.direction * step


@triton.jit
def store(
    addresses: tl.tuple,
    offsets: tl.tensor,
    mask: tl.tensor,
    results: tl.tuple,
    line: tl.tuple,
    SIDE: tl.constexpr,
) -> None:
    if len(results) > SIDE.parts:
        indices = addresses.indices.to(tl.pointer_type(tl.int64))
        store_parts(indices + offsets, (position_of(results[-1], line),), mask)
    target = addresses.target.to(tl.pointer_type(SIDE.dtype))
    store_parts(target + offsets * SIDE.parts, results[: SIDE.parts], mask)
