"""Drawing the elements of small tensors as square cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from kernellab.lab.display.style import WIDTH
from kernellab.runtime.report import printable

UNUSED = "#ffffff"
_MOST_CELLS = 48


def offsets_of(shape: Sequence[int], strides: Sequence[int], first: int) -> Any:
    return first + np.tensordot(strides, np.indices(shape), 1)


def stored(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def require_small(function: str, name: str, cells: int) -> None:
    if cells > _MOST_CELLS:
        raise ValueError(
            f"{function}(): {name} needs {cells:,} cells, storage included, and a picture holds {_MOST_CELLS}"
        )


def _span(width: float) -> float:
    """Cells across the page: a few cells must not grow huge."""
    return max(width, 29) + 0.2


def inches(rows: float, width: float) -> float:
    return rows * WIDTH / _span(width) + 0.1


def canvas(page: Any, width: float, rows: float) -> Axes:
    axes: Axes = page.add_subplot(xlim=(-0.1, _span(width) - 0.1), ylim=(rows, 0), aspect="equal")
    axes.set_axis_off()
    return axes


def draw_caption(axes: Axes, left: float, top: float, text: str) -> None:
    axes.text(left, top + 0.45, printable(text), va="center", fontweight="bold")


def draw_cell(axes: Axes, left: float, top: float, colour: str, label: object) -> None:
    axes.add_patch(Rectangle((left, top), 1, 1, facecolor=colour, edgecolor="#999999", linewidth=0.4))
    draw_number(axes, left + 0.5, top, label, "#999999" if colour == UNUSED else "k")


def draw_number(axes: Axes, middle: float, top: float, label: object, colour: str = "k") -> None:
    size = min(9, 300 / axes.get_xlim()[1])
    axes.text(middle, top + 0.54, str(label), ha="center", va="center", color=colour, fontsize=size)
