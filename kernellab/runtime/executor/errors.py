"""What the executor raises where Triton would refuse a kernel, and where it lacks a part of Triton."""

import difflib
from collections.abc import Iterable


class CompilationError(Exception):
    """Triton's compiler would refuse this."""


class UnsupportedError(AttributeError, NotImplementedError):
    """Triton has this, and the executor does not. The kernel may well be right."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} needs Triton. That is not installed, and the NumPy executor does only a part of it."
        )


def unknown(owner: str, name: str, present: Iterable[str], lacking: Iterable[str] = ()) -> AttributeError:
    """For a name that `owner` does not have here: one that only Triton has, or a slip."""
    if name in lacking:
        return UnsupportedError(f"{owner}.{name}")
    close = difflib.get_close_matches(name, present, 1, 0.7)
    guess = f" Did you mean {owner}.{close[0]}?" if close else ""
    return AttributeError(f"there is no {owner}.{name}.{guess}")
