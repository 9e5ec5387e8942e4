"""Reads single cells as people type them and as spreadsheets save them. Nothing is evaluated."""

import re
from typing import Any

from kernellab.workloads import fields

Shape = tuple[int, ...]

_DTYPE_SYNONYMS = {
    "float16": "f16 fp16 half",
    "bfloat16": "bf16",
    "float32": "f32 fp32 float single",
    "float64": "f64 fp64 double",
    "complex64": "c64 cfloat",
    "complex128": "c128 cdouble",
    "bool": "boolean",
    "uint8": "u8 byte",
    "int8": "i8",
    "int16": "i16 short",
    "int32": "i32 int",
    "int64": "i64 long",
}
_DTYPES = {word: name for name, words in _DTYPE_SYNONYMS.items() for word in words.split()}
_FLAGS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)

_WHOLE = re.compile(r"([+-]?[0-9]{1,19})(?:[.,]0{1,2})?")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:e[+-]?[0-9]+)?")
_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_BETWEEN_SIZES = r" ?[,;x×*] ?| "
_DECIMAL_COMMA = re.compile(r"[0-9]+,0")
_GROUPED_DIGITS = re.compile(r"[1-9][0-9]{0,2}(?:[,. '][0-9]{3})+")


def whole_number(column: str, cell: str) -> int:
    text = re.sub("[\u2212\u2013]", "-", cell)
    match = _WHOLE.fullmatch(text)
    if match is None:
        fields.refuse(column, "a whole number in plain digits, with no separator or exponent", cell)
    return int(match[1])


def decimal(column: str, cell: str) -> float:
    if not _DECIMAL.fullmatch(cell.lower()):
        fields.refuse(column, "a number", cell)
    return fields.number(column, float(cell.replace(",", ".")))


def flag(column: str, cell: str) -> bool:
    return _FLAGS[fields.choice(column, cell.lower(), _FLAGS)]


def dtype(column: str, cell: str) -> str:
    name = cell.lower().removeprefix("torch.").replace(" ", "")
    return fields.dtype_name(column, _DTYPES.get(name, name))


def note(cell: str) -> Any:
    """A cell of a column that means nothing to us."""
    return int(cell) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", cell) else cell


def shapes(column: str, cell: str) -> list[Shape]:
    """`4x8`, `(4, 8)`, `[4, 8]` or `torch.Size([4, 8])`; several are joined by `+`, `;` or a comma."""
    text = re.sub(r"torch\.size\(([^()]*)\)", r"\1", cell.lower())
    if bracketed := _BRACKETED.findall(text):
        if _BRACKETED.sub("", text).strip(" ,;+()[]"):
            fields.refuse(column, "shapes such as 4x8 or (4, 8)", cell)
        return [_sizes(column, part, cell) for part in bracketed]
    # Where x joins the sizes, a comma and a space can only stand between two shapes.
    between = r"[+;]|, " if re.search(r"[x×*]", text) else r"[+;](?<!e\+)"
    return [_bare_shape(column, part.strip(), cell) for part in re.split(between, text)]


def _bare_shape(column: str, text: str, cell: str) -> Shape:
    if re.search(r"[x×*]", text):
        return _checked_sizes(column, re.split(r" ?[x×*] ?", text), cell)
    if _GROUPED_DIGITS.fullmatch(text):
        one, several = re.sub(r"\D", "", text), "x".join(str(int(part)) for part in re.split(r"\D", text))
        raise ValueError(f"{column}: {cell!r} could be one size or several: write {one} or {several}")
    if _DECIMAL_COMMA.fullmatch(text):
        size = text.partition(",")[0]
        raise ValueError(f"{column}: {cell!r} could be one size or two: write {size} or {size}x0")
    return _sizes(column, text, cell) or fields.refuse(column, "shapes such as 4x8 or (4, 8)", cell)


def _sizes(column: str, text: str, cell: str) -> Shape:
    inner = text.strip().removesuffix(",").strip()
    if _has_grouped_digits(inner):
        raise ValueError(
            f"{column}: {cell!r} may group digits: write plain sizes, as in (4, 16384) or 4x16x384"
        )
    return _checked_sizes(column, re.split(_BETWEEN_SIZES, inner), cell) if inner else ()


def _has_grouped_digits(text: str) -> bool:
    """As in `4, 16,384`: a lone comma or space before three digits, among separators of another kind."""
    separators = set(re.findall(_BETWEEN_SIZES, text))
    return len(separators) > 1 and re.search(r"(?<!\d)\d{1,3}[, ]\d{3}(?!\d)", text) is not None


def _checked_sizes(column: str, parts: list[str], cell: str) -> Shape:
    # A leading zero is the rest of a number that was written with a separator, as in (4, 1,024).
    matches = [re.fullmatch(r"(0|[1-9][0-9]{0,17})(?:\.0{1,2})?", part) for part in parts]
    if not all(matches):
        fields.refuse(column, "sizes in plain digits, such as 4x8 or (4, 8)", cell)
    return tuple(int(match[1]) for match in matches if match)
