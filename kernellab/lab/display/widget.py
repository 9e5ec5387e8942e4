"""What every widget that redraws a picture has in common."""

from typing import Any

import ipywidgets as widgets

from kernellab.lab.display.style import Picture


class PictureWidget:
    """Shows as a widget where there is a kernel behind it, and as its first picture on a code host."""

    picture: Picture | None = None

    def __init__(self, *controls: Any) -> None:
        self._image = widgets.Image(format="png", layout={"max_width": "100%", "object_fit": "contain"})
        self._box = widgets.VBox([*controls, self._image])

    def _show(self, picture: Picture) -> None:
        self.picture = picture
        self._image.value, self._image.width = picture.png, picture.width
        self._image.layout.display = None

    def _hide(self) -> None:
        """The old picture would pass for the answer to the new settings."""
        self._image.layout.display = "none"

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = self.picture._repr_mimebundle_() if self.picture else ({}, {})
        return self._box._repr_mimebundle_(**options) | data, metadata
