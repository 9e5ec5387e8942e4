"""The base of all that is stored: a frozen dataclass whose annotations say what its fields may hold."""

import dataclasses
import difflib
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Self, get_args, get_origin, get_type_hints

from kernellab.workloads import fields


@dataclasses.dataclass(frozen=True, repr=False)
class Record:
    """Its fields are checked alike whether they come from Python or from a file.

    A field may also hold a record or None, a mapping of records by name, or a tuple of them as rows.
    """

    def __post_init__(self) -> None:
        for name, (kind, default) in _declared(type(self)).items():
            if (value := getattr(self, name)) is not default:
                object.__setattr__(self, name, _read_field(name, value, kind))

    @classmethod
    def read(cls, stored: Any) -> Self:
        """From a JSON object. A field that is unknown or missing is named."""
        if isinstance(stored, cls):
            return stored
        if not isinstance(stored, Mapping):
            fields.refuse(cls.__name__, "an object {...}", stored)
        declared = _declared(cls)
        for name in stored.keys() - declared.keys():
            close = difflib.get_close_matches(str(name).lower(), declared, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the fields are {', '.join(declared)}"
            raise ValueError(f"unknown field {name!r}: {hint}")
        for name, (_, default) in declared.items():
            if default is dataclasses.MISSING and name not in stored:
                raise ValueError(f"the field {name!r} is missing")
        return cls(**stored)

    def stored(self) -> dict[str, Any]:
        """The fields that are not at their defaults."""
        declared = _declared(type(self)).items()
        return {
            name: getattr(self, name) for name, (_, default) in declared if getattr(self, name) != default
        }


def read_rows(field: str, rows: Any, kind: Any) -> tuple[Any, ...]:
    result = []
    for number, row in enumerate(fields.items(field, rows), start=1):
        name = row.get("name") if isinstance(row, Mapping) else None
        with fields.inside(f"row {number} ({name!r})" if name else f"row {number}"):
            result.append(kind.read(row))
    return tuple(result)


def _declared_by(kind: type[Record]) -> dict[str, tuple[Any, Any]]:
    """Each field's type and default."""
    hints = get_type_hints(kind, include_extras=True)
    return {
        field.name: (
            hints[field.name],
            field.default_factory() if callable(field.default_factory) else field.default,
        )
        for field in dataclasses.fields(kind)
    }


_declared: Callable[[Any], dict[str, tuple[Any, Any]]] = cache(_declared_by)


@cache
def _record_in(kind: Any) -> type[Record] | None:
    return next((part for part in (kind, *get_args(kind)) if Record in getattr(part, "__mro__", ())), None)


def _read_field(name: str, value: Any, kind: Any) -> Any:
    if (record := _record_in(kind)) is None:
        return fields.checked(name, value, kind)
    if get_origin(kind) is tuple:
        return read_rows(name, value, record)
    if get_origin(kind) is Mapping:
        named = fields.mapping(name, value).items()
        return {key: _read_field(f"{name}[{key!r}]", item, record) for key, item in named}
    with fields.inside(name):
        return record.read(value)
