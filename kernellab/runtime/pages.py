"""Huge pages for large new outputs, where Linux gives them on request.

Fresh memory costs a page fault every 4 KiB, which takes several times longer than filling the page.
"""

import ctypes
import mmap

_HUGE_PAGE = 2 << 20
_ADVICE: int | None = getattr(mmap, "MADV_HUGEPAGE", None)

WORTH_ASKING = 2 * _HUGE_PAGE

if _ADVICE is not None:
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def ask_for_huge_pages(address: int, size: int) -> None:
    """A hint about the whole huge pages inside a buffer; the system is free to ignore it."""
    start = -(-address // _HUGE_PAGE) * _HUGE_PAGE
    stop = (address + size) // _HUGE_PAGE * _HUGE_PAGE
    if _ADVICE is not None and stop > start:
        _madvise(start, stop - start, _ADVICE)
