"""A `Conversion` of elements, as the Triton kernels apply it between a load and a store."""

from kernellab.ops.copy.conversion import Action
from kernellab.runtime.any_triton import tl, triton

_NEGATE = tl.constexpr(Action.NEGATE.value)
_TRUTH = tl.constexpr(Action.TRUTH.value)
_ZERO = tl.constexpr(Action.ZERO.value)
_COMPLEX = tl.constexpr(Action.COMPLEX.value)


@triton.jit
def convert(value: tl.tensor, TARGET: tl.constexpr, ACTION: tl.constexpr) -> tl.tensor:
    """Round to halves through float32, like torch. bfloat16 goes by bits: the interpreter truncates it."""
    if value.dtype == tl.bfloat16:
        value = (value.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    if ACTION == _NEGATE:
        # Subtracting from zero would leave the sign of a floating-point zero as it is.
        value = value * -1.0 if value.dtype.is_floating() else 0 - value
    elif ACTION == _TRUTH:
        value = (value != 0).to(tl.uint8)
    elif ACTION == _ZERO:
        value = tl.full(value.shape, 0, tl.uint8)
    elif ACTION == _COMPLEX:
        value = value.to(tl.float32).to(tl.uint32, bitcast=True)
    if tl.bfloat16 == TARGET:
        value = value.to(tl.float32)
        bits = value.to(tl.uint32, bitcast=True)
        rounded = tl.where(value == value, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FC0)
        value = rounded.to(tl.uint16).to(tl.bfloat16, bitcast=True)
    elif tl.float16 == TARGET:
        value = value.to(tl.float32)
    return value.to(TARGET)
