"""Raw memory for compiled kernels, which are handed addresses as integers."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_Typed = tuple[Any, Callable[..., Any]] | None
_INT64 = ir.IntType(64)


def _cast(builder: Any, address: Any, pointee: Any) -> Any:
    return builder.inttoptr(address, pointee.as_pointer())


@intrinsic
def pointer(typing: Any, address: Any, scalar: Any) -> _Typed:
    """`address` as a pointer to a NumPy scalar type, to be indexed like an array."""
    result = types.CPointer(scalar.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, scalar), generate


@intrinsic(prefer_literal=True)
def stack_bytes(typing: Any, count: Any) -> _Typed:
    """The address of a constant number of bytes that last until the calling function returns."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        space = cgutils.alloca_once(builder, ir.IntType(8), size=count.literal_value)
        space.align = 64
        return builder.ptrtoint(space, _INT64)

    return types.int64(count), generate


@intrinsic(prefer_literal=True)
def move(typing: Any, target: Any, source: Any, count: Any) -> _Typed:
    """Copy a constant number of bytes, at any alignment, with the widest loads and stores there are."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), count.literal_value)
        value = builder.load(_cast(builder, arguments[1], vector), align=1)
        builder.store(value, _cast(builder, arguments[0], vector), align=1)

    return types.void(types.int64, types.int64, count), generate


@intrinsic(prefer_literal=True)
def clear(typing: Any, target: Any, count: Any) -> _Typed:
    """Zero a constant number of bytes, at any alignment."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), count.literal_value)
        builder.store(ir.Constant(vector, None), _cast(builder, arguments[0], vector), align=1)

    return types.void(types.int64, count), generate


@intrinsic
def memcpy(typing: Any, target: Any, source: Any, count: Any) -> _Typed:
    """The C library's copy."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, origin = (_cast(builder, address, ir.IntType(8)) for address in arguments[:2])
        cgutils.raw_memcpy(builder, to, origin, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def stream_line(typing: Any, target: Any, source: Any) -> _Typed:
    """Copy 64 bytes to an aligned cache line, without reading it into the cache. Follow with `fence`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        line = ir.VectorType(_INT64, 8)
        value = builder.load(_cast(builder, arguments[1], line), align=1)
        store = builder.store(value, _cast(builder, arguments[0], line), align=64)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(types.int64, types.int64), generate


@intrinsic
def fence(typing: Any) -> _Typed:
    """Make streamed lines visible to other threads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic(prefer_literal=True)
def transpose_block(
    typing: Any, target: Any, target_stride: Any, source: Any, source_stride: Any, itemsize: Any
) -> _Typed:
    """Transpose a square whose rows are 16 bytes long, in vector registers."""
    if not isinstance(itemsize, types.IntegerLiteral):
        return None
    side = 16 // itemsize.literal_value
    half = side // 2
    vector = ir.VectorType(ir.IntType(8 * itemsize.literal_value), side)

    def zipper(first: int) -> Any:
        lanes = [lane + other for lane in range(first, first + half) for other in (0, side)]
        return ir.Constant(ir.VectorType(ir.IntType(32), side), lanes)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def row(base: Any, stride: Any, index: int) -> Any:
            return _cast(builder, builder.add(base, builder.mul(stride, _INT64(index))), vector)

        rows = [builder.load(row(arguments[2], arguments[3], index), align=1) for index in range(side)]
        # Zipping row i with row i + half rotates the bits of an element's position by one.
        for _ in range(half.bit_length()):
            rows = [
                builder.shuffle_vector(rows[index], rows[index + half], zipper(first))
                for index in range(half)
                for first in (0, half)
            ]
        for index, value in enumerate(rows):
            builder.store(value, row(arguments[0], arguments[1], index), align=1)

    return types.void(*[types.int64] * 4, itemsize), generate


@intrinsic
def reinterpret(typing: Any, value: Any, scalar: Any) -> _Typed:
    """The bits of `value` as another scalar type of the same size."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(scalar.dtype))

    return scalar.dtype(value, scalar), generate


@intrinsic
def call(typing: Any, function: Any, arguments: Any) -> _Typed:
    """Call the C function at an address with a tuple of int64 arguments. Gives its result register."""
    words = types.UniTuple(types.int64, len(arguments))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        prototype = ir.FunctionType(_INT64, [_INT64] * len(words))
        return builder.call(_cast(builder, values[0], prototype), cgutils.unpack_tuple(builder, values[1]))

    return types.int64(types.int64, words), generate
