"""The workload file format, as docs/formats.md describes it."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch

from kernellab.resources import DATA
from kernellab.workloads import fields
from kernellab.workloads.documents import FilePath, read_document, write_document
from kernellab.workloads.records import from_named_records, from_record, from_rows, to_record
from kernellab.workloads.sequences import Longest, Offsets, Sequences
from kernellab.workloads.sheets import is_sheet, read_sheet
from kernellab.workloads.tensors import TensorSpec
from kernellab.workloads.workload import Workload

_FORMAT = "kernellab-workloads"
_VERSION = 1


def load(path: FilePath | None = None) -> list[Workload]:
    """Read a JSON or CSV file, by default the standard suite. A ValueError names the file, row and field."""
    path = DATA / "workloads.json" if path is None else path
    with fields.inside(str(path)):
        if is_sheet(path):
            return read_sheet(path)
        document = read_document(path, _FORMAT, _VERSION)
        rows = document.pop("workloads", None)
        if document:
            raise ValueError(f"unknown field {next(iter(document))!r}: the rows belong under 'workloads'")
        return list(from_rows("workloads", rows, decode_workload))


def save(workloads: Iterable[Workload], path: FilePath) -> None:
    """Write a workload file atomically."""
    if is_sheet(path):
        raise ValueError(f"{path}: workloads are saved as JSON, as a sheet cannot hold every layout")
    write_document(path, _FORMAT, _VERSION, {}, "workloads", map(encode_workload, workloads))


def encode_workload(workload: Workload) -> dict[str, Any]:
    return {"name": workload.name} | _encode(to_record(workload))


def decode_workload(record: Any) -> Workload:
    return from_record(
        Workload,
        record,
        args=lambda args: [_decode(f"args[{i}]", arg) for i, arg in enumerate(fields.items("args", args))],
        kwargs=lambda kwargs: {
            key: _decode(f"kwargs[{key!r}]", value) for key, value in fields.mapping("kwargs", kwargs).items()
        },
        sequences=lambda records: from_named_records("sequences", records, partial(from_record, Sequences)),
    )


def _encode(value: Any) -> Any:
    if isinstance(value, TensorSpec | Sequences | Offsets | Longest):
        return to_record(value)
    if isinstance(value, torch.dtype):
        return {"torch_dtype": fields.dtype_name("dtype", value)}
    if isinstance(value, dict):
        return {key: _encode(item) for key, item in value.items()}
    return [_encode(item) for item in value] if isinstance(value, tuple) else value


def _decode(place: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_decode_single(f"{place}[{i}]", item) for i, item in enumerate(value)]
    return _decode_single(place, value)


def _decode_single(place: str, value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    with fields.inside(place):
        if value.keys() == {"torch_dtype"}:
            return fields.DTYPES[fields.dtype_name("torch_dtype", value["torch_dtype"])]
        if "offsets_of" in value:
            return from_record(Offsets, value)
        return from_record(Longest, value) if "longest_of" in value else from_record(TensorSpec, value)
