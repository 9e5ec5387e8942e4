"""Drawing a trace: every tensor twice, for all programs and for one, with the bytes that moved."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch, Rectangle

from kernellab.lab.display.style import ALARM, MUTED, WIDTH, Picture, drawing, fill
from kernellab.lab.display.text import byte_size
from kernellab.lab.tracer.trace import Trace, Traffic
from kernellab.lab.views.access_maps import SHARED, UNTOUCHED, Mark, MemoryMap, maps_of
from kernellab.runtime.report import counted, printable

_KEYS = {
    Mark.OUTSIDE: ("#ffffff", ""),
    Mark.GAP: ("#f3f3f3", "gap"),
    Mark.ELEMENT: ("#d4d4d4", "untouched"),
    Mark.MASKED: ("#F0E442", "masked lane"),
    Mark.FETCHED: ("#b9dcf2", "rest of a sector"),
    Mark.READ: ("#0072B2", "read"),
    Mark.WRITTEN: ("#E69F00", "written"),
    Mark.BOTH: ("#009E73", "read and written"),
    Mark.ATOMIC: ("#7B3294", "atomic"),
    Mark.STRAY: ("#C00000", "out of bounds"),
}
_MARK_COLOURS = np.array([to_rgb(colour) for colour, _ in _KEYS.values()])
_SHARED_COLOUR = "#666666"
_MOST_ACROSS, _NOTE_LETTERS = 5, 125
# In inches.
_LEFT, _GUTTER, _LINE, _TALLEST, _LARGEST_CELL = 0.3, 0.16, 0.17, 1.7, 0.2


class TracePainter:
    """Works out once what the pictures of all programs share."""

    def __init__(self, trace: Trace, title: str, note: str = "", warning: str = "") -> None:
        self._trace, self._title, self._warning = trace, title, warning
        self._notes = [
            (line, colour)
            for text, colour in ((note, "black"), (warning, ALARM))
            for line in textwrap.wrap(text, _NOTE_LETTERS)
        ]
        self.maps = maps_of(trace)
        self._overviews = [_overview(memory) for memory in self.maps]
        self._captions = [_caption(memory) for memory in self.maps]

    def draw(self, program: int) -> Picture:
        across = math.ceil(len(self.maps) / math.ceil(len(self.maps) / _MOST_ACROSS))
        width = (WIDTH - _LEFT) / across - _GUTTER
        sizes = [_size(memory, width) for memory in self.maps]
        bands = [range(first, min(first + across, len(sizes))) for first in range(0, len(sizes), across)]
        heights = [max(0.75, *(sizes[at][1] for at in band)) for band in bands]
        head = 0.36 + _LINE * len(self._notes)
        total = head + sum(2 * height + 4 * _LINE + 0.25 for height in heights) + 0.55
        marks = [memory.marks(program) for memory in self.maps]
        with drawing(total) as page:
            page.set_layout_engine("none")
            axes = page.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[])
            _write(axes, 0.05, 0.07, self._title, fontsize=11, fontweight="bold")
            for line, (note, colour) in enumerate(self._notes):
                _write(axes, 0.05, 0.32 + _LINE * line, note, fontsize=9, color=colour)
            top = head + 0.08
            for band, height in zip(bands, heights, strict=True):
                upper, lower = top + 4 * _LINE, top + 4 * _LINE + height + 0.12
                for edge, label in ((upper, "all programs"), (lower, "this one")):
                    _write(axes, 0.07, edge, label, rotation=90, color=MUTED)
                for place, at in enumerate(band):
                    left = _LEFT + place * (width + _GUTTER)
                    for line, text in enumerate(self._captions[at]):
                        weight = "normal" if line else "bold"
                        _write(axes, left, top + line * _LINE, text, width, fontweight=weight)
                    _paint(axes, self.maps[at], self._overviews[at], left, upper, *sizes[at])
                    _paint(axes, self.maps[at], _MARK_COLOURS[marks[at]], left, lower, *sizes[at])
                top = lower + height + 0.13
            _write(axes, 0.05, top - 0.02, self._about(program), fontsize=9, fontweight="bold")
            self._add_key(axes, marks)
            axes.set(xlim=(0, WIDTH), ylim=(total, 0))
            return Picture(
                page, " ".join(filter(None, (f"{self._title}.", self._warning, self._about(program))))
            )

    def _about(self, number: int) -> str:
        program = self._trace.programs[number]
        own = [access for access in self._trace.accesses if access.program == number]
        launch = f" of launch {program.launch + 1}" if self._trace.launches > 1 else ""
        who = f"{program}{launch}, {program.kernel}" if program.place else program.kernel
        masked = sum(len(access.masked) for access in own)
        lanes = masked + sum(len(access.offsets) + len(access.strays) for access in own)
        asked = byte_size(Traffic.of(own).asked)
        return f"This one is {who}: {asked}" + (f"; {masked:,} of {lanes:,} lanes masked" if masked else "")

    def _add_key(self, axes: Axes, marks: Sequence[Any]) -> None:
        present = set(np.concatenate([cells.ravel() for cells in marks]).tolist())
        keys = [
            Patch(color=_KEYS[mark][0], label=_KEYS[mark][1]) for mark in Mark if mark and mark in present
        ]
        if any((overview == to_rgb(_SHARED_COLOUR)).all(2).any() for overview in self._overviews):
            keys.append(Patch(color=_SHARED_COLOUR, label="several programs"))
        axes.legend(handles=keys, loc="lower left", ncols=9, fontsize=8, handlelength=1, borderaxespad=0.2)


def _overview(memory: MemoryMap) -> Any:
    owners, colours = memory.owners(), _MARK_COLOURS[memory.marks(UNTOUCHED)]
    for owner in np.unique(owners[owners != UNTOUCHED]).tolist():
        colours[owners == owner] = to_rgb(_SHARED_COLOUR if owner == SHARED else fill(owner))
    return colours


def _caption(memory: MemoryMap) -> list[str]:
    view, traffic = memory.region.views[0], Traffic.of(memory.accesses)
    shape = "×".join(map(str, view.shape))
    alone = len(memory.region.views) == 1 and memory.cell == view.itemsize
    return [
        memory.region.name + (f" ({shape})" if alone else ""),
        f"memory in rows of {memory.columns}",
        f"{byte_size(traffic.asked)} in {counted(len(memory.accesses), 'access', 'accesses')}",
        f"sectors {traffic.sector_share:.0%} used",
    ]


def _size(memory: MemoryMap, room: float) -> tuple[float, float]:
    across = min(room / memory.columns, _LARGEST_CELL)
    return across * memory.columns, min(max(across, 0.05) * memory.rows, _TALLEST)


def _paint(
    axes: Axes, memory: MemoryMap, colours: Any, left: float, top: float, width: float, height: float
) -> None:
    rows, columns, _ = colours.shape
    right, bottom = left + width, top + height
    axes.imshow(colours, extent=(left, right, bottom, top), aspect="auto", interpolation="nearest")
    if min(width / columns, height / rows) > 0.045:
        axes.vlines(np.linspace(left, right, columns + 1), top, bottom, "white", linewidth=0.4)
        axes.hlines(np.linspace(top, bottom, rows + 1), left, right, "white", linewidth=0.4)
    first, count = (height * number / rows for number in memory.own_rows)
    axes.add_patch(Rectangle((left, top + first), width, count, fill=False, color=MUTED, lw=0.6, zorder=3))


def _write(axes: Axes, left: float, top: float, text: str, room: float = WIDTH, **style: Any) -> None:
    most = int(room * 15.5)
    text = text if len(text) <= most else text[: most - 1] + "…"
    axes.text(left, top, printable(text), **{"va": "top", "fontsize": 8.5, **style})
