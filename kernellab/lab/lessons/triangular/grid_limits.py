"""The slider that looks for the batch at which a study of `triu` stops launching."""

import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from kernellab.lab.display.slider import Slider
from kernellab.lab.display.style import ALARM, MUTED, Picture, drawing, headline, looks
from kernellab.lab.sweeps.sources import triton_device
from kernellab.studies import pr21067, trace

_SIDE = 8
_BATCHES = range(1, 100_001)
_FAILING: dict[str, Any] = {
    "color": "white",
    "fontweight": "bold",
    "bbox": {"facecolor": ALARM, "linewidth": 0, "pad": 3},
}
_FAILING_GROUND = "#FBE3E6"


class Attempt(NamedTuple):
    grid: tuple[int, ...]
    error: str | None


def slide_batch(*functions: Callable[..., Any]) -> Slider:
    """A slider over the number of 8 × 8 matrices, with the grid that each study of `triu` asks for.

    A GPU really gets each launch. Without one, the study checks its grid against CUDA's limits.
    """
    if not functions or any(function not in (pr21067.before, pr21067.after) for function in functions):
        raise ValueError("slide_batch(): expected pr21067.before, pr21067.after, or both")
    # The interpreter would take minutes over so many programs.
    device = "cuda" if triton_device() == "cuda" else "meta"

    def draw(batch: int) -> Picture:
        tensor = torch.ones(batch, _SIDE, _SIDE, device=device)
        return _draw(batch, {function.__name__: _attempt(function, tensor) for function in functions}, device)

    return Slider("batch", _BATCHES, 20_000, draw)


def _attempt(function: Callable[..., Any], tensor: torch.Tensor) -> Attempt:
    def error_of_call() -> str | None:
        try:
            function(tensor)
        except RuntimeError as error:
            return str(error)
        return None

    traced = trace(error_of_call)
    return Attempt(traced.steps[0].grid if traced.steps else (), traced.result)


def _draw(batch: int, attempts: dict[str, Attempt], device: str) -> Picture:
    success = "launched" if device == "cuda" else "fits"
    verdicts = {name: "FAILS" if found.error else success for name, found in attempts.items()}
    title = f"{batch:,} matrices of {_SIDE} × {_SIDE}"
    with drawing(1.2 + 1.15 * len(attempts)) as page:
        panels = page.subplots(len(attempts), sharex=True, squeeze=False)[:, 0]
        for axes, (name, found) in zip(panels, attempts.items(), strict=True):
            _draw_grid(axes, found.grid, looks([name])[name].colour)
            heading = f"{name}: a grid of {' × '.join(f'{size:,}' for size in found.grid)} {verdicts[name]}"
            axes.set_title(heading, **(_FAILING if found.error else {}))
            axes.set_facecolor(_FAILING_GROUND if found.error else "white")
        panels[-1].set_xlabel("programs along the axis")
        headline(page, title)
        errors = [f"RuntimeError: {found.error}" for found in attempts.values() if found.error]
        how = "Launched on this GPU." if device == "cuda" else "No GPU here: grids are checked, and not run."
        foot = textwrap.fill(errors[0] if errors else how, 130)
        colour = ALARM if errors else MUTED
        page.supxlabel(foot + "\n" * ("\n" not in foot), x=0.01, ha="left", fontsize=8.5, color=colour)
        return Picture(
            page, f"{title}: {', '.join(f'{name} {verdict}' for name, verdict in verdicts.items())}"
        )


def _draw_grid(axes: Axes, grid: tuple[int, ...], colour: str) -> None:
    lengths = (*grid, 1, 1)[:2]
    axes.barh(["first axis", "second axis"], lengths, 0.6, color=colour)
    axes.set(xscale="log", xlim=(0.5, 1e12), ylim=(1.6, -0.6))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    axes.set_xticks([1, 1e3, 1e6, 1e9])
    axes.minorticks_off()
    for place, (length, limit) in enumerate(zip(lengths, pr21067.GRID_LIMITS, strict=False)):
        axes.vlines(limit, place - 0.45, place + 0.45, "k", linewidth=2)
        over = f", and {length:,} is {length - limit:,} too many" if length > limit else ""
        axes.text(limit * 1.8, place, f"limit {limit:,}{over}", va="center", color=ALARM if over else MUTED)
