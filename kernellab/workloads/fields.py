"""Checks a value against a type with msgspec, and words the complaint: "field: expected this, got that"."""

import reprlib
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn, get_args, get_origin

import msgspec
import torch
from msgspec import Meta, inspect

LARGEST = 2**63 - 1
MOST_TENSORS = 1_000_000
_HUGE = sys.float_info.max

Natural = Annotated[int, Meta(ge=0, le=LARGEST)]
Positive = Annotated[int, Meta(ge=1, le=LARGEST)]
Count = Annotated[int, Meta(ge=1, le=MOST_TENSORS)]
Finite = Annotated[float, Meta(ge=-_HUGE, le=_HUGE)]
Amount = Annotated[float, Meta(ge=0, le=_HUGE)]
Duration = Annotated[float, Meta(gt=0, le=_HUGE, description="a time above 0")]
Scalar = int | Finite | str | bool | None

_DTYPE_NAMES = (
    "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64 "
    "complex32 complex64 complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz"
)
DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in _DTYPE_NAMES.split()}
if TYPE_CHECKING:
    DType = str | torch.dtype
else:
    DType = str  # By the time that it is checked, `dtype_name` has made it one.
_WORDS = {
    inspect.IntType: "a whole number",
    inspect.FloatType: "a finite number",
    inspect.StrType: "text",
    inspect.BoolType: "true or false",
    inspect.NoneType: "null",
}


def refuse(field: str, expected: str, value: object) -> NoReturn:
    raise ValueError(f"{field}: expected {expected}, got {reprlib.repr(value)}")


@contextmanager
def inside(place: str) -> Iterator[None]:
    """Put the place in front of any complaint, so that messages read "file: row: field: cause"."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def settle(instance: object, **values: object) -> None:
    """Store the checked form of a frozen dataclass's fields."""
    for name, value in values.items():
        object.__setattr__(instance, name, value)


def checked(field: str, value: Any, kind: Any) -> Any:
    """The value, with tuples for lists, if it is of this type."""
    value = _frozen(value)
    try:
        msgspec.convert((value,), _holder(kind))
    except msgspec.ValidationError:
        if get_origin(kind) is Sequence and isinstance(value, tuple):
            for item in value:
                checked(field, item, *get_args(kind))
        refuse(field, _in_words(inspect.type_info(kind)), value)
    return value


def integer(field: str, value: Any, least: int = 0, most: int = LARGEST) -> int:
    return checked(field, value, Annotated[int, Meta(ge=least, le=most)])


def number(field: str, value: Any, least: float = -_HUGE) -> float:
    return checked(field, value, Annotated[float, Meta(ge=least, le=_HUGE)])


def text(field: str, value: Any) -> str:
    return checked(field, value, str)


def choice(field: str, value: Any, choices: Collection[str]) -> str:
    return checked(field, value, _one_of(*choices))


def items(field: str, value: Any) -> tuple[Any, ...]:
    return checked(field, value, Sequence[Any])


def mapping(field: str, value: Any) -> dict[str, Any]:
    return checked(field, value, Mapping[str, Any])


def dtype_name(field: str, value: Any) -> str:
    name = str(value).removeprefix("torch.") if isinstance(value, torch.dtype | str) else value
    return checked(field, name, _one_of(*DTYPES))


def _frozen(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    if isinstance(value, float):
        return float(value)
    # `__index__` admits NumPy's integers, which sweeps over a range of sizes produce.
    if hasattr(value, "__index__") and not isinstance(value, bool) and not getattr(value, "ndim", 0):
        return value.__index__()
    return {key: _frozen(item) for key, item in value.items()} if isinstance(value, Mapping) else value


@lru_cache(64)
def _one_of(*choices: str) -> Any:
    return Annotated[Literal[choices], Meta(description=f"one of {', '.join(choices)}")]


@lru_cache(1024)
def _holder(kind: Any) -> type:
    """msgspec compiles a struct's types once, but a bare type at every call."""
    return msgspec.defstruct("Holder", [("value", kind)], array_like=True)


def _in_words(kind: inspect.Type) -> str:
    match kind:
        case inspect.Metadata(extra_json_schema={"description": words}):
            return words
        case inspect.IntType(ge=least, le=most) if least is not None:
            return f"a whole number {f'of {least} or more' if most == LARGEST else f'from {least} to {most}'}"
        case inspect.FloatType(ge=least) if least is not None and least > -_HUGE:
            return f"a finite number of {least} or more"
        case inspect.LiteralType(values):
            return f"one of {', '.join(map(str, values))}"
        case inspect.UnionType(types):
            return ", or ".join(map(_in_words, types))
        case inspect.TupleType(item_types):
            return f"[{'; '.join(map(_in_words, item_types))}]"
        case inspect.CollectionType(item_type=item) | inspect.DictType(value_type=item):
            whole = "names with their values" if isinstance(kind, inspect.DictType) else "a list"
            return whole if isinstance(item, inspect.AnyType) else f"{whole}, each {_in_words(item)}"
    return _WORDS.get(type(kind), "another kind of value")
