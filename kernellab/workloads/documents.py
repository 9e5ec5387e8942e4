"""Versioned JSON files with one row per line: the envelope that workloads and results share."""

import json
import os
import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from kernellab.workloads import fields
from kernellab.workloads.records import Record

FilePath = str | os.PathLike[str]
Content = TypeVar("Content", bound=Record)

# Keeps a checkpoint that was named by mistake out of memory. A file that begins as ours do has no limit.
_MOST_FOREIGN_BYTES = 64 * 2**20
_OUR_START = b'{"format":"kernellab-'


@dataclass(frozen=True)
class Format(Generic[Content]):
    """A kind of file: one record, whose field `rows` is written a line each."""

    name: str
    version: int
    content: type[Content]
    rows: str = "rows"

    def load(self, path: FilePath) -> Content:
        """A ValueError names the file, row and field."""
        with fields.inside(str(path)):
            try:
                # Given bytes, json detects UTF-8, UTF-16 and their byte-order marks.
                document = json.loads(
                    read_limited(path, _MOST_FOREIGN_BYTES), object_pairs_hook=_without_repeats
                )
                found = document.pop("format", None) if isinstance(document, dict) else None
                if found != self.name:
                    fields.refuse("format", repr(self.name), found)
                written = fields.integer("version", document.pop("version", None), 1)
                if written > self.version:
                    known = f"the {self.version} that this kernellab reads"
                    raise ValueError(f"version {written} is newer than {known}: upgrade it")
                return self.content.read(document)
            except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
                raise ValueError(f"damaged, or not JSON: {error}") from None

    def save(self, content: Content, path: FilePath) -> None:
        header = {"format": self.name, "version": self.version, **vars(content)}
        lines = ",\n".join(map(_compact, header.pop(self.rows)))
        write_atomically(
            path, f'{_compact(header).removesuffix("}")},"{self.rows}":[\n{lines}\n]}}\n'.encode()
        )


def read_limited(path: FilePath, most_bytes: int) -> bytes:
    with Path(path).open("rb") as file:
        content = file.read(most_bytes + 1)
        if len(content) > most_bytes and not content.startswith(_OUR_START):
            raise ValueError(f"larger than the limit of {most_bytes // 2**20} MiB")
        return content + file.read()


def write_atomically(path: FilePath, content: bytes) -> None:
    """Replace the file in one step, so that a reader or a crash never meets half of it."""
    target, draft = _target_and_draft(path)
    try:
        with draft.open("xb") as file:
            _copy_permissions(target, draft)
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


def _copy_permissions(target: Path, draft: Path) -> None:
    """As far as the file system and our rights allow. Windows has no `chown`."""
    with suppress(OSError, AttributeError):
        os.chown(draft, -1, target.stat().st_gid)
        os.chown(draft, target.stat().st_uid, -1)
    with suppress(OSError):
        shutil.copymode(target, draft)


def _stored(value: Any) -> dict[str, Any]:
    return value.stored() if isinstance(value, Record) else {"torch_dtype": fields.dtype_name("dtype", value)}


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False, default=_stored)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the field {key!r} is given twice in one object")
        result[key] = value
    return result
