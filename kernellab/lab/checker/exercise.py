"""What an exercise is, and how it shows in a notebook."""

import ast
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from kernellab.lab.display.text import markdown_listing
from kernellab.lab.tracer.functions import referred_to, source_of, with_helpers
from kernellab.lab.tracer.trace import Trace

Case = Mapping[str, Any]
"""The arguments of one call, by name. They are passed by position, in this order."""

_HIDDEN = '<details><summary style="cursor:pointer;display:list-item">{}</summary>\n\n{}\n\n</details>'
_POINTERS = (
    "This is a kernel in plain Python, and needs no Triton. Each tensor arrives as a pointer `p`, with "
    "`p.shape` and `p.strides`. `p[i]` is the element `i` places in memory after the tensor's first, and "
    "`p[i:j]` is a run of them."
)


@dataclass(frozen=True, repr=False, kw_only=True)
class Exercise:
    name: str
    kind: Literal["python", "pointers", "triton"]
    """`python` returns its answer. `pointers`, a kernel in plain Python, and `triton` fill `outputs`."""
    statement: str
    """Markdown, as are the hints and the explanation."""
    hints: Sequence[str]
    solution: Callable[..., Any] | None = None
    """Shown with the functions of its module that it calls. It may use `math`, `torch`, `triton` and `tl`."""
    explanation: str = ""
    cases: Callable[[], Iterable[Case]]
    reference: Callable[..., Any]
    """Takes a case by name, and gives the answer: for a kernel, its output or a tuple of its outputs."""
    outputs: Sequence[str] = ("out",)
    in_place: bool = False
    """Whether the outputs hold input, and need not be written everywhere."""
    tolerance: tuple[float, float] = (0.0, 0.0)
    """Relative and absolute."""
    programs: Callable[..., int] | None = None
    """For `pointers`: takes a case by name, and gives the size of a grid."""
    rule: Callable[[Trace, Case], str | None] | None = None
    """What else the statement demands of a kernel. Gives a complaint, or None."""
    timed: Callable[[str], tuple[Case, int]] | None = None
    """For `triton`: takes a device, and gives a large case with the fewest bytes that it must move."""

    @property
    def worker(self) -> str:
        """What verdicts and pictures call the one who runs the answer."""
        return "program"

    def solution_source(self) -> str:
        """To be pasted into a cell, where the names in its annotations would be unknown."""
        functions = with_helpers(self.solution)[::-1]
        needs_math = any("math" in referred_to(function) for function in functions)
        return "\n\n\n".join(["import math"] * needs_math + [_unannotated(source_of(f)) for f in functions])

    def __repr__(self) -> str:
        return _dedented(self.statement)

    def _repr_markdown_(self) -> str:
        hints = [_HIDDEN.format(f"Hint {at}", _dedented(hint)) for at, hint in enumerate(self.hints, 1)]
        worked = f"{markdown_listing(self.solution_source())}\n\n{_dedented(self.explanation)}"
        hidden = [*hints, _HIDDEN.format("Solution", worked)] if self.solution else hints
        preface = [_POINTERS] if self.kind == "pointers" else []
        return "\n\n".join([_dedented(self.statement), *preface, *hidden])


def _unannotated(source: str) -> str:
    """A kernel keeps its annotations, which Triton reads."""
    (function,) = ast.parse(source).body
    if not isinstance(function, ast.FunctionDef) or function.decorator_list or function.returns is None:
        return source
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    body = source.split("\n")[function.returns.end_lineno :]
    return "\n".join([f"def {function.name}({ast.unparse(function.args)}):", *body])


def _dedented(text: str) -> str:
    return textwrap.dedent(text).strip()
