"""Triton's disk cache, made to survive damaged files and a folder that cannot be written.

Triton trusts its files, and would hand a truncated binary to the driver.
"""

import functools
import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from kernellab.runtime.compat import private
from kernellab.runtime.loading import undisturbed

_knobs = private("triton:knobs.cache")
_FileCacheManager: Any = private("triton.runtime.cache:FileCacheManager") or object
cache_manager = private("triton.runtime.cache:get_cache_manager")
"""Of a key. Without it, machine code is found by Triton's own, slower search."""


@contextmanager
def checked_cache() -> Iterator[None]:
    """For one compilation. A cache manager that the user chose stays in charge."""
    with undisturbed(), _knobs.scope() if _knobs else nullcontext():
        if _knobs and _knobs.manager_class is None and _FileCacheManager is not object:
            _knobs.manager_class = _SealedCache
        yield


class _SealedCache(_FileCacheManager):
    """A kernel's files count only if they match the hash that was stored with them."""

    def __init__(self, key: str, **kind: bool) -> None:
        try:
            super().__init__(key, **kind)
        except OSError:
            self._move_to_spare_folder()

    def get_group(self, filename: str) -> Any:
        try:
            group = super().get_group(filename)
            return group if Path(self.cache_dir, f"{filename}.seal").read_bytes() == _seal(group) else None
        except (OSError, ValueError, AttributeError, TypeError):
            return None

    def put_group(self, filename: str, group: dict[str, str]) -> Any:
        self.put(_seal(group), f"{filename}.seal")
        return super().put_group(filename, group)

    def put(self, data: Any, filename: str, binary: bool = True) -> Any:
        try:
            return super().put(data, filename, binary)
        except OSError:
            self._move_to_spare_folder()
            return super().put(data, filename, binary)

    def _move_to_spare_folder(self) -> None:
        folder = Path(_spare_folder().name, self.key)
        folder.mkdir(parents=True, exist_ok=True)
        self.cache_dir = str(folder)


def _seal(group: dict[str, str]) -> bytes:
    digest = hashlib.sha256()
    for name, path in sorted(group.items()):
        digest.update(name.encode() + Path(path).read_bytes())
    return digest.digest()


@functools.cache
def _spare_folder() -> tempfile.TemporaryDirectory[str]:
    """Triton cannot compile without files. These last as long as the process."""
    return tempfile.TemporaryDirectory(prefix="kernellab-", ignore_cleanup_errors=True)
