"""Finding the solutions in an instructor's notebook or file, and taking them out."""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import nbformat

from kernellab.lab.teaching.documents import Cell
from kernellab.workloads import fields

_WORDS = r"(?P<edge>BEGIN|END)[ _-]+(?P<what>SOLUTION|HIDDEN|MARK SCHEME)(?:[ _-]+TESTS?)?"
_MARKER = re.compile(rf"\s*(?:#+|=+|<!--)\s*{_WORDS}\s*(?:#*|=+|-->)\s*", re.IGNORECASE)
_NEAR_MARKER = re.compile(
    r"#\W*(?:(?:BEGIN|START|END|STOP)\W*(?:OF\W*)?(?:SOLU|SOLN|HIDDEN\W*(?:TEST|$))"
    r"|SOLUTIONS?\W*(?:BEGIN|START|END|$))",
    re.IGNORECASE,
)
# Prose may well say "start solutions with", so there a marker is in capitals, or has a line to itself.
_NEAR_MARKER_IN_PROSE = re.compile(
    r"(?:BEGIN|START|END|STOP)[\W_]*(?:OF\W*)?(?:SOLU|SOLN|HIDDEN|MARK)"
    r"|^(?i:[\W_]*(?:begin|start|end|stop)[\W_]*(?:of\W*)?solution[\W_]*$)"
)
_DETAILS = re.compile(r"<details\b[^>]*>|</details\s*>", re.IGNORECASE)
_ANSWER = re.compile(r"\s*<summary\b[^>]*>(?:(?!</summary).)*(?:answer|solution)", re.IGNORECASE | re.DOTALL)
_COMMENT = re.compile(r"<!--(?s:.*?)-->|^\[[^]\n]*\]:[ \t]*(?:#|<>)[ \t].*", re.MULTILINE)
_STATEMENT = re.compile(r"(?:(?<=lab\.)|(?<![\w.])(?<!def ))(exercise\(\s*[^(),]+?)[\s,]*\)")
_KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}


def notebook_without_solutions(cells: Sequence[Cell]) -> bytes:
    """Built anew from the cells' text, so that no output and no tool's metadata can carry one along."""
    kept = []
    for number, cell in enumerate(cells, 1):
        with fields.inside(f"cell {number}"):
            if made := _cell_without_solutions(cell):
                kept.append({**made, "id": f"cell-{number}"})
    notebook = {"cells": kept, "metadata": {"kernelspec": _KERNEL}, "nbformat": 4, "nbformat_minor": 5}
    return f"{nbformat.writes(nbformat.from_dict(notebook))}\n".encode()


def _refuse_near_markers(text: str, near_marker: re.Pattern[str]) -> None:
    for number, line in enumerate(text.split("\n"), 1):
        if near_marker.search(line) and not _MARKER.fullmatch(line):
            raise ValueError(
                f"line {number}, {line.strip()!r}, looks like a marker: write ### BEGIN SOLUTION and "
                "### END SOLUTION, each on a line of its own"
            )


def code_without_solutions(code: str) -> str:
    _refuse_near_markers(code, _NEAR_MARKER)
    left = _STATEMENT.sub(r"\1, solution=False)", "\n".join(_unmarked(code, "...  # your code here")))
    if _parses(code) and not _parses(left):
        raise ValueError("what is left without the solution is not Python: mark whole statements")
    return left


def _cell_without_solutions(cell: Cell) -> dict[str, Any] | None:
    metadata = cell.metadata or {}
    tags = [str(tag).lower() for tag in metadata.get("tags") or ()]
    is_marked = any(map(_MARKER.fullmatch, cell.text.split("\n")))
    is_nbgraders = (metadata.get("nbgrader") or {}).get("solution") and not is_marked
    if "solution" in tags or is_nbgraders:
        return None
    folded = {"tags": ["setup"], "jupyter": {"source_hidden": True}, "cellView": "form"}
    made: dict[str, Any] = {"cell_type": cell.cell_type, "metadata": folded if "setup" in tags else {}}
    if cell.cell_type == "code":
        made |= {"source": code_without_solutions(cell.text), "outputs": [], "execution_count": None}
    else:
        _refuse_near_markers(cell.text, _NEAR_MARKER_IN_PROSE)
        text = _COMMENT.sub("", _without_answers("\n".join(_unmarked(cell.text, None)))).strip("\n")
        pictures = (cell.attachments or {}).items()
        shown = {name: picture for name, picture in pictures if f"attachment:{name}" in unquote(text)}
        made |= {"source": text} | ({"attachments": shown} if shown else {})
    return made if made["source"].strip() else None


def _unmarked(text: str, stub: str | None) -> Iterator[str]:
    """The lines outside the markers, with the stub in the place of each solution."""
    opened, what, marked = 0, "", list[str]()
    for number, line in enumerate(text.split("\n"), 1):
        if not (marker := _MARKER.fullmatch(line)):
            if opened:
                marked.append(line)
            else:
                yield line
        elif marker["edge"].upper() == "BEGIN":
            if opened:
                break
            opened, what, marked = number, marker["what"].upper(), []
        elif not opened or marker["what"].upper() != what:
            raise ValueError(f"line {number}, {line.strip()!r}, has no BEGIN before it")
        else:
            opened = 0
            if stub and what == "SOLUTION":
                first = next((one for one in marked if one.strip()[:1] not in ("", "#")), line)
                yield first.removesuffix(first.lstrip()) + stub
    if opened:
        raise ValueError(f"BEGIN {what} in line {opened} has no END {what}")


def _without_answers(text: str) -> str:
    """Without each `<details>` whose summary speaks of an answer or a solution. Hints stay."""
    kept, start, depth = [], 0, 0
    for tag in _DETAILS.finditer(text):
        if depth:
            depth += -1 if tag[0].startswith("</") else 1
            start = tag.end()
        elif not tag[0].startswith("</") and _ANSWER.match(text, tag.end()):
            kept.append(text[start : tag.start()])
            depth = 1
    if depth:
        raise ValueError("an answer's <details> is not closed in this cell")
    return "".join([*kept, text[start:]])


def _parses(code: str) -> bool:
    try:
        ast.parse(code)
    except SyntaxError:
        return False
    return True
