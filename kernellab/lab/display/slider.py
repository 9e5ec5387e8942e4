"""A picture that a slider redraws."""

from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from kernellab.lab.display.style import Picture


class Slider:
    """Shows as a widget where there is a kernel behind it, and as its first picture on a code host."""

    def __init__(self, name: str, values: range, start: int, draw: Callable[[int], Picture]) -> None:
        self._draw = draw
        # Drawing takes longer than a drag waits, so the picture follows when the handle is let go.
        self.control = widgets.IntSlider(
            start, values[0], values[-1], description=name, continuous_update=False, layout={"width": "70%"}
        )
        buttons = [self._button("− 1", -1), self._button("+ 1", 1)]
        self._image = widgets.Image(format="png", layout={"max_width": "100%", "object_fit": "contain"})
        self._box = widgets.VBox([widgets.HBox([self.control, *buttons]), self._image])
        self._redraw()
        self.control.observe(lambda change: self._redraw(), "value")

    def _button(self, label: str, step: int) -> Any:
        button = widgets.Button(description=label, layout={"width": "auto"})
        button.on_click(lambda _: setattr(self.control, "value", self.control.value + step))
        return button

    def _redraw(self) -> None:
        self.picture = self._draw(self.control.value)
        self._image.value, self._image.width = self.picture.png, self.picture.width

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = self.picture._repr_mimebundle_()
        return self._box._repr_mimebundle_(**options) | data, metadata
