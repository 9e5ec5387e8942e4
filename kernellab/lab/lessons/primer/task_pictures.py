"""A small call as its caller sees it: tensors with their values, and the cells that one program touches."""

from collections.abc import Collection, Mapping
from itertools import product
from typing import Any

import numpy as np
from matplotlib.patches import Patch

from kernellab.lab.display.cells import canvas, draw_caption, draw_cell, inches
from kernellab.lab.display.style import MUTED, Picture, drawing
from kernellab.lab.tracer.tensors import is_plain
from kernellab.lab.tracer.trace import Access, Trace, View

Place = tuple[int, int]

# The access pictures' hues, light enough to take dark text.
_COLOURS = {"read": "#8CC4EA", "written": "#F5B942", "atomic": "#CDA5DC", "masked lane": "#F7F08C"}
_UNTOUCHED = "#eeeeee"
_WIDTH = 29


class TaskPainter:
    def __init__(self, trace: Trace, case: Mapping[str, Any], outputs: Collection[str], worker: str) -> None:
        """`case` holds the arguments after the call, and `worker` is what to call a program."""
        self._trace, self._worker = trace, worker
        names = sorted((name for name in case if is_plain(case[name])), key=lambda name: name in outputs)
        self._tensors = {name: case[name] for name in names}
        self._others = ", ".join(f"{name} = {value}" for name, value in case.items() if name not in names)
        self._marks = {name: _marks(trace, name) for name in names}
        self._stacked = all(tensor.ndim == 1 for tensor in self._tensors.values())
        self._corners, self._height = self._arrange()

    def _arrange(self) -> tuple[dict[str, tuple[float, float]], float]:
        """Vectors go one above the other, so that their elements line up. Matrices go side by side."""
        stacked = self._stacked
        corners, left, top, bottom = {}, 0.0, 1.3, 0.0
        for name, tensor in self._tensors.items():
            last = np.subtract(np.atleast_2d(tensor).shape, 1)
            rows, columns = np.array([last, *(place for _, place in self._marks[name])]).max(axis=0) + 1
            corners[name] = (2, top) if stacked else (left, top + 0.8)
            bottom = max(bottom, corners[name][1] + rows)
            left, top = (left, top + 1.3) if stacked else (left + max(columns, 2) + 1.2, top)
        return corners, bottom + 1.3

    def draw(self, program: int) -> Picture:
        count, used = len(self._trace.programs), set()
        title = (
            f"{self._worker.capitalize()} {program} (of 0 to {count - 1})"
            if count > 1
            else "The only program"
        )
        place = self._trace.programs[program].place
        title += f", at {place} in the grid" if len(place) > 1 else ""
        with drawing(inches(self._height, _WIDTH)) as page:
            axes = canvas(page, _WIDTH, self._height)
            draw_caption(axes, 0, 0, title)
            axes.text(14, 0.45, self._others, va="center", color=MUTED)
            for name, (left, top) in self._corners.items():
                if self._stacked:
                    axes.text(left - 0.3, top + 0.5, name, ha="right", va="center")
                else:
                    axes.text(left, top - 0.4, name, va="center")
                values = dict(np.ndenumerate(np.atleast_2d(self._tensors[name])))
                own = {place: mark for (who, place), mark in self._marks[name].items() if who == program}
                used |= set(own.values())
                for row, column in values | own:
                    colour = _COLOURS.get(own.get((row, column), ""), _UNTOUCHED)
                    draw_cell(axes, left + column, top + row, colour, _label(values.get((row, column))))
            keys = [Patch(color=colour, label=mark) for mark, colour in _COLOURS.items() if mark in used]
            keys = keys or [Patch(color=_UNTOUCHED, label="it touches nothing")]
            axes.legend(handles=keys, loc="lower left", ncols=4, handlelength=1, borderaxespad=0, borderpad=0)
            return Picture(page, f"{title}: what it reads and writes of {', '.join(self._tensors)}")


def _label(value: Any) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if value % 1 == 0 else f"{value:.2f}".replace("0.", ".")


def _marks(trace: Trace, name: str) -> dict[tuple[int, Place], str]:
    """What each program did to each row and column of a tensor, and to places beyond its edges."""
    view = next(view for region in trace.regions for view in region.views if view.name == name)
    places = {offset: place for place, offset in np.ndenumerate(np.atleast_2d(view.offsets()))}
    marks: dict[tuple[int, Place], str] = {}
    for access in trace.select(name):
        touched: list[Any] = [places[offset] for offset in access.offsets.tolist()]
        mark = {"write": "written", "atomic": "atomic"}.get(access.kind, "read")
        marks |= {(access.program, place): "masked lane" for place in _overhang(access, view, touched)}
        marks |= {(access.program, place): mark for place in touched}
    return marks


def _overhang(access: Access, view: View, touched: list[Place]) -> list[Place]:
    """The places of the masked lanes. A trace has only their addresses, so find the tile that has those."""
    if not touched:
        return []
    (top, left), (bottom, _) = min(touched), max(touched)
    lanes = sorted([*access.offsets.tolist(), *access.masked.tolist()])
    row_stride, column_stride = (0, *view.strides)[-2:]
    for rows in range(bottom - top + 1, len(lanes) + 1):
        tile = list(product(range(top, top + rows), range(left, left + len(lanes) // rows)))
        if sorted(view.first + row * row_stride + column * column_stride for row, column in tile) == lanes:
            return [place for place in tile if place not in touched]
    return []
