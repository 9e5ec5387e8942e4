"""A model of how a multiprocessor's tensor cores and its other units share the work of attention."""

from collections.abc import Iterator
from typing import NamedTuple

from matplotlib.patches import Patch

from kernellab.lab.display.slider import Slider
from kernellab.lab.display.style import Picture, drawing, fill, footnote

SCORES, SOFTMAX, VALUES = "queries × keys", "softmax", "weights × values"
WAITING, OVERLAP, PING_PONG = "One group that waits", "One group that overlaps", "Two groups that take turns"
TILES = 8
_PRODUCT = 50
"""Two of them are the 100 of which the slider gives a share."""
_LONGEST_SOFTMAX = 150


class Task(NamedTuple):
    kind: str
    tile: int
    group: int
    start: int
    end: int


def _in_order(way: str) -> Iterator[tuple[str, int]]:
    """What is started, in turn. A group starts a tile's last product together with its next tile's first."""
    groups = 2 if way == PING_PONG else 1
    for tile in range(TILES + groups):
        products = [(VALUES, tile - groups), (SCORES, tile)]
        steps = (*(products[::-1] if way == OVERLAP else products), (SOFTMAX, tile))
        yield from (step for step in steps if 0 <= step[1] < TILES)


def schedule(way: str, softmax: int) -> list[Task]:
    """A task starts once its unit is free, its input is there, and its group has left its last softmax."""
    groups = 2 if way == PING_PONG else 1
    free, busy_until, ready = {False: 0, True: 0}, [0] * groups, [0] * TILES
    tasks = []
    for kind, tile in _in_order(way):
        is_softmax, group = kind == SOFTMAX, tile % groups
        start = max(free[is_softmax], ready[tile], busy_until[group])
        free[is_softmax] = ready[tile] = start + (softmax if is_softmax else _PRODUCT)
        if is_softmax:
            busy_until[group] = ready[tile]
        tasks.append(Task(kind, tile, group, start, ready[tile]))
    return tasks


def busy_share(tasks: list[Task]) -> float:
    """Of the time for which the tensor cores work."""
    return 2 * TILES * _PRODUCT / max(task.end for task in tasks)


def slide_softmax() -> Slider:
    """A slider over the length of the softmax, with three ways to fit it between the matrix products."""
    return Slider("softmax, %", range(10, _LONGEST_SOFTMAX + 1), 70, _draw)


def _draw(softmax: int) -> Picture:
    colours = {SCORES: fill(0), SOFTMAX: fill(1), VALUES: fill(5)}
    with drawing(4.6) as page:
        panels, said = page.subplots(3, sharex=True), []
        for axes, way in zip(panels, (WAITING, OVERLAP, PING_PONG), strict=True):
            tasks = schedule(way, softmax)
            for kind, tile, group, start, end in tasks:
                lane, edge = int(kind == SOFTMAX), "k" if group else "white"
                axes.barh(
                    lane, end - start, 0.8, start, color=colours[kind], edgecolor=edge, zorder=2 + group
                )
                axes.text((start + end) / 2, lane, str(tile), ha="center", va="center", fontsize=8, zorder=4)
            said.append(f"{way}: the tensor cores are {busy_share(tasks):.0%} busy")
            axes.set(title=said[-1], xticks=[], ylim=(1.5, -0.5), xlim=(0, TILES * (2 * _PRODUCT + softmax)))
            axes.set_yticks([0, 1], ["tensor cores", "other units"])
        panels[-1].set_xlabel("time")
        keys = [Patch(color=colour, label=kind) for kind, colour in colours.items()]
        keys.append(Patch(facecolor="white", edgecolor="k", label="the second group"))
        page.legend(handles=keys, loc="outside upper right", ncols=len(keys))
        footnote(
            page,
            f"A model, not a measurement. A tile's softmax takes {softmax}% of the time of its two products.",
        )
        return Picture(page, f"softmax {softmax}%. {'. '.join(said)}")
