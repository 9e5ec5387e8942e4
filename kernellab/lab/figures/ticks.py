"""Labels along a plot's x axis that do not run into one another, however many there are."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes

_LETTERS = 96
"""About as many digits as fit along the axis."""
_LONGEST_LABEL = 26
_MOST_SLANTED = 32


def label_places(axes: Axes, labels: Sequence[Sequence[str]]) -> None:
    """Each label, given as its lines, at 0, 1, 2 and so on. Crowded ones are slanted."""
    labels = [[_cut(line) for line in lines] for lines in labels]
    if len(labels) * (2 + max(len(line) for lines in labels for line in lines)) <= _LETTERS:
        axes.set_xticks(range(len(labels)), ["\n".join(lines) for lines in labels])
    else:
        places = range(0, len(labels), math.ceil(len(labels) / _MOST_SLANTED))
        texts = [", ".join(labels[place]) for place in places]
        axes.set_xticks(places, texts, rotation=40, ha="right", rotation_mode="anchor", fontsize=8.5)
        page = axes.get_figure()
        page.set_figheight(page.get_figheight() + 0.045 * max(map(len, texts)))  # type: ignore[union-attr]
    axes.set_xlim(-0.5, len(labels) - 0.5)


def label_values(axes: Axes, labels: dict[float, str]) -> None:
    """Each label at its value on the axis's scale, unless it would touch the one before."""
    values = sorted(labels)
    places = list(map(math.log, values)) if axes.get_xscale() == "log" else values
    letter = (places[-1] - places[0]) / _LETTERS * 1.1
    kept, free_from = [], -math.inf
    for value, place in zip(values, places, strict=True):
        half = (len(labels[value]) + 1) / 2 * letter
        if place - half >= free_from:
            kept.append(value)
            free_from = place + half
    axes.set_xticks(kept, [labels[value] for value in kept])


def _cut(line: str) -> str:
    return line if len(line) <= _LONGEST_LABEL else f"{line[: _LONGEST_LABEL - 1]}…"
