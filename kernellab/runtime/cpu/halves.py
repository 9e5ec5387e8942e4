"""float16 and bfloat16, which Numba lacks, as uint16 bits. Rounding is to the nearest, ties to even.

Every case is computed and then selected, so that loops over these functions vectorise.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kernellab.runtime.cpu.jit import helper
from kernellab.runtime.cpu.memory import reinterpret

_INFINITY = 0x7F800000
_EXPONENT_GAP = (127 - 15) << 23


@helper
def from_bfloat16(bits: Any) -> Any:
    return reinterpret(np.uint32(bits << 16), np.float32)


@helper
def to_bfloat16(value: Any) -> Any:
    bits = reinterpret(value, np.uint32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return np.uint16(rounded if value == value else 0x7FC0)


def from_float16_by_bits(bits: Any) -> Any:
    magnitude = np.int32(bits & 0x7FFF)
    normal = np.int32((magnitude << 13) + (2 * _EXPONENT_GAP if magnitude >= 0x7C00 else _EXPONENT_GAP))
    subnormal = reinterpret(np.float32(magnitude) * np.float32(2.0**-24), np.int32)
    return reinterpret(
        np.int32((subnormal if magnitude < 0x400 else normal) | (bits & 0x8000) << 16), np.float32
    )


def to_float16_by_bits(value: Any) -> Any:
    bits = reinterpret(value, np.int32)
    magnitude = np.int32(bits & 0x7FFFFFFF)
    normal = min(
        np.int32((magnitude - _EXPONENT_GAP + 0xFFF + ((magnitude >> 13) & 1)) >> 13), np.int32(0x7C00)
    )
    # A float32 near 0.5 counts in steps of 2^-24, as float16's subnormals do, so the addition rounds for us.
    subnormal = np.int32(reinterpret(abs(value) + np.float32(0.5), np.int32) - 0x3F000000)
    finite = subnormal if magnitude < 0x38800000 else normal
    return np.uint16((0x7E00 if magnitude > _INFINITY else finite) | (bits >> 16) & 0x8000)


def converts_natively(context: Any) -> bool:
    """Without such instructions LLVM would call a library function that Numba does not have."""
    triple, _, features = context.codegen().magic_tuple()
    return triple.startswith(("aarch64", "arm64")) or "+f16c" in features


@intrinsic
def from_float16(typing: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not converts_natively(context):
            return context.compile_internal(builder, from_float16_by_bits, signature, arguments)
        return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), ir.FloatType())

    return types.float32(types.uint16), generate


@intrinsic
def to_float16(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not converts_natively(context):
            return context.compile_internal(builder, to_float16_by_bits, signature, arguments)
        return builder.bitcast(builder.fptrunc(arguments[0], ir.HalfType()), ir.IntType(16))

    return types.uint16(types.float32), generate
