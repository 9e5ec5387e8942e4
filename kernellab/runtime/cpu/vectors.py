"""Vectors for Numba intrinsics: using one in an expression emits the LLVM instructions.

It is for code that must not depend on the auto-vectoriser. LLVM cuts each operation to the machine's width.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

INT32, INT64, FLOAT, DOUBLE = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()


def _arithmetic(on_floats: str, on_integers: str) -> Callable[["Vector", Any], "Vector"]:
    def operate(left: "Vector", right: Any) -> "Vector":
        if left.is_float:
            return left.emit(on_floats, left.like(right).value, flags=("contract",))
        return left.emit(on_integers, left.like(right).value)

    return operate


def _comparison(sign: str) -> Callable[["Vector", Any], Any]:
    def compare(left: "Vector", right: Any) -> "Vector":
        builder = left.builder
        on_floats = builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered
        emit = on_floats if left.is_float else builder.icmp_signed
        return Vector(builder, emit(sign, left.value, left.like(right).value))

    return compare


class Vector:
    """Floats, signed integers or truths. A Python number may stand on the right of an operator."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    @classmethod
    def of(cls, builder: Any, element: Any, numbers: Sequence[float]) -> "Vector":
        return cls(builder, ir.Constant(ir.VectorType(element, len(numbers)), list(numbers)))

    @classmethod
    def gathered(cls, builder: Any, scalars: Sequence[Any]) -> "Vector":
        value = ir.Constant(ir.VectorType(scalars[0].type, len(scalars)), None)
        for lane, scalar in enumerate(scalars):
            value = builder.insert_element(value, scalar, INT32(lane))
        return cls(builder, value)

    @classmethod
    def repeated(cls, builder: Any, scalar: Any, lanes: int) -> "Vector":
        return cls.gathered(builder, [scalar]).shuffled([0] * lanes)

    @classmethod
    def loaded(cls, builder: Any, address: Any, element: Any, lanes: int) -> "Vector":
        pointer = builder.inttoptr(address, ir.VectorType(element, lanes).as_pointer())
        return cls(builder, builder.load(pointer, align=1))

    def store(self, address: Any) -> None:
        self.builder.store(self.value, self.builder.inttoptr(address, self.value.type.as_pointer()), align=1)

    def stream(self, address: Any, alignment: int) -> None:
        """A store that bypasses the cache."""
        builder = self.builder
        store = builder.store(self.value, builder.inttoptr(address, self.value.type.as_pointer()), alignment)
        store.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))

    @property
    def element(self) -> Any:
        return self.value.type.element

    @property
    def lanes(self) -> int:
        return int(self.value.type.count)

    @property
    def is_float(self) -> bool:
        return not isinstance(self.element, ir.IntType)

    def like(self, other: Any) -> "Vector":
        return (
            other
            if isinstance(other, Vector)
            else Vector.of(self.builder, self.element, [other] * self.lanes)
        )

    def emit(self, instruction: str, *operands: Any, **options: Any) -> "Vector":
        return Vector(self.builder, getattr(self.builder, instruction)(self.value, *operands, **options))

    def cast(self, instruction: str, element: Any) -> "Vector":
        return self.emit(instruction, ir.VectorType(element, self.lanes))

    def call(self, intrinsic: str, element: Any = None) -> "Vector":
        """An LLVM intrinsic of one argument, whose result has another `element` if that is given."""
        result = ir.VectorType(element or self.element, self.lanes)
        overloads = [f"v{self.lanes}{one.intrinsic_name}" for one in (element, self.element) if one]
        prototype = ir.FunctionType(result, [self.value.type])
        name = ".".join(("llvm", intrinsic, *overloads))
        function = cgutils.get_or_insert_function(self.builder.module, prototype, name)
        return Vector(self.builder, self.builder.call(function, [self.value]))

    def shuffled(self, lanes: Sequence[int], other: "Vector | None" = None) -> "Vector":
        """Those of `other` are numbered on from our own."""
        return self.emit("shuffle_vector", (other or self).value, Vector.of(self.builder, INT32, lanes).value)

    def lane(self, index: int) -> Any:
        return self.builder.extract_element(self.value, INT32(index))

    def any(self) -> Any:
        mask = ir.IntType(self.lanes)
        return self.builder.icmp_unsigned("!=", self.builder.bitcast(self.value, mask), mask(0))

    def __neg__(self) -> "Vector":
        return self.emit("fneg") if self.is_float else self.like(0) - self

    __add__ = _arithmetic("fadd", "add")
    __sub__ = _arithmetic("fsub", "sub")
    __mul__ = _arithmetic("fmul", "mul")
    __truediv__ = _arithmetic("fdiv", "sdiv")
    __and__ = _arithmetic("", "and_")
    __or__ = _arithmetic("", "or_")
    __lshift__ = _arithmetic("", "shl")
    __rshift__ = _arithmetic("", "lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))


def emitting(signature: Any, emit: Callable[..., Any]) -> Any:
    """What an intrinsic returns, if all that `emit` needs is the builder and the arguments."""
    return signature, lambda context, builder, signature, arguments: emit(builder, *arguments)


def moved(builder: Any, start: Any, count: Any, step: Any) -> Any:
    return builder.add(start, builder.mul(count, step))


def either(builder: Any, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Emits an if-else. Each branch gives nothing or a list of vectors, and so does the whole."""
    ends = []
    with builder.if_else(condition) as branches:
        for branch, emit in zip(branches, (then, otherwise), strict=True):
            with branch:
                ends.append((emit(), builder.block))
    merged = [builder.phi(vector.value.type) for vector in ends[0][0] or ()]
    for vectors, block in ends:
        for phi, vector in zip(merged, vectors or (), strict=True):
            phi.add_incoming(vector.value, block)
    return [Vector(builder, phi) for phi in merged]


def prefetch(builder: Any, address: Any) -> None:
    """Asks for memory, which need not exist. The hardware's own guess ends at a page."""
    ahead = builder.inttoptr(address, cgutils.voidptr_t)
    prototype = ir.FunctionType(ir.VoidType(), [ahead.type, INT32, INT32, INT32])
    read, keep, data = INT32(0), INT32(3), INT32(1)
    builder.call(
        cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0"),
        [ahead, read, keep, data],
    )


def where(condition: Vector, chosen: Any, otherwise: Any) -> Vector:
    model = chosen if isinstance(chosen, Vector) else otherwise
    return condition.emit("select", model.like(chosen).value, model.like(otherwise).value)
