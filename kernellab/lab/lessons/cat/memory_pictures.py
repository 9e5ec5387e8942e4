"""Pictures of where the elements of small tensors lie in memory, drawn from their real strides."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from kernellab.lab.display.cells import (
    UNUSED,
    canvas,
    draw_caption,
    draw_cell,
    draw_number,
    inches,
    offsets_of,
    require_small,
    stored,
)
from kernellab.lab.display.style import MUTED, Picture, drawing, fill
from kernellab.runtime.arguments import check_strided
from kernellab.studies import trace
from kernellab.studies.cat_call import Tensors, describe_job

_MOST_ROWS = 8


def draw_memory(**tensors: torch.Tensor) -> Picture:
    """Each named vector or matrix as it is indexed, beside its storage. Numbers are places in the storage."""
    if not tensors:
        raise TypeError("draw_memory(): name one or more tensors, as in draw_memory(x=x, transposed=x.T)")
    for name, tensor in tensors.items():
        check_strided("draw_memory", name, tensor)
        if tensor.ndim not in (1, 2) or not tensor.numel():
            raise ValueError(
                f"draw_memory(): {name} must have 1 or 2 dims and be not empty: {_shape(tensor)}"
            )
        require_small("draw_memory", name, max(stored(tensor), tensor.numel()))
    places = [
        np.atleast_2d(offsets_of(t.shape, t.stride(), int(t.storage_offset()))) for t in tensors.values()
    ]
    strip_left = max(matrix.shape[1] for matrix in places) + 2
    width = strip_left + max(map(stored, tensors.values()))
    heights = [len(matrix) + 1.5 for matrix in places]
    with drawing(inches(sum(heights), width)) as page:
        axes, top = canvas(page, width, sum(heights)), 0.0
        for (name, tensor), matrix, height in zip(tensors.items(), places, heights, strict=True):
            draw_caption(axes, 0, top, f"{name}: shape {_shape(tensor)}, strides {tensor.stride()}")
            colours: dict[int, str] = {}
            for (row, column), place in np.ndenumerate(matrix):
                draw_cell(axes, column, top + 1 + row, fill(row), place)
                colours.setdefault(place, fill(row))
            for place in range(stored(tensor)):
                draw_cell(axes, strip_left + place, top + 1, colours.get(place, UNUSED), place)
            axes.text(strip_left, top + 2.15, "its memory →", va="top", color=MUTED, fontsize=8.5)
            top += height
        return Picture(page, f"the elements of {', '.join(tensors)} in memory, coloured by row")


def draw_copies(function: Callable[..., Any], tensors: Tensors, dim: int = 0) -> Picture:
    """Run a CPU study of `cat`, and number each element by the copy that moved it."""
    job = describe_job(tensors, dim)
    size = sum(piece.numel for piece in job.pieces)
    require_small("draw_copies", "the result", max(size, *map(stored, tensors)))
    if len(tensors) > _MOST_ROWS:
        raise ValueError(f"draw_copies(): at most {_MOST_ROWS} inputs fit a picture, but got {len(tensors)}")
    steps = trace(function, tensors, dim).steps
    if len(steps) != 1 or not steps[0].copies:
        raise ValueError("draw_copies(): expected pr17032.before or pr17032.after, and something to copy")
    path, copies = steps[0].path, steps[0].copies

    targets = [offsets_of(piece.shape, job.result.strides, piece.offset).ravel() for piece in job.pieces]
    owners, numbers = np.empty(size, int), np.empty(size, int)
    for index, places in enumerate(targets):
        owners[places] = index
    if path == "elements":
        numbers[np.concatenate(targets)] = np.arange(size)
    else:
        turns = copies // len(tensors)
        numbers[:] = np.arange(size) // (size // turns) * len(tensors) + owners

    left, rows = 3, 1.3 * len(tensors) + 2.9
    width = left + max(size, *map(stored, tensors))
    with drawing(inches(rows, width)) as page:
        axes = canvas(page, width, rows)
        title = f"{function.__name__} takes the path “{path}”: {copies} copies, numbered in order"
        draw_caption(axes, 0, 0, title)
        for index, (tensor, piece) in enumerate(zip(tensors, job.pieces, strict=True)):
            places = offsets_of(piece.shape, piece.strides, int(tensor.storage_offset())).ravel()
            cells = {at: (index, numbers[to]) for at, to in zip(places, targets[index], strict=True)}
            _strip(axes, f"input {index}", left, 1.1 + 1.3 * index, [*map(cells.get, range(stored(tensor)))])
        _strip(axes, "result", left, rows - 1.2, list(zip(owners, numbers, strict=True)))
        return Picture(page, title)


def _strip(axes: Axes, name: str, left: float, top: float, cells: Sequence[tuple[int, int] | None]) -> None:
    """Memory, where each cell has an input and a copy's number. A heavy frame goes round each copy."""
    axes.text(left - 0.3, top + 0.5, name, ha="right", va="center")
    start = 0
    for place, cell in enumerate(cells):
        draw_cell(axes, left + place, top, fill(cell[0]) if cell else UNUSED, "")
        if place + 1 == len(cells) or cells[place + 1] != cell:
            if cell:
                axes.add_patch(Rectangle((left + start, top), place + 1 - start, 1, fill=False, zorder=2))
                draw_number(axes, left + (start + place + 1) / 2, top, cell[1] + 1)
            start = place + 1


def _shape(tensor: torch.Tensor) -> tuple[int, ...]:
    return tuple(tensor.shape)
