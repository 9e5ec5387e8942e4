"""The widget in which a learner lays out a nested tensor's storage, and tries the checks on it."""

from collections import Counter

import ipywidgets as widgets
from matplotlib.axes import Axes

from kernellab.lab.display.cells import UNUSED, canvas, draw_caption, draw_cell, inches
from kernellab.lab.display.style import ALARM, MUTED, Picture, drawing, fill
from kernellab.lab.display.widget import PictureWidget, row
from kernellab.lab.lessons.attention.storage_verdicts import (
    DIM,
    MOST_PLACES,
    NEEDED,
    RIGHT,
    Storage,
    parse_storage,
    verdicts,
)

EXAMPLES = {
    "end to end": ("2, 3, 2", "0, 4, 10", "2"),
    "key of a packed projection": ("2, 3, 2", "2, 14, 32", "6"),
    "padded": ("2, 1, 3", "0, 6, 12", "2"),
    "two sequences and a hole": ("2, 3", "0, 8", "2"),
    "holes as long as the sequences": ("2, 3, 2", "0, 8, 20", "2"),
    "a hole that rounds away": ("2, 2, 3", "0, 6, 10", "2"),
    "an empty sequence": ("2, 0, 3", "0, 4, 4", "2"),
}
_FIELDS = ("lengths", "offsets", "strides")
_COLUMNS = (0, 0.12, 0.56, 0.68)
_SHARED = "#bbbbbb"


class StorageEditor(PictureWidget):
    def __init__(self, example: str) -> None:
        self.example = widgets.Dropdown(description="example", options=list(EXAMPLES), value=example)
        self.boxes = [
            widgets.Text(text, description=name, continuous_update=False, layout={"width": "250px"})
            for name, text in zip(_FIELDS, EXAMPLES[example], strict=True)
        ]
        super().__init__(self.example, row(*self.boxes))
        self._filling = False
        self._redraw()
        self.example.observe(lambda change: self._fill(change.new), "value")
        for box in self.boxes:
            box.observe(lambda change: self._take_text(), "value")

    def _fill(self, example: str | None) -> None:
        if example is not None:
            self._filling = True
            for box, text in zip(self.boxes, EXAMPLES[example], strict=True):
                box.value = text
            self._filling = False
            self._redraw()

    def _take_text(self) -> None:
        if not self._filling:
            self.example.value = None  # So that the same example can be chosen again.
            self._redraw()

    def _redraw(self) -> None:
        with self._reporting("Not drawn"):
            self._show(_draw_storage(parse_storage(*(box.value for box in self.boxes))))


def edit_storage(example: str = "end to end") -> StorageEditor:
    """Boxes for the sequences' lengths, offsets and token strides, over the storage and the verdicts."""
    if not isinstance(example, str) or example not in EXAMPLES:
        raise ValueError(f"edit_storage(): expected one of {', '.join(map(repr, EXAMPLES))}, got {example!r}")
    return StorageEditor(example)


def _draw_storage(storage: Storage) -> Picture:
    tokens, found = storage.tokens(), verdicts(storage)
    offset, stride = storage.likeliest_view()
    viewed = storage.viewed(offset, stride)
    width = min(MOST_PLACES, max(*storage.places(), *viewed) + DIM)
    # Cells shrink to fit a long storage, and lines of text do not.
    across = max(width, 29)
    line = 0.85 * across / 29
    second, table = 2 * line + 1.2, 4 * line + 2.4
    height = table + 6.2 * line
    truth = "one view reaches every token" if storage.has_view() else "no view reaches these tokens"
    with drawing(inches(height, width)) as page:
        axes = canvas(page, width, height)
        numbers = (f"{name} {list(values)}" for name, values in zip(_FIELDS, storage, strict=True))
        draw_caption(axes, 0, 0, f"Where the tokens are: {', '.join(numbers)}")
        _strip(axes, line + 0.1, width, tokens, [""] * len(tokens))
        astray = sum(place != true for place, (_, true) in zip(viewed, tokens, strict=True))
        caption = f"Where a view from offset {offset} with stride {stride} looks for them"
        draw_caption(axes, 0, second, caption + (f": {astray} astray (×)" if astray else ""))
        looked = [(sequence, place) for (sequence, _), place in zip(tokens, viewed, strict=True)]
        marks = ["×" * (one != other) for one, other in zip(looked, tokens, strict=True)]
        _strip(axes, second + line + 0.1, width, looked, marks)
        _table_line(axes, table, across, ("check", "its working", "says", "what follows"), MUTED)
        for number, verdict in enumerate(found, 1):
            colour = "k" if verdict.outcome in (RIGHT, NEEDED) else ALARM
            _table_line(axes, table + number * line, across, verdict, colour)
        _table_line(
            axes, table + 5 * line, across, ("the truth", f"address by address, {truth}"), "k", "bold"
        )
        return Picture(page, f"{truth}; " + "; ".join(f"{one.check}: {one.outcome}" for one in found))


def _strip(axes: Axes, top: float, width: int, tokens: list[tuple[int, int]], marks: list[str]) -> None:
    """A cell has its sequence's colour and its token's name, such as `b0`. One that tokens share is grey."""
    cells: dict[int, tuple[str, str]] = {}
    counts: Counter[int] = Counter()
    for (sequence, place), mark in zip(tokens, marks, strict=True):
        name = f"{chr(ord('a') + sequence)}{counts[sequence]}"
        counts[sequence] += 1
        for at, label in enumerate((name, mark), place):
            cells[at] = (_SHARED, "+") if at in cells else (fill(sequence), label)
    for place in range(width):
        draw_cell(axes, place, top, *cells.get(place, (UNUSED, "")))
        if place % DIM == 0:
            axes.text(place + 0.5, top + 1.12, str(place), ha="center", va="top", color=MUTED, fontsize=7)


def _table_line(
    axes: Axes, top: float, across: float, texts: tuple[str, ...], colour: str, weight: str = "normal"
) -> None:
    for share, text in zip(_COLUMNS, texts, strict=False):
        axes.text(share * across, top, text, va="top", color=colour, fontweight=weight)
