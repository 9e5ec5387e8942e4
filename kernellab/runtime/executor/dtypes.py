"""Triton's element types, and its rules for the type of a result."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernellab.runtime.executor.errors import CompilationError

BOOLEAN, INTEGRAL, FLOATING, POINTER = range(4)


@dataclass(frozen=True, repr=False, eq=False)
class dtype:
    name: str
    primitive_bitwidth: int
    kind: int
    array_type: Any
    """NumPy has no bfloat16: those values are held as float32, and rounded after every operation."""

    @property
    def itemsize(self) -> int:
        return max(self.primitive_bitwidth // 8, 1)

    @property
    def scalar(self) -> "dtype":
        return self

    @property
    def int_bitwidth(self) -> int:
        return self.primitive_bitwidth

    def is_floating(self) -> bool:
        return self.kind == FLOATING

    def is_int(self) -> bool:
        return self.kind <= INTEGRAL

    def is_bool(self) -> bool:
        return self.kind == BOOLEAN

    def is_ptr(self) -> bool:
        return self.kind == POINTER

    def is_int_signed(self) -> bool:
        return self.kind == INTEGRAL and self.name.startswith("int")

    def is_int_unsigned(self) -> bool:
        return self.is_int() and not self.is_int_signed()

    def get_int_min_value(self) -> int:
        return -(1 << self.primitive_bitwidth - 1) if self.is_int_signed() else 0

    def get_int_max_value(self) -> int:
        return (1 << self.primitive_bitwidth - self.is_int_signed()) - 1

    def __getattr__(self, name: str) -> Any:
        """`is_fp16()`, `is_int64()` and their like."""
        if not name.startswith(("is_fp", "is_bf", "is_int", "is_uint")):
            raise AttributeError(f"the type {self.name} has no {name}")
        return lambda: self.name == name.removeprefix("is_")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, dtype) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name


class pointer_type(dtype):
    element_ty: dtype

    def __init__(self, element_ty: dtype, address_space: Any = None, const: bool = False) -> None:
        super().__init__(f"pointer<{element_ty}>", 64, POINTER, np.int64)
        object.__setattr__(self, "element_ty", element_ty)


int1 = dtype("int1", 1, BOOLEAN, np.bool_)
int8, int16, int32, int64, uint8, uint16, uint32, uint64 = (
    dtype(f"{sign}{bits}", bits, INTEGRAL, getattr(np, f"{sign}{bits}"))
    for sign in ("int", "uint")
    for bits in (8, 16, 32, 64)
)
float16 = dtype("fp16", 16, FLOATING, np.float16)
bfloat16 = dtype("bf16", 16, FLOATING, np.float32)
float32 = dtype("fp32", 32, FLOATING, np.float32)
float64 = dtype("fp64", 64, FLOATING, np.float64)

BY_NAME = {one.name: one for one in (int1, int8, int16, int32, int64, uint8, uint16, uint32, uint64)}
BY_NAME |= {"float16": float16, "bfloat16": bfloat16, "float32": float32, "float64": float64}


def from_signature(kind: str) -> dtype:
    """From the spelling in a kernel's signature, such as `i32` or `*fp16`."""
    if kind.startswith("*"):
        return pointer_type(from_signature(kind[1:]))
    name = {"i": "int", "u": "uint"}[kind[0]] + kind[1:] if kind[1].isdigit() else kind
    return int1 if name == "uint1" else next(one for one in BY_NAME.values() if one.name == name)


def of_number(number: float) -> dtype:
    """The type that a number gets when it is written in a kernel."""
    if isinstance(number, bool):
        return int1
    if isinstance(number, float):
        return (
            float64 if 0 < abs(number) < 2**-126 or 3.4028234663852886e38 < abs(number) < np.inf else float32
        )
    for one in (int32, uint32, int64, uint64):
        if one.get_int_min_value() <= number <= one.get_int_max_value():
            return one
    raise CompilationError(f"the integer {number} does not fit 64 bits")


def promoted(left: dtype, right: dtype, divides: bool = False) -> dtype:
    """A float beats an integer, the wider type the narrower, and unsigned beats signed, as in C."""
    pair = (left, right)
    if left.is_floating() or right.is_floating():
        if float64 in pair:
            return float64
        if divides or float32 in pair:
            return float32
        return float16 if float16 in pair else bfloat16 if left == right else float32
    if divides and left.is_int_signed() != right.is_int_signed():
        raise CompilationError(f"cannot divide {left} by {right}, as only one has a sign: cast one of them")
    return max(pair, key=lambda one: (one.primitive_bitwidth, one.is_int_unsigned()))


def converted(values: Any, target: dtype) -> Any:
    """As a GPU converts: floats round to the nearest, or toward zero and within range for an integer."""
    values = np.asarray(values)
    if target is bfloat16:
        single = values.astype(np.float32)
        bits = single.view(np.uint32)
        rounded = np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000, np.uint32).view(np.float32)
        return np.where(np.isnan(single), np.float32("nan"), rounded)
    if target.kind == INTEGRAL and values.dtype.kind == "f":
        most = np.nextafter(float(target.get_int_max_value() + 1), 0)
        values = np.clip(np.nan_to_num(values.astype(np.float64)), target.get_int_min_value(), most)
    return np.asarray(values).astype(target.array_type, copy=False)


def to_bits(values: Any, source: dtype) -> Any:
    """The values as they lie in memory, as unsigned integers."""
    if source is bfloat16:
        return np.asarray(values.view(np.uint32) >> 16).astype(np.uint16)
    return values.view(f"u{source.itemsize}")


def from_bits(bits: Any, target: dtype) -> Any:
    if target is bfloat16:
        return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)
    return np.asarray(bits != 0) if target is int1 else bits.view(target.array_type)
