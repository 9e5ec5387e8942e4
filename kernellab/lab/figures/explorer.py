"""The widget that plots timing along any setting of a grid, for any operation."""

from typing import Any

import ipywidgets as widgets

from kernellab.lab.display.text import html
from kernellab.lab.display.widget import PictureWidget
from kernellab.lab.figures import plots
from kernellab.lab.figures.readings import QUANTITIES
from kernellab.lab.figures.slices import LiveSlices, RecordedSlices
from kernellab.lab.sweeps import sources
from kernellab.lab.sweeps.sweep import Grid, Sweep


class Explorer(PictureWidget):
    def __init__(self, sweep: Sweep, grid: Grid, x: str) -> None:
        self._grid = grid
        self._slices = LiveSlices(sweep, grid) if sources.is_live(sweep) else RecordedSlices(sweep)
        self._adjusting = False

        quantities = [name for name in QUANTITIES if sweep.device == "cuda" or name != "device time"]
        self.y = _dropdown("plot", quantities, "time")
        self.x = _dropdown("against", list(grid.start), x)
        self.controls = {name: _dropdown(name, [value], value) for name, value in grid.start.items()}
        self.typed = {name: _text_box(name, grid.start[name]) for name in grid.typed if self._slices.live}
        self.status = widgets.HTML()
        self._progress = widgets.IntProgress(
            layout={"width": "auto", "height": "10px", "visibility": "hidden"}
        )
        first_line = [self.y, self.x, *self.typed.values()]
        lines = [
            widgets.HBox(line, layout={"flex_flow": "row wrap"})
            for line in (first_line, list(self.controls.values()))
        ]
        super().__init__(*lines, self._progress, self.status)

        self._redraw()
        for control in (self.y, self.x, *self.controls.values()):
            control.observe(lambda change: self._redraw(), "value")
        for name, box in self.typed.items():
            box.observe(lambda change, name=name: self._take_text(name, change.new), "value")

    def _settings(self) -> dict[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

    def _offer_choices(self) -> dict[str, Any]:
        """Each control offers what exists beside the other controls' values. Gives the values held."""
        wanted = {name: value for name, value in self._settings().items() if name != self.x.value}
        held: dict[str, Any] = {}
        for name, value in wanted.items():
            possible = self._slices.choices(name, held)
            held[name] = value if value in possible else possible[-1]
        for name, control in self.controls.items():
            control.disabled = name not in held
            if name in held:
                others = {other: value for other, value in held.items() if other != name}
                self._set(control, self._slices.choices(name, others), held[name])
        return held

    def _set(self, control: Any, options: list[Any], value: Any) -> None:
        self._adjusting = True
        try:
            if list(control.options) != options:
                control.options = options
            control.value = value
        finally:
            self._adjusting = False

    def _redraw(self) -> None:
        if self._adjusting:
            return
        x, y, held = self.x.value, self.y.value, self._offer_choices()
        title = f"{y} against {x}: " + ", ".join(f"{name} {value}" for name, value in held.items())
        try:
            timings = self._slices.along(x, held, self._show_progress)
            picture = plots.against(
                timings.results.rows, x, y, title, timings.origin, joined=x in self._grid.ordered
            )
        except ValueError as error:
            self._hide()
            self._say(error)
        except KeyboardInterrupt:
            self._hide()
            self._say("interrupted; move a control to go on")
        else:
            self._show(picture)
            self.status.value = ""
        finally:
            self._progress.layout.visibility = "hidden"

    def _take_text(self, name: str, text: str) -> None:
        if not text.strip() or not isinstance(self._slices, LiveSlices):
            return
        try:
            value = self._slices.add(name, text, self._settings())
        except ValueError as error:
            self._say(error)
            return
        self._set(self.controls[name], self._slices.choices(name, {}), value)
        self._redraw()

    def _show_progress(self, done: int, total: int) -> None:
        self._progress.max, self._progress.value = total, done
        self._progress.layout.visibility = "visible"

    def _say(self, problem: object) -> None:
        self.status.value = f"<b>Not timed:</b> {html(problem)}."


def _dropdown(description: str, options: list[Any], value: Any) -> Any:
    return widgets.Dropdown(description=description, options=options, value=value, **_snug())


def _text_box(setting: str, example: Any) -> Any:
    hint = f"{str(example).replace('×', 'x')}, then Enter"
    return widgets.Text(description=f"add a {setting}", placeholder=hint, continuous_update=False, **_snug())


def _snug() -> dict[str, Any]:
    return {
        "style": {"description_width": "initial"},
        "layout": {"width": "auto", "margin": "2px 14px 2px 0"},
    }


def explore(sweep: str, x: str | None = None) -> Explorer:
    """A plot of a lesson's grid along the setting `x` (by default its first), with controls for the rest."""
    chosen = sources.find_sweep(sweep)
    if not isinstance(chosen.rows, Grid):
        raise ValueError(f"explore(): {sweep} is a fixed list of rows; measure({sweep!r}) shows it")
    settings = list(chosen.rows.start)
    if x is not None and x not in settings:
        raise ValueError(f"explore(): x must be one of {', '.join(settings)}, but got {x!r}")
    return Explorer(chosen, chosen.rows, x or settings[0])
