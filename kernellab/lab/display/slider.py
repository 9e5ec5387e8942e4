"""A picture that a slider redraws."""

from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from kernellab.lab.display.style import Picture
from kernellab.lab.display.widget import PictureWidget


class Slider(PictureWidget):
    def __init__(self, name: str, values: range, start: int, draw: Callable[[int], Picture]) -> None:
        self._draw = draw
        # Drawing takes longer than a drag waits, so the picture follows when the handle is let go.
        self.control = widgets.IntSlider(
            start, values[0], values[-1], description=name, continuous_update=False, layout={"width": "70%"}
        )
        buttons = [self._button("− 1", -1), self._button("+ 1", 1)]
        super().__init__(widgets.HBox([self.control, *buttons]))
        self._redraw()
        self.control.observe(lambda change: self._redraw(), "value")

    def _button(self, label: str, step: int) -> Any:
        button = widgets.Button(description=label, layout={"width": "auto"})
        button.on_click(lambda _: setattr(self.control, "value", self.control.value + step))
        return button

    def _redraw(self) -> None:
        self._show(self._draw(self.control.value))
