"""Dataclasses as JSON objects: defaults are left out, and a field that is unknown or missing is named."""

import dataclasses
import difflib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from kernellab.workloads import fields

Record = TypeVar("Record")


def to_record(instance: Any) -> dict[str, Any]:
    values = {field: getattr(instance, field.name) for field in dataclasses.fields(instance)}
    return {field.name: value for field, value in values.items() if value != _default(field)}


def from_record(kind: type[Record], record: Any, **readers: Callable[[Any], Any]) -> Record:
    """Make a `kind`, passing the fields named in `readers` through them first."""
    if not isinstance(record, Mapping):
        fields.refuse(kind.__name__, "an object {...}", record)
    known = {field.name: field for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    for name in record:
        if name not in known:
            close = difflib.get_close_matches(name.lower(), known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the fields are {', '.join(known)}"
            raise ValueError(f"unknown field {name!r}: {hint}")
    for name, field in known.items():
        if name not in record and _default(field) is dataclasses.MISSING:
            raise ValueError(f"the field {name!r} is missing")
    return kind(
        **{name: readers[name](value) if name in readers else value for name, value in record.items()}
    )


def from_named_records(field: str, records: Any, read: Callable[[Any], Record]) -> dict[str, Record]:
    result = {}
    for name, record in fields.mapping(field, records).items():
        with fields.inside(f"{field}[{name!r}]"):
            result[name] = read(record)
    return result


def from_rows(field: str, rows: Any, read: Callable[[Any], Record]) -> tuple[Record, ...]:
    result = []
    for number, row in enumerate(fields.items(field, rows), start=1):
        name = row.get("name") if isinstance(row, Mapping) else None
        with fields.inside(f"row {number} ({name!r})" if name else f"row {number}"):
            result.append(read(row))
    return tuple(result)


def _default(field: dataclasses.Field[Any]) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
