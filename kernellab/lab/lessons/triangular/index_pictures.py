"""The slider that follows one element through the index arithmetic of `triu`."""

import math
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from kernellab.lab.display.cells import (
    UNUSED,
    canvas,
    draw_caption,
    draw_cell,
    inches,
    offsets_of,
    require_small,
    stored,
)
from kernellab.lab.display.slider import Slider
from kernellab.lab.display.style import Picture, drawing, fill
from kernellab.runtime.arguments import as_integer, check_strided

_DROPPED = "#e4e4e4"
_MOST_DIMS = 4


class Division(NamedTuple):
    """One turn of the kernel's loop."""

    dividend: int
    size: int
    stride: int

    @property
    def position(self) -> int:
        return self.dividend % self.size


def step_through(tensor: torch.Tensor, diagonal: int = 0) -> Slider:
    """A slider over the elements of a small batch: each one's offset, row, column and fate."""
    check_strided("step_through", "tensor", tensor)
    diagonal = as_integer("step_through", "diagonal", diagonal)
    if not 2 <= tensor.ndim <= _MOST_DIMS or not tensor.numel():
        raise ValueError(
            f"step_through(): tensor must have 2 to {_MOST_DIMS} dims and be not empty: {tuple(tensor.shape)}"
        )
    require_small("step_through", "tensor", max(stored(tensor), tensor.numel()))
    start = tensor.numel() * 3 // 4
    return Slider("element", range(tensor.numel()), start, lambda index: _draw(tensor, diagonal, index))


def divisions(tensor: torch.Tensor, index: int) -> list[Division]:
    """From the last dim to the first."""
    return [
        Division(index // math.prod(tensor.shape[dim + 1 :]), tensor.size(dim), tensor.stride(dim))
        for dim in reversed(range(tensor.ndim))
    ]


def _working(tensor: torch.Tensor, diagonal: int, index: int) -> list[str]:
    turns, lines = divisions(tensor, index), []
    names = ["column", "row", *(f"batch dim {dim}" for dim in reversed(range(tensor.ndim - 2)))]
    for name, (dividend, size, stride) in zip(names, turns, strict=True):
        rest, position = divmod(dividend, size)
        lines.append(
            f"{name:12}{dividend:2} % {size} = {position}    offset += {position} × {stride:<2}    "
            f"{dividend:2} // {size} = {rest}"
        )
    offset, first = sum(turn.position * turn.stride for turn in turns), tensor.storage_offset()
    column, row = turns[0].position, turns[1].position
    verdict = f"≥ {diagonal}: keep" if column - row >= diagonal else f"< {diagonal}: write zero"
    place = f", so place {first} + {offset} = {first + offset}" if first else ""
    return [*lines, f"offset {offset}{place};  column − row = {column - row} {verdict}"]


def _draw(tensor: torch.Tensor, diagonal: int, index: int) -> Picture:
    rows, columns = tensor.shape[-2:]
    places = offsets_of(tensor.shape, tensor.stride(), int(tensor.storage_offset())).reshape(
        -1, rows, columns
    )
    lines = _working(tensor, diagonal, index)
    width = max(len(places) * (columns + 1) - 1, stored(tensor))
    line_height = max(1, width / 34)
    memory_top = rows + 2.5 + line_height * len(lines)
    with drawing(inches(memory_top + 2.3, width)) as page:
        axes = canvas(page, width, memory_top + 2.3)
        shape = tuple(tensor.shape)
        draw_caption(
            axes, 0, 0, f"Shape {shape}, strides {tensor.stride()}: element numbers. Grey becomes zero."
        )
        colours: dict[int, str] = {}
        for number, ((matrix, row, column), place) in enumerate(np.ndenumerate(places)):
            colour = fill(matrix) if column - row >= diagonal else _DROPPED
            colours.setdefault(place, colour)
            draw_cell(axes, matrix * (columns + 1) + column, 1.1 + row, colour, number)
            if number == index:
                _frame(axes, matrix * (columns + 1) + column, 1.1 + row)
        for at, line in enumerate(lines):
            axes.text(0, rows + 2.2 + at * line_height, line, va="center", family="monospace")
        draw_caption(axes, 0, memory_top, "Its memory: places. White belongs to no element.")
        for place in range(stored(tensor)):
            draw_cell(axes, place, memory_top + 1.1, colours.get(place, UNUSED), place)
        _frame(axes, places.ravel()[index], memory_top + 1.1)
        return Picture(page, f"element {index}: {lines[-1]}")


def _frame(axes: Axes, left: float, top: float) -> None:
    axes.add_patch(Rectangle((left, top), 1, 1, fill=False, linewidth=2.5, zorder=3))
