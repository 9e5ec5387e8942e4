"""The line of a user's program from which a call came."""

import inspect
import linecache
from pathlib import PurePath
from typing import NamedTuple

_PASSED_OVER = ("torch.", "kernellab.interop.")
_LONGEST_CODE = 120


class Site(NamedTuple):
    place: str
    """Module and line. It names no folder, as recordings are shared."""
    code: str


def calling_site() -> Site:
    """The innermost frame outside torch, or the outermost one on a thread of autograd's."""
    frame = inspect.currentframe()
    if frame is None:
        return Site("unknown", "")
    while frame.f_back and f"{frame.f_globals.get('__name__')}.".startswith(_PASSED_OVER):
        frame = frame.f_back
    file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__", "__main__"))
    if module == "__main__":
        # A notebook's cells have files with random names.
        module = "cell" if "get_ipython" in frame.f_globals else PurePath(file).name
    return Site(f"{module}:{frame.f_lineno}", linecache.getline(file, frame.f_lineno).strip()[:_LONGEST_CODE])
