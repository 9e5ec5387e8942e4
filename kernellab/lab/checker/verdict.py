"""What the checker says, with the input that failed and a picture of what differs."""

from base64 import b64encode
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, partial
from html import escape
from typing import Any

import numpy as np
import torch

from kernellab.lab.checker.comparing import mismatches
from kernellab.lab.checker.exercise import Case
from kernellab.lab.checker.faults import Fault
from kernellab.lab.display.cells import canvas, draw_caption, draw_cell, inches
from kernellab.lab.display.style import Picture, drawing
from kernellab.lab.display.text import html, html_block
from kernellab.lab.tracer.tensors import is_plain
from kernellab.lab.tracer.trace import Trace
from kernellab.lab.views.access_pictures import TracePainter

_BORDERS = {"passed": "#009E73", "not solved yet": "#999999", "not checked": "#999999"}
_FAILED = "#D55E00"
_WINDOW_ROWS, _WINDOW_COLUMNS = 8, 12
_MOST_DRAWN_BYTES = 2**22
_WITHOUT_A_PICTURE = ("error", "endless loop", "does not compile", "not checked")


@dataclass(frozen=True, repr=False)
class Verdict:
    kind: str
    """`passed`, `not solved yet`, `not checked`, or the kind of mistake."""
    message: str
    line: str = ""
    input: str = ""
    floor_share: float | None = None
    draw: Callable[[], Picture] | None = None

    @property
    def passed(self) -> bool:
        return self.kind == "passed"

    @cached_property
    def picture(self) -> Picture | None:
        return self.draw() if self.draw else None

    def _details(self) -> dict[str, str]:
        details = {"At the line": self.line, "The smallest input that fails": self.input}
        return {label: text for label, text in details.items() if text}

    def __repr__(self) -> str:
        details = (f"{label}: {text}" for label, text in self._details().items())
        return "\n".join([f"{self.kind.capitalize()}. {self.message}", *details])

    def _repr_html_(self) -> str:
        message, _, listing = self.message.partition("\n")
        parts = [f"<b>{self.kind.capitalize()}.</b> {html(message)}"]
        parts += [f"<pre>{escape(listing)}</pre>"] if listing else []
        parts += [f"{label}:<pre>{escape(text)}</pre>" for label, text in self._details().items()]
        if picture := self.picture:
            source = f"data:image/png;base64,{b64encode(picture.png).decode()}"
            parts.append(f'<img src="{source}" width="{picture.width}" alt="{html(picture.description)}">')
        body = "".join(f"<div>{part}</div>" for part in parts)
        border = _BORDERS.get(self.kind, _FAILED)
        return html_block(f'<div style="border-left:4px solid {border};padding:2px 10px">{body}</div>')


def failure(fault: Fault, case: Case, outputs: Collection[str], trace: Trace | None = None) -> Verdict:
    draw = None
    if fault.values:
        draw = partial(_draw_values, *fault.values)
    elif trace and fault.kind not in _WITHOUT_A_PICTURE and _drawable(trace):
        program = trace.accesses[-1].program if fault.program is None else fault.program
        draw = partial(_draw_trace, trace, fault.kind.capitalize(), program)
    # A wrong value may come from the inputs' values. Every other fault comes from their layouts.
    telling = set(case) - set(outputs) if fault.values else set()
    described = "\n".join(f"{name}: {_described(value, name in telling)}" for name, value in case.items())
    return Verdict(fault.kind, fault.message, fault.line, described, draw=draw)


def _described(value: Any, with_floats: bool = False) -> str:
    if is_plain(value):
        start = f", starting {value.storage_offset()} into its memory" if value.storage_offset() else ""
        few = (with_floats or not value.is_floating_point()) and 0 < value.numel() <= 12
        values = f", values {value.tolist()}" if few else ""
        return f"shape {tuple(value.shape)}, strides {value.stride()}{start}{values}"
    if isinstance(value, list | tuple) and any(map(is_plain, value)):
        return "".join(f"\n    {_described(item)}" for item in value)
    return repr(value)


def _drawable(trace: Trace) -> bool:
    sizes = [trace.regions[number].size for number in {access.region for access in trace.accesses}]
    return 0 < sum(sizes) < _MOST_DRAWN_BYTES


def _draw_trace(trace: Trace, title: str, program: int) -> Picture:
    return TracePainter(trace, title).draw(program)


def _draw_values(got: torch.Tensor, expected: torch.Tensor, tolerance: tuple[float, float]) -> Picture:
    """As matrices with the leading dims as rows, cut to a window round the first difference."""
    length = got.shape[-1] if got.ndim else 1
    tensors = (got.detach(), expected, mismatches(got, expected, tolerance))
    yours, wanted, wrong = (tensor.reshape(-1, length) for tensor in tensors)
    row, column = divmod(int(wrong.flatten().byte().argmax()), length)
    top = max(0, min(row - 2, len(wrong) - _WINDOW_ROWS))
    left = max(0, min(column - 4, length - _WINDOW_COLUMNS))
    window = slice(top, top + _WINDOW_ROWS), slice(left, left + _WINDOW_COLUMNS)
    rows, columns = wrong[window].shape
    part = f", from row {top} and column {left}" if wrong[window].shape != wrong.shape else ""
    right = max(columns, 12) + 1
    with drawing(inches(rows + 1.2, 2 * right)) as page:
        axes = canvas(page, 2 * right, rows + 1.2)
        for edge, title, matrix in ((0, f"yours{part}", yours), (right, "expected", wanted)):
            draw_caption(axes, edge, 0, title)
            for (y, x), value in np.ndenumerate(matrix[window].double().cpu().numpy()):
                label = f"{value:.0f}" if value % 1 == 0 or abs(value) >= 10 else f"{value:.1f}"
                colour = "#EE8866" if wrong[top + y, left + x] else "#eeeeee"
                draw_cell(axes, edge + x, 1 + y, colour, label if len(label) < 5 else "…")
        return Picture(page, "your values beside the expected ones, with those that differ marked")
