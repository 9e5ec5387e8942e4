"""Checks of single fields, shared by everything that is read from a file. Each names the field it refuses."""

import reprlib
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import torch

LARGEST = 2**63 - 1
MOST_TENSORS = 1_000_000

_DTYPE_NAMES = (
    "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64 "
    "complex32 complex64 complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz"
)
DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in _DTYPE_NAMES.split()}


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


def integer(field: str, value: Any, least: int = 0, most: int = LARGEST) -> int:
    # `__index__` admits NumPy's integers, which sweeps over a range of sizes produce.
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value <= most:
        bounds = f"of {least} or more" if most == LARGEST else f"from {least} to {most}"
        refuse(field, f"a whole number {bounds}", value)
    return int(value)


def number(field: str, value: Any, least: float | None = None) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= sys.float_info.max:
        refuse(field, "a finite number", value)
    if least is not None and value < least:
        refuse(field, f"a number of {least} or more", value)
    return value


def scalar(field: str, value: Any) -> Any:
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, float):
        return float(number(field, value))
    if hasattr(value, "__index__") and not isinstance(value, torch.Tensor):
        return int(value)
    refuse(field, "a number, text, a flag or a description of a tensor", value)


def flag(field: str, value: Any) -> bool:
    if not isinstance(value, bool):
        refuse(field, "true or false", value)
    return value


def text(field: str, value: Any) -> str:
    if not isinstance(value, str):
        refuse(field, "text", value)
    return value


def choice(field: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        refuse(field, f"one of {', '.join(choices)}", value)
    return value


def items(field: str, value: Any) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        refuse(field, "a list", value)
    return tuple(value)


def integers(field: str, value: Any, most: int = LARGEST) -> tuple[int, ...]:
    return tuple(integer(field, item, most=most) for item in items(field, value))


def interval(field: str, value: Any, least: int = 0) -> tuple[int, int]:
    bounds = [integer(field, bound, least) for bound in items(field, value)]
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        refuse(field, "a pair [low, high] with low <= high", value)
    return bounds[0], bounds[1]


def mapping(field: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        refuse(field, "names with their values", value)
    return dict(value)


def dtype_name(field: str, value: Any) -> str:
    name = str(value).removeprefix("torch.") if isinstance(value, torch.dtype | str) else value
    return choice(field, name, DTYPES)
