"""Small tables of text, for a terminal and for a notebook."""

from collections.abc import Sequence
from html import escape

Rows = Sequence[Sequence[str]]

_LONGEST_UNBROKEN = 40


def text_table(rows: Rows, indent: str = "") -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows)
    return "\n".join(indent + line.rstrip() for line in lines)


def html_table(header: Sequence[str], rows: Rows) -> str:
    body = "".join(_html_row("td", row) for row in rows)
    return f"<table><thead>{_html_row('th', header)}</thead><tbody>{body}</tbody></table>"


def _html_row(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(_html_cell(tag, cell) for cell in cells)}</tr>"


def _html_cell(tag: str, text: str) -> str:
    """In a narrow window only sentences wrap, and the table scrolls if that is not enough."""
    fit = "white-space:nowrap" if len(text) <= _LONGEST_UNBROKEN else "min-width:18em"
    return f'<{tag} style="text-align:left;{fit}">{escape(text)}</{tag}>'
