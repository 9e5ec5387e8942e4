"""Raw memory for compiled kernels, which are handed addresses as integers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kernellab.runtime.cpu import vectors
from kernellab.runtime.cpu.jit import helper
from kernellab.runtime.cpu.vectors import INT64, Vector, emitting, moved

_BYTE = ir.IntType(8)


def _cast(builder: Any, address: Any, pointee: Any) -> Any:
    return builder.inttoptr(address, pointee.as_pointer())


@helper
def address_of(buffer: Any) -> Any:
    return np.int64(np.frombuffer(buffer, np.uint8).ctypes.data)


@intrinsic
def pointer(typing: Any, address: Any, scalar: Any) -> Any:
    """`address` as a pointer to a NumPy scalar type, to be indexed like an array."""
    result = types.CPointer(scalar.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, scalar), generate


@intrinsic(prefer_literal=True)
def stack_bytes(typing: Any, count: Any) -> Any:
    """The address of a constant number of bytes that last until the calling function returns."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        space = cgutils.alloca_once(builder, _BYTE, size=count.literal_value)
        space.align = 64
        return builder.ptrtoint(space, INT64)

    return types.int64(count), generate


@intrinsic(prefer_literal=True)
def move(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy a constant number of bytes, at any alignment, with the widest loads and stores there are."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit(builder: Any, target: Any, source: Any, _: Any) -> None:
        Vector.loaded(builder, source, _BYTE, count.literal_value).store(target)

    return emitting(types.void(types.int64, types.int64, count), emit)


@intrinsic(prefer_literal=True)
def clear(typing: Any, target: Any, count: Any) -> Any:
    """Zero a constant number of bytes, at any alignment."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit(builder: Any, target: Any, _: Any) -> None:
        Vector.of(builder, _BYTE, [0] * count.literal_value).store(target)

    return emitting(types.void(types.int64, count), emit)


@intrinsic
def memcpy(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """The C library's copy."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, origin = (_cast(builder, address, _BYTE) for address in arguments[:2])
        cgutils.raw_memcpy(builder, to, origin, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def memset(typing: Any, target: Any, count: Any) -> Any:
    """The C library's fill, with zeros."""

    def emit(builder: Any, target: Any, count: Any) -> None:
        cgutils.memset(builder, _cast(builder, target, _BYTE), count, 0)

    return emitting(types.void(types.int64, types.int64), emit)


@intrinsic
def stream_line(typing: Any, target: Any, source: Any) -> Any:
    """Copy 64 bytes to an aligned cache line, without reading it into the cache. Follow with `fence`."""

    def emit(builder: Any, target: Any, source: Any) -> None:
        Vector.loaded(builder, source, INT64, 8).stream(target, 64)

    return emitting(types.void(types.int64, types.int64), emit)


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    return emitting(types.void(types.int64), vectors.prefetch)


@intrinsic
def fence(typing: Any) -> Any:
    """Make streamed lines visible to other threads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic(prefer_literal=True)
def transpose_block(
    typing: Any, target: Any, target_stride: Any, source: Any, source_stride: Any, itemsize: Any
) -> Any:
    """Transpose a square whose rows are 16 bytes long, in vector registers."""
    if not isinstance(itemsize, types.IntegerLiteral):
        return None
    side = 16 // itemsize.literal_value
    half, element = side // 2, ir.IntType(8 * itemsize.literal_value)
    zippers = [[lane + other for lane in range(at, at + half) for other in (0, side)] for at in (0, half)]

    def emit(builder: Any, target: Any, target_stride: Any, source: Any, source_stride: Any, _: Any) -> None:
        places = (moved(builder, source, INT64(index), source_stride) for index in range(side))
        rows = [Vector.loaded(builder, place, element, side) for place in places]
        # Zipping row i with row i + half rotates the bits of an element's position by one.
        for _ in range(half.bit_length()):
            rows = [rows[at].shuffled(zipper, rows[at + half]) for at in range(half) for zipper in zippers]
        for index, row in enumerate(rows):
            row.store(moved(builder, target, INT64(index), target_stride))

    return emitting(types.void(*[types.int64] * 4, itemsize), emit)


@intrinsic
def reinterpret(typing: Any, value: Any, scalar: Any) -> Any:
    """The bits of `value` as another scalar type of the same size."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(scalar.dtype))

    return scalar.dtype(value, scalar), generate


@intrinsic
def call(typing: Any, function: Any, arguments: Any) -> Any:
    """Call the C function at an address with a tuple of int64 arguments. Gives its result register."""
    words = types.UniTuple(types.int64, len(arguments))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        prototype = ir.FunctionType(INT64, [INT64] * len(words))
        return builder.call(_cast(builder, values[0], prototype), cgutils.unpack_tuple(builder, values[1]))

    return types.int64(types.int64, words), generate
