"""Division by an invariant integer: Granlund and Montgomery (1994), with `runtime.division.reciprocal`."""

from kernellab.runtime.any_triton import tl, triton


@triton.jit
def divide(index: tl.tensor, magic: tl.tensor, shift: tl.tensor) -> tl.tensor:
    unsigned: tl.constexpr = tl.uint32 if index.dtype == tl.int32 else tl.uint64
    dividend = index.to(unsigned)
    return ((tl.umulhi(dividend, magic.to(unsigned)) + dividend) >> shift.to(unsigned)).to(index.dtype)
