"""A progress bar for a terminal or a notebook, which leaves nothing behind."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm


class _OutputLine(io.StringIO):
    """An output that each write replaces. A widget would become an error when the page is loaded again."""

    def __init__(self) -> None:
        from IPython.display import display

        super().__init__()
        self._output = display({"text/plain": ""}, raw=True, display_id=True)

    def write(self, text: str) -> int:
        if text.strip():
            self._output.update({"text/plain": text.strip()}, raw=True)
        return len(text)

    def erase(self) -> None:
        self._output.update({"text/plain": ""}, raw=True)


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def progress_bar(total: int, shown: bool, unit: str = "row") -> Iterator[Any]:
    line = _OutputLine() if shown and in_notebook() else None
    options: dict[str, Any] = {"file": line, "ncols": 100, "ascii": False} if line else {}
    try:
        with tqdm(total=total, unit=unit, leave=False, disable=not shown, **options) as bar:
            yield bar
    finally:
        if line:
            line.erase()
