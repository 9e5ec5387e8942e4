"""How everything in the course is drawn: colours, numbers, and the picture that a cell shows."""

import io
import textwrap
import warnings
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib
import matplotlib.style
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from kernellab.runtime.report import printable

WIDTH = 8.6
"""Of every figure, in inches."""
MUTED = "#555555"
ALARM = "#B00020"

_DOTS_PER_INCH = 160
_SHOWN_DOTS_PER_INCH = 96
_FOOTNOTE_LETTERS = 140
_RC: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 0.9,
    "text.parse_math": False,  # A dollar sign in a name is only a dollar sign.
}


class Look(NamedTuple):
    colour: str
    marker: str


# Okabe and Ito's colours, which stay apart under colour blindness; the markers do the same in greyscale.
_LOOKS = {
    "before": Look("#D55E00", "v"),
    "after": Look("#0072B2", "^"),
    "kernellab": Look("#009E73", "o"),
    "torch": Look("#CC79A7", "s"),
    "floor": Look("#000000", "|"),
}
_SPARE_LOOKS = (Look("#E69F00", "D"), Look("#56B4E9", "P"), Look("#777777", "h"))

# Paul Tol's light colours: they take dark text, and cannot be mistaken for a contender's.
_FILLS = ("#77AADD", "#EE8866", "#EEDD88", "#44BB99", "#FFAABB", "#99DDFF", "#BBCC33", "#AAAA00")


def looks(contenders: Sequence[str]) -> dict[str, Look]:
    """The contenders in the order of the story, each with the look that it has throughout the course."""
    others = [name for name in contenders if name not in _LOOKS]
    known = {name: look for name, look in _LOOKS.items() if name in contenders}
    return known | dict(zip(others, cycle(_SPARE_LOOKS)))


def fill(index: int) -> str:
    """The colour of an input, or of a row."""
    return _FILLS[index % len(_FILLS)]


@contextmanager
def drawing(height: float) -> Iterator[Figure]:
    """A figure that neither follows nor disturbs the user's own Matplotlib settings."""
    with matplotlib.style.context(["default", _RC]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((WIDTH, height), _DOTS_PER_INCH, layout="constrained")


def headline(page: Figure, text: str, **style: Any) -> None:
    page.suptitle(text, x=0.01, ha="left", fontsize=11, fontweight="bold", **style)


def footnote(page: Figure, *lines: str) -> None:
    text = "\n".join(textwrap.fill(printable(line), _FOOTNOTE_LETTERS) for line in lines)
    page.supxlabel(text, x=0.01, ha="left", fontsize=8, color=MUTED)


class Picture:
    """A finished figure, which shows itself in a notebook. Make it inside `drawing`."""

    def __init__(self, figure: Figure, description: str) -> None:
        self.figure = figure
        self.description = description
        self.width = round(WIDTH * _SHOWN_DOTS_PER_INCH)
        # `savefig` would go through the figure twice.
        pixels, size = FigureCanvasAgg(figure).print_to_buffer()
        FigureCanvasBase(figure)  # The other canvas would keep its megabytes as long as the picture lives.
        drawn, packed = Image.frombytes("RGBA", size, pixels).convert("RGB"), io.BytesIO()
        # A palette makes the file a third of the size, and notebooks are committed with their pictures.
        drawn.quantize(96, Image.Quantize.MAXCOVERAGE).save(packed, "png")
        self.png = packed.getvalue()

    def __repr__(self) -> str:
        return f"<Picture: {self.description}>"

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data = {"image/png": b64encode(self.png).decode(), "text/plain": repr(self)}
        return data, {"image/png": {"width": self.width, "alt": self.description}}
