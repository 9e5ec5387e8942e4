"""What every widget has in common: controls over what they redraw, and a still that outlives the kernel."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from kernellab.lab.display import stills
from kernellab.lab.display.stills import Bundle
from kernellab.lab.display.style import ALARM, Picture
from kernellab.lab.display.text import html, html_block


class Panel:
    """In a notebook it is two outputs: the widget, and a still of what the widget showed last."""

    def __init__(self, *parts: Any) -> None:
        self._box = widgets.VBox(parts)
        self._box.add_class(stills.widget_class(self._box.model_id))
        self._still: Bundle = {"text/plain": ""}, {}
        self._outputs: list[Any] = []

    def _keep(self, data: dict[str, Any], metadata: dict[str, Any] | None = None) -> None:
        """Make this the still, also in the outputs that show an older one."""
        self._still = data, metadata or {}
        for output in self._outputs:
            output.update(self._wrapped(), metadata=self._still[1], raw=True)

    def _wrapped(self) -> dict[str, Any]:
        return stills.wrapped(self._still, self._box.model_id)

    def _view(self) -> dict[str, Any]:
        # Written out, as ipywidgets 7 has no method that gives it.
        return {stills.WIDGET: {"version_major": 2, "version_minor": 0, "model_id": self._box.model_id}}

    def _ipython_display_(self) -> None:
        display(self._view() | {"text/plain": ""}, raw=True)
        self._outputs.append(display(self._wrapped(), metadata=self._still[1], raw=True, display_id=True))

    def _repr_mimebundle_(self, **_: Any) -> Bundle:
        """For tools that take one output."""
        data, metadata = self._still
        return self._view() | data, metadata


class PictureWidget(Panel):
    picture: Picture | None = None

    def __init__(self, *controls: Any) -> None:
        self.status = widgets.HTML()
        self._image = widgets.Image(format="png", layout={"max_width": "100%", "object_fit": "contain"})
        super().__init__(*controls, self.status, self._image)

    def _show(self, picture: Picture) -> None:
        self.picture = picture
        self._image.value, self._image.width = picture.png, picture.width
        self._image.layout.display = None
        self.status.value = ""
        self._keep(*picture._repr_mimebundle_())

    def _say(self, heading: str, problem: object) -> None:
        self.status.value = html_block(
            f'<div style="border-left:4px solid {ALARM};padding:4px 10px;line-height:1.5">'
            f"<b>{heading}:</b> {html(str(problem).removesuffix('.'))}.</div>"
        )

    def _show_instead(self, heading: str, problem: object) -> None:
        """The old picture would pass for the answer to the new settings."""
        self._image.layout.display = "none"
        self._say(heading, problem)
        self._keep({"text/plain": f"{heading}: {problem}", "text/html": self.status.value})

    @contextmanager
    def _reporting(self, heading: str) -> Iterator[None]:
        """For a control's callback, whose traceback would go to a log that nobody reads."""
        try:
            yield
        except Exception as error:
            named = isinstance(error, ValueError)
            self._show_instead(heading, error if named else f"{type(error).__name__}: {error}")
        except KeyboardInterrupt:
            self._show_instead(heading, "interrupted; move a control to go on")


def row(*controls: Any) -> Any:
    return widgets.HBox(controls, layout={"flex_flow": "row wrap"})


def button(label: str, tooltip: str = "") -> Any:
    return widgets.Button(description=label, tooltip=tooltip, layout={"width": "auto"})
