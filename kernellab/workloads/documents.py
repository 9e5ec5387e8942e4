"""Versioned JSON files with one row per line: the envelope that workloads and results share."""

import json
import os
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from kernellab.workloads import fields

FilePath = str | os.PathLike[str]

_MOST_BYTES = 64 * 2**20


def read_limited(path: FilePath, most_bytes: int) -> bytes:
    with Path(path).open("rb") as file:
        content = file.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise ValueError(f"larger than the limit of {most_bytes // 2**20} MiB")
    return content


def read_document(path: FilePath, kind: str, version: int) -> dict[str, Any]:
    """The file's fields but for `format` and `version`, which are checked here."""
    content = read_limited(path, _MOST_BYTES)
    try:
        # Given bytes, json detects UTF-8, UTF-16 and their byte-order marks.
        document = json.loads(content, object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"damaged, or not JSON: {error}") from None
    found = document.pop("format", None) if isinstance(document, dict) else None
    if found != kind:
        fields.refuse("format", repr(kind), found)
    written = fields.integer("version", document.pop("version", None), 1)
    if written > version:
        raise ValueError(
            f"version {written} is newer than the {version} that this kernellab reads: upgrade it"
        )
    return document


def write_document(
    path: FilePath, kind: str, version: int, header: Mapping[str, Any], key: str, rows: Iterable[Any]
) -> None:
    opening = _compact({"format": kind, "version": version, **header}).removesuffix("}")
    lines = ",\n".join(map(_compact, rows))
    write_atomically(path, f'{opening},"{key}":[\n{lines}\n]}}\n'.encode())


def write_atomically(path: FilePath, content: bytes) -> None:
    """Replace the file in one step, so that a reader or a crash never meets half of it."""
    target, draft = _target_and_draft(path)
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: FilePath) -> None:
    """Raise the OSError that `write_atomically` would, and leave the file as it is."""
    _, draft = _target_and_draft(path)
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None
    draft.unlink()


def _target_and_draft(path: FilePath) -> tuple[Path, Path]:
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its folder does not exist")
    # Replacing needs no right to the file itself, so a folder, a device or a read-only file is refused here.
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise OSError(f"cannot write {path}: it is read-only, or not a plain file")
    return target, target.with_name(f".{uuid.uuid4().hex}.tmp")


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the field {key!r} is given twice in one object")
        result[key] = value
    return result
