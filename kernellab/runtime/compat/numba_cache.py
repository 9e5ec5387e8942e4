"""Numba's disk cache, with files that are checked before their machine code is loaded.

Numba trusts its files: a damaged one raises in every later process, or crashes it. This module alone touches
the private parts of Numba's cache.
"""

import contextlib
import functools
import hashlib
import pickle
import re
import sys
import uuid
import warnings
from pathlib import Path
from typing import Any

import numba

from kernellab.runtime.compat import MissingInternalError, private
from kernellab.runtime.compat.numba_linking import require_safe_linking

_FunctionCache = private("numba.core.caching:FunctionCache", "The disk cache")
_runtime = private("numba.core.runtime:rtsys")
_dumps = private("numba.core.serialize:dumps", "The disk cache")

_PACKAGE = Path(__file__).resolve().parents[2]
_IMPORT = re.compile(rb"^\s*(?:from|import) kernellab\.([\w.]+)(?: import (\([^)]*\)|.*))?", re.MULTILINE)
_SEAL_BYTES = hashlib.sha256().digest_size


def attach(compilable: Any, function: Any) -> None:
    """Give a dispatcher or a C function a cache. Without one, it is compiled anew in each process."""
    try:
        require_safe_linking()
        _dumps(None)
        cache = _FunctionCache(function)
        source_stamp = cache._impl.locator.get_source_stamp()
        path, _ = Path(cache.cache_path), cache._cache_file
    except (MissingInternalError, AttributeError) as error:
        warnings.warn(f"kernellab compiles its CPU kernels in every process: {error}", stacklevel=1)
        return
    except (RuntimeError, OSError):  # No folder can be written.
        return
    # Numba's stamp covers only the function's own file, and so misses changes to helpers.
    folder = Path(function.__code__.co_filename).resolve().parent
    stamp = (numba.__version__, source_stamp, _source_digest(folder))
    cache._cache_file = _SealedFiles(path, function.__qualname__, repr(stamp).encode())
    if _runtime and hasattr(cache, "_load_overload"):
        cache.load_overload = functools.partial(_load_quickly, cache)
    compilable._cache = cache


def _load_quickly(cache: Any, signature: Any, context: Any) -> Any:
    """Numba would first import all that it can compile, which is half of a warm first call."""
    _runtime.initialize(context)
    return cache._load_overload(signature, context)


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
        content, draft = _dumps(compiled), self._folder / f"{uuid.uuid4().hex}.tmp"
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


def sources_behind(folder: Path) -> set[Path]:
    """The modules in a kernel's folder, and all of ours that they import, however indirectly."""
    found: set[Path] = set()
    waiting = list(folder.glob("*.py"))
    while waiting:
        path = waiting.pop()
        if path in found or not path.is_file():
            continue
        found.add(path)
        for module, names in _IMPORT.findall(path.read_bytes()):
            imported = _PACKAGE.joinpath(*module.decode().split("."))
            waiting += [imported.with_suffix(".py"), imported / "__init__.py"]
            if imported.is_dir():
                waiting += [imported / f"{name}.py" for name in re.findall(r"\w+", names.decode())]
    return found


@functools.cache
def _source_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(sources_behind(folder)):
        digest.update(path.read_bytes())
    return digest.hexdigest()
