"""A table with a headline and notes, which shows itself in a terminal and in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from kernellab.runtime.tables import Rows, html_table, text_table


class Page(NamedTuple):
    headline: str
    header: Sequence[str]
    rows: Rows
    notes: Sequence[str] = ()


class Report(ABC):
    """Names come from files and from users' programs, so every piece stays text wherever it is shown."""

    @abstractmethod
    def _page(self) -> Page: ...

    def __repr__(self) -> str:
        headline, header, rows, notes = self._printable_page()
        return "\n".join([headline, *([text_table([header, *rows], "  ")] if rows else []), *notes])

    def _repr_html_(self) -> str:
        headline, header, rows, notes = self._printable_page()
        table = html_table(header, rows) if rows else ""
        body = f"<p><b>{escape(headline)}</b></p>{table}<p>{'<br>'.join(map(escape, notes))}</p>"
        # Jupyter would otherwise typeset whatever stands between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'

    def _printable_page(self) -> Page:
        headline, header, rows, notes = self._page()
        cells = [list(map(printable, row)) for row in rows]
        return Page(printable(headline), header, cells, list(map(printable, notes)))


def printable(text: str) -> str:
    """Names come from files: spell out whatever a terminal would obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def counted(count: float, one: str, several: str = "") -> str:
    return f"{count:,.0f} {one if count == 1 else several or one + 's'}"
