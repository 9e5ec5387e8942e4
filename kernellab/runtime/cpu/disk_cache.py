"""Numba's disk cache, with files that are checked before their machine code is loaded.

Numba trusts its files: a damaged one raises in every later process, or crashes it. This module alone touches
the private parts of Numba's cache.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
import uuid
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_PACKAGE = Path(__file__).resolve().parents[2]
_SOURCES = ("runtime/cpu/*.py", "ops/*/cpu*.py", "ops/*/cpu/*.py", "ops/*/plan_cpu.py", "ops/*/formulas.py")
_SEAL_BYTES = hashlib.sha256().digest_size


def attach(compilable: Any, function: Any) -> None:
    """Give a dispatcher or a C function a cache, unless no folder can be written."""
    try:
        cache = _QuickCache(function)
    except (RuntimeError, OSError):
        return
    locator = cache._impl.locator
    # Numba's stamp covers only the function's own file, and so misses changes to helpers.
    stamp = (numba.__version__, locator.get_source_stamp(), _source_digest())
    cache._cache_file = _SealedFiles(Path(cache.cache_path), function.__qualname__, repr(stamp).encode())
    compilable._cache = cache


class _QuickCache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all that it can compile, which is half of a warm first call."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)


class _SealedFiles:
    """One file for each compiled function, and no index that processes could overwrite for each other.

    A file begins with a hash of its content and of the stamp, so a damaged or stale one is simply a miss.
    """

    def __init__(self, folder: Path, name: str, stamp: bytes) -> None:
        self._folder, self._name, self._stamp = folder, name, stamp

    def load(self, key: Any) -> Any:
        try:
            stored = self._path(key).read_bytes()
        except OSError:
            return None
        seal, content = stored[:_SEAL_BYTES], stored[_SEAL_BYTES:]
        return pickle.loads(content) if seal == self._seal(key, content) else None

    def save(self, key: Any, compiled: Any) -> None:
        content, draft = dumps(compiled), self._folder / f"{uuid.uuid4().hex}.tmp"
        # A full disk only means that the next process compiles again.
        with contextlib.suppress(OSError):
            try:
                draft.write_bytes(self._seal(key, content) + content)
                draft.replace(self._path(key))
            finally:
                draft.unlink(missing_ok=True)

    def _path(self, key: Any) -> Path:
        """The key holds the signature, the kind of processor, and hashes of the bytecode and the closure."""
        digest = hashlib.sha256(repr((key, sys.implementation.cache_tag)).encode()).hexdigest()
        return self._folder / f"{self._name}-{digest[:16]}.nbc"

    def _seal(self, key: Any, content: bytes) -> bytes:
        return hashlib.sha256(self._stamp + self._path(key).name.encode() + content).digest()


@functools.cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _SOURCES for path in _PACKAGE.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.hexdigest()
