"""The slider that steps through two runs of a scan, by look-back and by a fixed tree."""

import random
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from kernellab.lab.display.slider import Slider
from kernellab.lab.display.style import MUTED, Picture, drawing, fill, headline
from kernellab.lab.lessons.scan import prefixes
from kernellab.lab.lessons.scan.prefixes import DIGITS, FAN, TOTALS, Event, Sum
from kernellab.runtime.report import counted
from kernellab.workloads import fields

_SCHEMES = {"Look-back": prefixes.look_back, "Fixed tree": prefixes.fixed_tree}
_STATES = {
    "still adding up": "white",
    "total published": fill(2),
    "prefix known": fill(5),
    "differs from the other run": fill(1),
}
_STEPS = 2 * len(TOTALS)
_STRIP = 2.15
"""The height of one run, with its tiles and its caption."""


def shuffle_tiles(seed: int = 0) -> Slider:
    """A slider over the steps of two runs on the same nine tiles. `seed` chooses the two orders."""
    generator = random.Random(fields.integer("seed", seed))
    orders = [prefixes.shuffled_events(generator) for _ in range(2)]
    return Slider("step", range(_STEPS + 1), _STEPS, lambda step: _draw([o[:step] for o in orders]))


def _draw(orders: Sequence[Sequence[Event]]) -> Picture:
    verdicts = []
    with drawing(5.3) as page:
        panels = page.subplots(2, height_ratios=(2 * _STRIP, 2 * _STRIP + 0.8))
        for axes, (name, scheme) in zip(panels, _SCHEMES.items(), strict=True):
            first, second = runs = [prefixes.play(scheme, events) for events in orders]
            differing = {t for t in first.keys() & second.keys() if first[t].prefix != second[t].prefix}
            verdicts.append(f"{name}: the runs disagree on {counted(len(differing), 'prefix', 'prefixes')}")
            has_nodes = scheme is prefixes.fixed_tree
            height = _STRIP + 0.4 * has_nodes
            for number, (events, finished) in enumerate(zip(orders, runs, strict=True)):
                top = number * height + 0.4 * has_nodes
                axes.text(-0.1, top + 0.6, f"run {number + 1}", ha="right", va="center")
                _draw_run(axes, top, events, finished, differing, has_nodes)
            axes.set(xlim=(-0.65, len(TOTALS)), ylim=(2 * height - 0.2, -0.15), title=verdicts[-1])
            axes.set_axis_off()
        keys = [Patch(fc=colour, ec="#999999", label=state) for state, colour in _STATES.items()]
        keys.append(Patch(fill=False, linewidth=2, label="read in this step"))
        page.legend(handles=keys, loc="outside lower left", ncols=len(keys), fontsize=8.5)
        title = f"Step {len(orders[0])} of {_STEPS}"
        rounding = f"every sum is rounded to {DIGITS} digits, and the exact total is {sum(TOTALS)}"
        headline(page, f"{title}: {rounding}")
        return Picture(page, f"{title}. {'. '.join(verdicts)}")


def _draw_run(
    axes: Axes,
    top: float,
    events: Sequence[Event],
    finished: Mapping[int, Sum],
    differing: set[int],
    has_nodes: bool,
) -> None:
    def box(tiles: range, y: float, height: float, state: int, text: str, is_read: bool) -> None:
        edge = {"edgecolor": "k", "linewidth": 2, "zorder": 2} if is_read else {"edgecolor": "#999999"}
        colour = list(_STATES.values())[state]
        axes.add_patch(Rectangle((tiles.start + 0.03, y), len(tiles) - 0.06, height, fc=colour, **edge))
        axes.text(tiles.start + len(tiles) / 2, y + height / 2, text, ha="center", va="center", fontsize=8.5)

    published = {event.tile for event in events}
    last = events[-1] if events else None
    read = [term.tiles for term in finished[last.tile].terms] if last and last.finishes else []
    for tile, total in enumerate(TOTALS):
        alone = range(tile, tile + 1)
        # A look-back's first term is a prefix, if any tile before it has finished.
        is_prefix = bool(read) and not has_nodes and read[0].stop == tile + 1 and tile in finished
        text = f"tile {tile}" + f": {total}" * (tile in published)
        box(alone, top, 0.6, tile in published, text, alone in read and not is_prefix)
        if tile in finished:
            box(alone, top + 0.6, 0.6, 2 + (tile in differing), str(finished[tile].prefix), is_prefix)
    for parent in range(len(TOTALS) // FAN - 1) if has_nodes else ():
        tiles, value = prefixes.node(parent)
        whole = published.issuperset(tiles)
        box(tiles, top - 0.5, 0.5, whole, str(value) * whole, tiles in read)
    axes.text(0.03, top + 1.55, _caption(last, finished, published), va="center", color=MUTED)


def _caption(last: Event | None, finished: Mapping[int, Sum], published: set[int]) -> str:
    if last is None:
        return "All tiles have started."
    if last.finishes:
        return f"Tile {last.tile} finishes: {finished[last.tile].working} → {finished[last.tile].prefix}"
    silent = [str(tile) for tile in range(last.tile) if tile not in published]
    waits = f", and has to wait for tile{'s' * (len(silent) > 1)} {', '.join(silent)}" * bool(silent)
    return f"Tile {last.tile} publishes its total{waits}."
