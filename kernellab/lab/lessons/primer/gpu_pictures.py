"""What a GPU is: its parts, how warps hide each other's waits, and what one load of a warp fetches."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from kernellab.lab.display.slider import Slider
from kernellab.lab.display.style import MUTED, Picture, drawing, fill, headline
from kernellab.lab.tracer.trace import SECTOR

WARP = 32
_WORKS, _HOLDS, _USED, _WASTED = "#F5D9A0", "#BBDDF3", "#0072B2", "#b9dcf2"
# A toy: on a real card, a wait for memory is hundreds of times as long as an instruction.
_WAIT_TICKS, _TICKS, _MOST_WARPS = 7, 32, 10
_FLOAT_BYTES, _LONGEST_STRIDE = 4, 12


def draw_gpu() -> Picture:
    """The parts that this course speaks of, with the sizes of an H100 SXM."""
    with drawing(3.5) as page:
        axes = page.add_subplot(xlim=(0, 100), ylim=(41, 0))
        axes.set_axis_off()
        for left, width, title in ((0.5, 14, "The host"), (24, 33, "The GPU"), (62, 37.5, "One SM")):
            _box(axes, left, 3, width, 37, "", "white")
            axes.text(left, 2.2, title, fontweight="bold")
        _box(axes, 2, 5, 11, 12, "CPU\nruns Python", _WORKS)
        _box(axes, 2, 30, 11, 8.5, "its memory", _HOLDS)
        for height, label in ((11, "launches"), (34, "copies")):
            axes.annotate("", (24, height), (14.5, height), arrowprops={"arrowstyle": "->"})
            axes.text(19.2, height - 1, label, ha="center", fontsize=8.5)
        for number in range(132):
            row, column = divmod(number, 22)
            _box(axes, 25.5 + column * 1.37, 8 + row * 2, 1.15, 1.7, "", _WORKS)
        axes.text(25.5, 6.8, "132 multiprocessors (SMs)")
        _box(axes, 25.5, 22, 30, 5.5, "cache, 50 MB", _HOLDS)
        _box(axes, 25.5, 30, 30, 8.5, "global memory, 80 GB\nholds the tensors", _HOLDS)
        for near, far in ((8, 3), (9.7, 40)):
            axes.plot((55.4, 62), (near, far), color=MUTED, linewidth=0.6, linestyle=":")
        axes.text(63.5, 6.8, f"up to 64 warps, each of {WARP} threads")
        for warp in range(4):
            for thread in range(WARP):
                _box(axes, 63.5 + thread * 1.08, 8 + warp * 2.1, 0.9, 1.5, "", fill(warp))
        axes.text(80.7, 18.3, "…", ha="center")
        _box(axes, 63.5, 19.5, 34.5, 5, "arithmetic units and tensor cores", _WORKS)
        _box(axes, 63.5, 26.5, 16.5, 12, "registers\n256 kB\n\neach thread\nhas its own", _HOLDS)
        _box(
            axes, 81.5, 26.5, 16.5, 12, "shared memory\nup to 228 kB\n\nthreads exchange\nvalues here", _HOLDS
        )
        return Picture(page, "the host, a GPU with its SMs, cache and global memory, and one SM enlarged")


def _box(axes: Axes, left: float, top: float, width: float, height: float, text: str, colour: str) -> None:
    axes.add_patch(Rectangle((left, top), width, height, facecolor=colour, edgecolor=MUTED, linewidth=0.4))
    if text:
        axes.text(left + width / 2, top + height / 2, text, ha="center", va="center", fontsize=9)


def slide_warps() -> Slider:
    """A toy SM, on which each warp computes for one tick and then waits for memory."""
    return Slider("warps", range(1, _MOST_WARPS + 1), 2, _draw_turns)


def turns(warps: int) -> dict[int, int]:
    """The warp that computes at each tick: the one that has been ready for longest, if any is."""
    ready, taken = [0] * warps, {}
    for tick in range(_TICKS):
        if min(ready) <= tick:
            taken[tick] = ready.index(min(ready))
            ready[taken[tick]] = tick + 1 + _WAIT_TICKS
    return taken


def _draw_turns(warps: int) -> Picture:
    taken = turns(warps)
    title = f"The SM computes in {len(taken)} of {_TICKS} ticks"
    with drawing(1.3 + 0.2 * warps) as page:
        headline(page, title)
        axes = page.add_subplot(xlim=(0, _TICKS), ylim=(warps + 0.9, -0.6), xlabel="ticks of a toy clock")
        axes.set_yticks([*range(warps), warps + 0.3], [*(f"warp {at}" for at in range(warps)), "the SM"])
        for tick, warp in taken.items():
            axes.barh([warp, warps + 0.3], 1, 0.8, tick, color="#E69F00", edgecolor="white")
            axes.barh(warp, _WAIT_TICKS, 0.25, tick + 1, color=_WASTED)
        _add_key(page, {"computes": "#E69F00", "waits for memory": _WASTED})
        return Picture(page, title)


def slide_stride() -> Slider:
    """One load of a warp, in which thread `t` asks for the float32 element `t * stride`."""
    return Slider("stride", range(1, _LONGEST_STRIDE + 1), 3, _draw_sectors)


def _draw_sectors(stride: int) -> Picture:
    in_sector = SECTOR // _FLOAT_BYTES
    threads = {thread * stride: thread for thread in range(WARP)}
    fetched = {element // in_sector for element in threads}
    asked, moved = WARP * _FLOAT_BYTES, len(fetched) * SECTOR
    title = f"{WARP} threads ask for {asked} bytes, and {len(fetched)} sectors bring {moved:,} bytes"
    rows, across = max(fetched) // 6 + 1, 6 * (in_sector + 0.5)
    with drawing(0.75 + 0.23 * rows) as page:
        headline(page, title)
        axes = page.add_subplot(xlim=(-0.1, across), ylim=(1.4 * rows, -0.1))
        axes.set_axis_off()
        for element in range(rows * 6 * in_sector):
            sector, place = divmod(element, in_sector)
            left, top = sector % 6 * (in_sector + 0.5) + place, 1.4 * (sector // 6)
            colour = _USED if element in threads else _WASTED if sector in fetched else "white"
            _box(axes, left, top, 1, 1, "", colour)
            if element in threads:
                label = str(threads[element])
                axes.text(left + 0.5, top + 0.55, label, ha="center", va="center", color="white", fontsize=7)
        _add_key(page, {"asked for, by the thread of this number": _USED, "fetched for nothing": _WASTED})
        return Picture(page, title)


def _add_key(page: Any, colours: dict[str, str]) -> None:
    keys = [Patch(color=colour, label=label) for label, colour in colours.items()]
    page.legend(handles=keys, loc="outside lower left", ncols=len(keys), handlelength=1)
