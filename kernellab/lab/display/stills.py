"""A widget's still: an ordinary output, which is saved with the notebook and seen once the widget is dead.

A widget dies with its kernel, and JupyterLab then puts an error in its place. The still follows the widget,
and brings a style sheet that shows whichever of the two is of use.
"""

from typing import Any

from kernellab.lab.display.text import html

Bundle = tuple[dict[str, Any], dict[str, Any]]
"""An output's data and metadata, each by its MIME type."""

WIDGET = "application/vnd.jupyter.widget-view+json"
NOTE = "This is a saved picture. Run this cell, after those above it, to bring its controls back."

_OUTPUT = ".jp-OutputArea-child"
_OPENING = f'<div class="kernellab-still"><p><i>{NOTE}</i></p>'
_CLOSING = "</div><style>"


def widget_class(model_id: str) -> str:
    """The CSS class by which a still knows its widget."""
    return f"widget-{model_id}"


def wrapped(still: Bundle, model_id: str) -> dict[str, Any]:
    """The data of the output that follows a widget."""
    data, metadata = still
    body = data.get("text/html", "")
    if png := data.get("image/png"):
        about = metadata["image/png"]
        body = f'<img src="data:image/png;base64,{png}" width="{about["width"]}" alt="{html(about["alt"])}">'
    own, alive = f".still-{model_id}", f":has(.{widget_class(model_id)}:not(.jupyter-widgets-disconnected))"
    # The first rule holds in any front end. The second knows JupyterLab's page, and hides its error.
    style = f"body{alive} {own},{_OUTPUT}:has(+{_OUTPUT} {own}):not({alive}){{display:none}}"
    return data | {"text/html": f'<div class="{own[1:]}">{_OPENING}{body}{_CLOSING}{style}</style></div>'}


def unwrap(data: dict[str, Any]) -> bool:
    """Turn a still's data back into a plain picture or table. False for any other output."""
    _, found, rest = data.get("text/html", "").partition(_OPENING)
    if found and "image/png" in data:
        del data["text/html"]
    elif found:
        data["text/html"] = rest.rpartition(_CLOSING)[0]
    return bool(found)
