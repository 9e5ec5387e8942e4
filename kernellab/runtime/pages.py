"""What the host's memory system offers a large copy: huge pages, and a cache of some size."""

import ctypes
import functools
import mmap
from pathlib import Path

_HUGE_PAGE = 2 << 20
_ADVICE: int | None = getattr(mmap, "MADV_HUGEPAGE", None)

WORTH_ASKING = 4 * _HUGE_PAGE

if _ADVICE is not None:
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def ask_for_huge_pages(address: int, size: int) -> None:
    """A hint that Linux may take. Faulting in fresh memory 4 KiB at a time takes longer than filling it."""
    start = -(-address // _HUGE_PAGE) * _HUGE_PAGE
    stop = (address + size) // _HUGE_PAGE * _HUGE_PAGE
    if _ADVICE is not None and stop > start:
        _madvise(start, stop - start, _ADVICE)


@functools.cache
def last_cache_bytes() -> int:
    """The size of the largest cache, where the system tells; otherwise a typical one."""
    try:
        sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        return max(int(size.read_text().strip().removesuffix("K")) for size in sizes) << 10
    except (OSError, ValueError):
        return 32 << 20


def outgrows_cache(moved: int) -> bool:
    """Whether a job of that many bytes should store past the cache, where its result would not last."""
    return moved >= last_cache_bytes() * 3 // 4
