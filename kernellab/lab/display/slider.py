"""A picture that a slider redraws."""

import re
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from kernellab.lab.display.style import Picture
from kernellab.lab.display.widget import PictureWidget, button, row

_WHOLE_NUMBER = re.compile(r"-?(?:[0-9]{1,18}|[1-9][0-9]{0,2}(?:[,_'\s][0-9]{3}){1,5})")


class Slider(PictureWidget):
    def __init__(self, name: str, values: range, start: int, draw: Callable[[int], Picture]) -> None:
        self._draw = draw
        # Drawing takes longer than a drag waits, so the picture follows when the handle is let go.
        self.control = widgets.IntSlider(
            start,
            values[0],
            values[-1],
            description=name,
            continuous_update=False,
            readout=False,  # It would read 65,536 as 65.
            layout={"width": "60%"},
        )
        self.box = widgets.Text(f"{start:,}", continuous_update=False, layout={"width": "7em"})
        super().__init__(row(self.control, self.box, self._button("− 1", -1), self._button("+ 1", 1)))
        self._show(draw(self.control.value))
        self.control.observe(lambda change: self._redraw(), "value")
        self.box.observe(lambda change: self._take_text(change.new.strip()), "value")

    def _button(self, label: str, step: int) -> Any:
        made = button(label)
        made.on_click(lambda _: setattr(self.control, "value", self.control.value + step))
        return made

    def _take_text(self, text: str) -> None:
        low, high = self.control.min, self.control.max
        if _WHOLE_NUMBER.fullmatch(text) and low <= (value := int(re.sub(r"[^-0-9]", "", text))) <= high:
            if value == self.control.value:
                self.status.value = ""
            self.control.value = value
        else:
            wanted = f"{self.control.description} is a whole number from {low:,} to {high:,}"
            self._say("Not changed", f"{wanted}, not {text[:40]!r}")

    def _redraw(self) -> None:
        self.box.value = f"{self.control.value:,}"
        with self._reporting("Not drawn"):
            self._show(self._draw(self.control.value))
