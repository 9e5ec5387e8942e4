"""A kernel's values: blocks and scalars with Triton's arithmetic. Constants stay Python's own numbers."""

import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, ClassVar, NoReturn

import numpy as np

from kernellab.runtime.executor import dtypes
from kernellab.runtime.executor.dtypes import dtype, float32, int1, int64
from kernellab.runtime.executor.errors import CompilationError, unknown
from kernellab.runtime.gpu.launches import BlockAsCondition

MOST_ELEMENTS = 2**20


class constexpr:
    """Marks a parameter or a global variable as known when the kernel is compiled."""

    def __init__(self, value: Any) -> None:
        self.value: Any = unwrapped(value)

    def __repr__(self) -> str:
        return f"constexpr[{self.value!r}]"


def unwrapped(value: Any) -> Any:
    return value.value if isinstance(value, constexpr) else value


_WithOperators: Any = object
"""They are set from tables at the end of this file, where a type checker cannot see them."""


class tensor(_WithOperators):
    methods: ClassVar[dict[str, Callable[..., Any]]] = {}
    """The functions of `tl` that can also be called as `x.sum()`."""
    __array_ufunc__ = None

    def __init__(self, data: Any, element: dtype) -> None:
        self.data, self.dtype = np.asarray(data), element

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def numel(self) -> int:
        return self.data.size

    @property
    def type(self) -> Any:
        block = SimpleNamespace(scalar=self.dtype, element_ty=self.dtype, shape=self.shape)
        return block if self.shape else self.dtype

    @property
    def handle(self) -> "tensor":
        """Triton's interpreter keeps the array at `handle.data`, and the tracer looks there."""
        return self

    @property
    def T(self) -> "tensor":
        return self.trans()

    def to(self, dtype: dtype, fp_downcast_rounding: str | None = None, bitcast: bool = False) -> "tensor":
        return cast(self, dtype, fp_downcast_rounding, bitcast)

    def __getattr__(self, name: str) -> Any:
        if name not in self.methods:
            raise unknown("tensor", name, [*self.methods, "to", "shape", "dtype"], ("atomic_poll", "topk"))
        return self.methods[name].__get__(self)

    def __getitem__(self, where: Any) -> "tensor":
        parts = where if isinstance(where, tuple) else (where,)
        if not all(part is None or (isinstance(part, slice) and part == slice(None)) for part in parts):
            cure = "read with tl.load(pointer + offsets)" if self.dtype.is_ptr() else "select with tl.where"
            raise CompilationError(f"a kernel can index only with `:` and None, as in x[:, None]: {cure}")
        if sum(part is not None for part in parts) > len(self.shape):
            raise CompilationError(f"too many indices for {self.described()}")
        return tensor(self.data[parts], self.dtype)

    def __setitem__(self, where: Any, value: Any) -> NoReturn:
        raise CompilationError(
            "a kernel cannot assign to an index: write with tl.store(pointer + offsets, x)"
        )

    def __bool__(self) -> bool:
        if self.numel > 1:
            raise BlockAsCondition(
                f"a condition must be a single value, but this is {self.described()}: "
                "pass it as a mask, or use tl.where"
            )
        return bool(self.data.item())

    def __neg__(self) -> "tensor":
        return tensor(-self.data, self.dtype) if self.dtype.is_floating() else subtract(False, self)

    def __pos__(self) -> "tensor":
        return self

    def __invert__(self) -> "tensor":
        _require_integers("~", self)
        return tensor(~self.data, self.dtype)

    def __pow__(self, other: Any) -> NoReturn:
        raise CompilationError("Triton has no ** for a kernel's values: multiply, or use tl.sqrt or tl.exp")

    __rpow__ = __pow__

    def __matmul__(self, other: Any) -> NoReturn:
        raise CompilationError("Triton has no @: use tl.dot")

    def __float__(self) -> NoReturn:
        raise CompilationError(
            "Python's own functions, such as float, int and math.exp, take only constants in a kernel: "
            "use .to(tl.float32), or a function of tl"
        )

    __int__ = __index__ = __float__

    def __len__(self) -> NoReturn:
        raise CompilationError(
            "len, unpacking and `for` do not work on a block or a pointer: pass sizes as arguments"
        )

    __iter__ = __len__

    def described(self) -> str:
        kind = "true-or-false (int1)" if self.dtype is int1 else self.dtype
        return f"a block of {kind} with shape {self.shape}" if self.shape else f"a single {kind}"

    def __repr__(self) -> str:
        return str(self.data)


def to_tensor(value: Any) -> tensor:
    if isinstance(value, tensor):
        return value
    if not isinstance(value, int | float):
        raise CompilationError(f"expected a number or a block, but got {value!r}")
    return constant(value, dtypes.of_number(value))


def constant(number: float, target: dtype) -> tensor:
    return tensor(dtypes.converted(float(number) if target.is_floating() else number, target), target)


def cast(input: Any, dtype: dtype, fp_downcast_rounding: str | None = None, bitcast: bool = False) -> tensor:
    value = to_tensor(input)
    source = value.dtype
    if not isinstance(dtype, dtypes.dtype):
        raise CompilationError(f"expected one of Triton's types, such as tl.float32, but got {dtype!r}")
    if source == dtype:
        return value
    if source.is_ptr() or dtype.is_ptr():
        if source.is_floating():
            raise CompilationError(f"cannot cast {source} to {dtype}: an address must be held in an int64")
        if not dtype.is_ptr() and dtype not in (int1, int64, dtypes.uint64):
            raise CompilationError(f"cannot cast {source} to {dtype}: is a tl.load missing?")
    elif bitcast:
        if source.primitive_bitwidth != dtype.primitive_bitwidth:
            raise CompilationError(f"cannot bitcast {source} to {dtype}, whose size differs")
        return tensor(dtypes.from_bits(dtypes.to_bits(value.data, source), dtype), dtype)
    result = dtypes.converted(value.data, dtype)
    if fp_downcast_rounding == "rtz":
        too_far = np.abs(result) > np.abs(value.data)
        bits = dtypes.to_bits(result, dtype)
        result = dtypes.from_bits(np.where(too_far, bits - 1, bits), dtype)
    return tensor(result, dtype)


def broadcast_shape(*values: tensor) -> tuple[int, ...]:
    try:
        shape = np.broadcast_shapes(*(value.shape for value in values))
    except ValueError:
        shapes = " and ".join(str(value.shape) for value in values if value.shape)
        raise CompilationError(f"blocks of the shapes {shapes} do not broadcast") from None
    return checked_shape(shape)


def checked_shape(shape: Any) -> tuple[int, ...]:
    if not isinstance(shape, tuple | list) or not all(isinstance(size, int) for size in shape):
        raise CompilationError(f"a block's shape must be a tuple of tl.constexpr integers, but got {shape!r}")
    count = 1
    for size in shape:
        if size < 1 or size & (size - 1):
            raise CompilationError(f"each size of a block must be a power of 2, but got {tuple(shape)}")
        count *= size
    if count > MOST_ELEMENTS:
        raise CompilationError(f"a block holds at most {MOST_ELEMENTS:,} elements, but got {tuple(shape)}")
    return tuple(shape)


def unified(left: Any, right: Any, divides: bool = False) -> tuple[Any, Any, dtype]:
    """Both as arrays of one type. A constant takes the other side's type, unless it is of a higher kind."""
    first, second = to_tensor(left), to_tensor(right)
    if first.dtype.is_ptr() or second.dtype.is_ptr():
        has_float = first.dtype.is_floating() or second.dtype.is_floating()
        raise CompilationError(
            f"cannot compute with {first.dtype} and {second.dtype}: a pointer takes only + and - of "
            f"integers. Is a tl.load missing{', or was an index divided with / and not //' * has_float}?"
        )
    types = [first.dtype, second.dtype]
    if (first is left) != (second is right):
        strong, weak = types if first is left else types[::-1]
        types = [strong, strong] if weak.kind <= strong.kind else types
    common = dtypes.promoted(types[0], types[1], divides)
    if first.shape != second.shape and first.shape and second.shape:
        broadcast_shape(first, second)
    return _as_operand(left, common), _as_operand(right, common), common


def _as_operand(value: Any, target: dtype) -> Any:
    if isinstance(value, tensor):
        return cast(value, target).data
    if target.is_int() and not target.get_int_min_value() <= value <= target.get_int_max_value():
        raise CompilationError(f"the constant {value} is out of range for {target}: cast the other side")
    return constant(value, target).data


def computed(function: Callable[..., Any], left: Any, right: Any, divides: bool = False) -> tensor:
    first, second, common = unified(left, right, divides)
    if common is int1:  # An integer of one bit, which wraps like any other.
        return tensor(function(first.astype(np.uint8), second.astype(np.uint8)) & 1 == 1, int1)
    return tensor(dtypes.converted(function(first, second), common), common)


def _is_pointer(value: Any) -> bool:
    return isinstance(value, tensor) and value.dtype.is_ptr()


def add(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    pointer, offset = (y, x) if _is_pointer(y) else (x, y)
    if not _is_pointer(pointer) or not (offset := to_tensor(offset)).dtype.is_int():
        return computed(np.add, x, y)
    broadcast_shape(pointer, offset)
    steps = offset.data.astype(np.int64) * pointer.dtype.element_ty.itemsize
    return tensor(pointer.data + steps, pointer.dtype)


def subtract(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    return add(x, -y) if _is_pointer(x) and not _is_pointer(y) else computed(np.subtract, x, y)


def multiply(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    return computed(np.multiply, x, y)


def divide(x: Any, y: Any, ieee_rounding: bool = False, approx: bool = False) -> tensor:
    first, second, common = unified(x, y, divides=True)
    common = common if common.is_floating() else float32
    return tensor(dtypes.converted(first, common) / dtypes.converted(second, common), common)


def _require_integers(symbol: str, *values: Any) -> None:
    if not all(to_tensor(value).dtype.is_int() for value in values):
        types = " and ".join(to_tensor(value).dtype.name for value in values)
        brackets = ": put each comparison in brackets" if symbol in "&|" else ""
        raise CompilationError(f"{symbol} takes integers, but got {types}{brackets}")


def _on_integers(symbol: str, function: Callable[..., Any]) -> Callable[[Any, Any], tensor]:
    def apply(left: Any, right: Any) -> tensor:
        _require_integers(symbol, left, right)
        return computed(function, left, right, divides=symbol == "//")

    return apply


def _shift_right(left: Any, right: Any) -> tensor:
    """Whether the sign is carried along depends on the left side's own type, not on the result's."""
    kind = "i" if to_tensor(left).dtype.is_int_signed() else "u"

    def shift(values: Any, counts: Any) -> Any:
        viewed = f"{kind}{values.itemsize}"
        return values.view(viewed) >> counts.view(viewed)

    return _on_integers(">>", shift)(left, right)


def _comparison(function: Callable[..., Any]) -> Callable[[Any, Any], tensor]:
    return lambda left, right: tensor(function(*unified(left, right)[:2]), int1)


def _swapped(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda right, left: function(left, right)


def _on_values(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*map(unwrapped, operands))


_OPERATORS: dict[str, Any] = {
    "add": add,
    "sub": subtract,
    "mul": multiply,
    "truediv": divide,
    # As in C, the quotient is rounded toward zero, and the remainder has the sign of the left side.
    "floordiv": _on_integers("//", lambda left, right: (left - np.fmod(left, right)) // right),
    "mod": lambda left, right: computed(np.fmod, left, right, divides=True),
    "and": _on_integers("&", np.bitwise_and),
    "or": _on_integers("|", np.bitwise_or),
    "xor": _on_integers("^", np.bitwise_xor),
    "lshift": _on_integers("<<", np.left_shift),
    "rshift": _shift_right,
}
for _name, _function in _OPERATORS.items():
    setattr(tensor, f"__{_name}__", _function)
    setattr(tensor, f"__r{_name}__", _swapped(_function))
    setattr(constexpr, f"__{_name}__", _on_values(getattr(operator, f"__{_name}__")))
    setattr(constexpr, f"__r{_name}__", _swapped(getattr(constexpr, f"__{_name}__")))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(tensor, f"__{_name}__", _comparison(getattr(operator, _name)))
    setattr(constexpr, f"__{_name}__", _on_values(getattr(operator, _name)))
_UNARY: dict[str, Any] = {"bool": bool, "index": operator.index, "neg": operator.neg, "hash": hash}
for _name, _unary in _UNARY.items():
    setattr(constexpr, f"__{_name}__", _on_values(_unary))
