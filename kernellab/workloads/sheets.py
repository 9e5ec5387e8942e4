"""Finds the header and the rows of a CSV file of shapes."""

import csv
import difflib
import io
import math
import re
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path

import charset_normalizer

from kernellab.workloads import fields
from kernellab.workloads.documents import FilePath, read_limited
from kernellab.workloads.sheet_rows import COLUMNS, workload_of
from kernellab.workloads.workload import Workload

_MOST_BYTES = 2**20
_MOST_TITLE_ROWS = 100
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_SEPARATORS = ",;\t|"
# Put after the last row. A cell that swallows it began with a quotation mark that was never closed.
_END = "\uffff"
_SUFFIXES = (".csv", ".tsv", ".txt")
_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_SYNONYMS = {
    "op": "operation operator function ops",
    "shape": "shapes size sizes input inputs input_shape input_shapes",
    "dtype": "type data_type datatype dtypes precision",
    "dim": "axis dimension",
    "diagonal": "diag",
    "backward": "requires_grad",
    "is_causal": "causal",
    "dropout_p": "dropout",
    "enable_gqa": "gqa",
}
_HEADINGS = {word: column for column, words in _SYNONYMS.items() for word in words.split()}


def is_sheet(path: FilePath) -> bool:
    return Path(path).suffix.lower() in (*_SUFFIXES, *_SPREADSHEETS)


def read_sheet(path: FilePath) -> list[Workload]:
    if Path(path).suffix.lower() in _SPREADSHEETS:
        raise ValueError("a spreadsheet's own format cannot be read: save it as CSV")
    rows = _from_header_on(_decode(read_limited(path, _MOST_BYTES)))
    number, header = next(rows)
    with fields.inside(f"row {number}"):
        columns = _columns(header)
    workloads = []
    for number, cells in rows:
        # Joining two files repeats the header.
        if list(map(_column, cells)) != list(map(_column, header)) and not _is_remark(cells):
            with fields.inside(f"row {number}"):
                workloads.append(workload_of(_by_column(columns, cells)))
    if not workloads:
        raise ValueError("there are no rows under the header")
    return workloads


def _is_remark(cells: list[str]) -> bool:
    """A comment, or the rule under a Markdown table's header. `#1` is a row's name."""
    return bool(re.match(r"#(?![0-9])", cells[0]) or re.fullmatch(r"[-:]{3,}", "".join(cells)))


def _decode(content: bytes) -> str:
    # The start is prose or headings. Cells full of digits and signs look like noise, and would mislead it.
    text = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=24, threshold=math.inf, cp_isolation=_ENCODINGS
    ).best()
    if text is None:
        raise ValueError("not text in UTF-8, UTF-16 or Windows-1252: save it as CSV in UTF-8")
    return str(text)


def _from_header_on(text: str) -> Iterator[tuple[int, list[str]]]:
    """The separator is the one that gives a row with both of the columns that every sheet needs."""
    for separator in _SEPARATORS:
        for skipped, (_, cells) in enumerate(islice(_rows(text, separator, False), _MOST_TITLE_ROWS)):
            if {"op", "shape"} <= set(map(_column, cells)):
                return islice(_rows(text, separator, True), skipped, None)
    raise ValueError(
        "found no header: one row must name the columns op and shape, as in `op,shape,dtype,dim`"
    )


def _rows(text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, numbered as a spreadsheet numbers them."""
    reader = csv.reader(
        io.StringIO(f"{text}\n{_END}", newline=""), delimiter=separator, skipinitialspace=True
    )
    number = 0
    try:
        for number, cells in enumerate(reader, start=1):
            if cells == [_END]:
                return
            if strict and cells and cells[-1].endswith(_END):
                raise ValueError(f"row {number}: a quotation mark is not closed")
            tidy = [" ".join(re.sub("[\u200b\ufeff]", "", cell).split()) for cell in cells]
            if any(tidy):
                yield number, _rejoined(tidy, separator)
    except csv.Error as error:
        if strict:
            raise ValueError(f"row {number + 1}: {error}") from None


def _rejoined(cells: list[str], separator: str) -> list[str]:
    """People type (4, 8) without quotation marks, which cuts it in two."""
    joined: list[str] = []
    depth = 0
    for cell in cells:
        if depth > 0:
            joined[-1] += f"{separator} {cell}"
        else:
            joined.append(cell)
        if depth > 0 or re.match(r"[(\[]|torch\.size", cell, re.IGNORECASE):
            depth = max(0, depth + sum(map(cell.count, "([")) - sum(map(cell.count, ")]")))
    return joined if depth == 0 else cells


def _column(heading: str) -> str:
    """One of ours may have an aside, as in `Dim (axis)`."""
    word = re.sub(r"[\s_-]+", "_", heading.lower().strip("#:* "))
    bare = word.partition("(")[0].rstrip("_")
    return bare if bare in COLUMNS else _HEADINGS.get(bare, word)


def _columns(header: list[str]) -> list[str]:
    columns = list(map(_column, header))
    for heading, column in zip(header, columns, strict=True):
        if column and columns.count(column) > 1:
            raise ValueError(f"there are two columns for {column!r}")
        # Other columns are notes, but a misspelt one of ours would silently change every call.
        if column not in COLUMNS and (close := difflib.get_close_matches(column, COLUMNS, 1, cutoff=0.8)):
            raise ValueError(f"unknown column {heading!r}: did you mean {close[0]!r}?")
    return columns


def _by_column(columns: list[str], cells: list[str]) -> dict[str, str]:
    # Before the first heading stand the numbers of the rows, as pandas writes them.
    first = next(place for place, column in enumerate(columns) if column)
    for place, (column, cell) in enumerate(zip_longest(columns, cells)):
        if cell and not column and place > first:
            raise ValueError(
                f"cell {place + 1}, {cell!r}, has no heading: give it one, or write a shape as 4x8 or (4, 8)"
            )
    return {column: cell for column, cell in zip(columns, cells, strict=False) if column and cell}
