"""Tables for spreadsheets."""

import csv
from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernellab.runtime.report import printable
from kernellab.workloads.documents import FilePath, write_atomically

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def is_csv(path: FilePath) -> bool:
    return Path(path).suffix.lower() == ".csv"


def frame_of(kind: type, records: Iterable[Any]) -> "pd.DataFrame":
    """A line for each instance of a dataclass."""
    import pandas as pd

    return pd.DataFrame(map(asdict, records), columns=[field.name for field in fields(kind)])


def write_csv(frame: "pd.DataFrame", path: FilePath) -> None:
    safe = frame.map(_as_text).rename(columns=_as_text)
    # Quotes keep a name whole where a spreadsheet also splits at semicolons, and the mark tells it of UTF-8.
    text = safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\r\n")
    write_atomically(path, text.encode("utf-8-sig"))


def _as_text(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from taking a name for a formula."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
