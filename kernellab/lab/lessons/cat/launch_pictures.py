"""Pictures of launches: a box for each Triton program, in the colour of the input that it copies."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

import kernellab
from kernellab.lab.display.style import Picture, drawing, fill, headline
from kernellab.ops.cat.plan import describe_result
from kernellab.ops.copy.copies import copies_of
from kernellab.ops.copy.gpu import paths as gpu_paths
from kernellab.ops.copy.gpu import plan as gpu_plan
from kernellab.runtime.report import counted
from kernellab.studies import trace
from kernellab.studies.cat_call import Tensors, describe_job, read_layouts

_IDLE = -1
_IDLE_COLOUR = "#ececec"
_MOST_ROWS = 16
_MOST_COLUMNS = 64


class LaunchGrid(NamedTuple):
    path: str
    owners: Any
    """The grid, second axis first: for each program, the index of its input, or `_IDLE`."""


def draw_launches(function: Callable[..., Any], tensors: Tensors, dim: int = 0) -> Picture:
    """The grids that a Triton study of `cat` launches, or that `kl.cat` would launch on a GPU."""
    describe_job(tensors, dim)
    if len(tensors) > _MOST_ROWS or sum(tensor.numel() for tensor in tensors) > 2**18:
        raise ValueError(f"draw_launches(): a picture holds {_MOST_ROWS} inputs and 262,144 elements in all")
    grids = (
        _planned_grids(tensors, dim) if function is kernellab.cat else _traced_grids(function, tensors, dim)
    )
    if not grids:
        raise ValueError("draw_launches(): expected kl.cat, pr46859.before or pr46859.after, and work to do")
    if (widest := max(grid.owners.shape[1] for grid in grids)) > _MOST_COLUMNS:
        raise ValueError(f"draw_launches(): a grid is {widest} programs wide, and {_MOST_COLUMNS} fit")
    return _draw("kernellab" if function is kernellab.cat else function.__name__, grids)


def _traced_grids(function: Callable[..., Any], tensors: Tensors, dim: int) -> list[LaunchGrid]:
    grids = []
    for step in trace(function, tensors, dim).steps:
        if step.grid:
            starts = np.arange(step.grid[0]) * step.block
            rows = [np.where(starts < tensors[index].numel(), index, _IDLE) for index in step.inputs]
            grids.append(LaunchGrid(step.path, np.array(rows)))
    return grids


def _planned_grids(tensors: Tensors, dim: int) -> list[LaunchGrid]:
    layouts = read_layouts(tensors)
    result, dim = describe_result(layouts, dim)
    grids = []
    for launch in gpu_plan.plan_launches(copies_of(layouts, dim, result)):
        path, copies = launch.route
        if path is gpu_paths.COLUMNS:
            raise ValueError("draw_launches(): with runs this short, every program reads from all the inputs")
        band = copies.inputs[launch.owners].repeat(1 << launch.shift)
        grids.append(LaunchGrid(path.name, np.resize(band, (1, launch.programs))))
    return grids


def _draw(name: str, grids: Sequence[LaunchGrid]) -> Picture:
    programs = np.concatenate([grid.owners.ravel() for grid in grids])
    idle = np.count_nonzero(programs == _IDLE)
    launches = counted(len(grids), "launch", "launches")
    title = f"{name}: {launches}, {len(programs)} programs" + (f", {idle} of them idle" if idle else "")
    rows = sum(len(grid.owners) + 0.5 for grid in grids)
    columns = max(20, *(grid.owners.shape[1] for grid in grids))
    with drawing(0.85 + 0.27 * rows) as page:
        axes, top, middles = page.add_subplot(frameon=False), 0.0, []
        for grid in grids:
            height, width = grid.owners.shape
            colours = np.array([[to_rgb(_colour(owner)) for owner in row] for row in grid.owners])
            edges = (np.arange(width + 1), top + np.arange(height + 1))
            axes.pcolormesh(*edges, colours, edgecolors="white", linewidth=1.2)
            for (row, column), owner in np.ndenumerate(grid.owners):
                label = "" if owner == _IDLE else str(owner)
                axes.text(column + 0.5, top + row + 0.54, label, ha="center", va="center", fontsize=8)
            middles.append(top + height / 2)
            top += height + 0.5
        axes.set(xlim=(0, columns), ylim=(top - 0.4, -0.1), xticks=[])
        axes.set_yticks(middles, [f"launch {at + 1}: {grid.path}" for at, grid in enumerate(grids)])
        axes.tick_params(length=0)
        headline(page, title)
        keys = [Patch(color=fill(0), label="a program, with the number of its input")]
        keys += [Patch(color=_IDLE_COLOUR, label="a program with nothing to copy")] * bool(idle)
        page.legend(handles=keys, loc="outside lower left", ncols=2, fontsize=8.5)
        return Picture(page, title)


def _colour(owner: int) -> str:
    return _IDLE_COLOUR if owner == _IDLE else fill(owner)
