"""Machine code on disk, in Triton's cache folder but in files of our own.

To find a file of its own, Triton first hashes its whole compiler and starts `ptxas`, which takes most of a
second.
"""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernellab.runtime.any_triton import triton, triton_lock
from kernellab.runtime.compat.triton_cache import cache_manager, checked_cache
from kernellab.runtime.gpu.variant import Variant, compile_for, source_key

_FILE = "kernellab-2.bin"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class Binary(NamedTuple):
    name: str
    shared_bytes: int
    tensor_columns: int
    """Of Blackwell's tensor memory."""
    scratch_bytes: int
    """Of global memory for each program, in which it builds tensor descriptors."""
    self_contained: bool
    """Whether it needs nothing that only Triton's launcher provides."""
    code: bytes


def binary_for(variant: Variant, capability: int) -> Binary:
    key = _key(variant, capability)
    with triton_lock, checked_cache():
        cache = cache_manager and cache_manager(key)
    path = cache and cache.get_file(_FILE)
    if path and (kept := _read(Path(path))):
        return kept
    compiled = compile_for(variant, capability)
    needs = compiled.metadata
    self_contained = not needs.profile_scratch_size and needs.num_ctas == 1
    memory = needs.shared, getattr(needs, "tmem_size", 0) or 0, needs.global_scratch_size
    binary = Binary(needs.name, *memory, self_contained, compiled.asm["cubin"])
    content = json.dumps(binary[:-1]).encode() + b"\n" + binary.code
    if cache:
        with suppress(OSError):
            cache.put(hashlib.sha256(content).digest() + content, _FILE)
    return binary


def _read(path: Path) -> Binary | None:
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(content).digest():
            header, code = content.split(b"\n", 1)
            return Binary._make((*json.loads(header), code))
    return None


def _key(variant: Variant, capability: int) -> str:
    settings = sorted(item for item in os.environ.items() if item[0].startswith("TRITON_"))
    compiler = (triton.__version__, [item for item in settings if item[0] != "TRITON_CACHE_DIR"], capability)
    facts = (compiler, source_key(variant.kernel), variant.kinds, variant.constants, variant.options)
    return hashlib.sha256(repr(facts).encode()).hexdigest()
