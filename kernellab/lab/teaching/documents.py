"""A notebook or a Python file, as its cells."""

import ast
import json
from importlib.util import decode_source
from typing import Any

import msgspec

MOST_BYTES = 128 * 2**20


class Cell(msgspec.Struct):
    cell_type: str
    source: str | list[str] = ""
    metadata: dict[str, Any] | None = None
    attachments: dict[str, Any] | None = None

    @property
    def text(self) -> str:
        return "".join(self.source).replace("\r\n", "\n")


class _Notebook(msgspec.Struct):
    cells: list[Cell]


def notebook_cells(content: bytes) -> list[Cell]:
    """Asks no more of a file than grading needs, as Colab and editors each bend the format their own way."""
    if not content.strip():
        raise ValueError("the file is empty")
    try:
        # Given bytes, json detects UTF-8, UTF-16 and their byte-order marks.
        return msgspec.convert(json.loads(content, strict=False), _Notebook).cells
    except UnicodeDecodeError:
        raise ValueError("not text in UTF-8 or UTF-16: save it from Jupyter, as .ipynb") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"damaged, or not a notebook: {error}") from None
    except msgspec.ValidationError as error:
        raise ValueError(f"not a notebook of format 4: {error}") from None


def python_text(content: bytes) -> str:
    try:
        return decode_source(content)
    except (SyntaxError, UnicodeDecodeError):
        raise ValueError("Python cannot read this encoding: save it in UTF-8") from None


def python_cells(text: str) -> list[Cell]:
    """Cut after each exercise's definition and each check, so that a notebook shows what they give."""
    try:
        ends = [statement.end_lineno for statement in ast.parse(text).body if _shows(statement)]
    except SyntaxError as error:
        raise ValueError(f"line {error.lineno}: {error.msg}") from None
    lines = text.split("\n")
    parts = (
        "\n".join(lines[start:end]).strip("\n") for start, end in zip([0, *ends], [*ends, None], strict=True)
    )
    return [Cell("code", part) for part in parts if part.strip()]


def has_checks(text: str) -> bool:
    """Whether a Python file is a sheet to be filled in, and not a module for a notebook to import."""
    return any(_called(node) == "check" for node in ast.walk(ast.parse(text)))


def _shows(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and any(map(_called, ast.walk(statement)))


def _called(node: ast.AST) -> str:
    """The function of `lab` for exercises that this calls, if it does."""
    name = ast.unparse(node.func).split("lab.")[-1] if isinstance(node, ast.Call) else ""
    return name if name in ("define_exercise", "exercise", "check") else ""
