"""The widget that plots timing along any setting of a grid, for any operation."""

from typing import Any

import ipywidgets as widgets

from kernellab.lab.display.widget import PictureWidget, button, row
from kernellab.lab.figures import plots
from kernellab.lab.figures.readings import QUANTITIES
from kernellab.lab.figures.slices import LiveSlices, RecordedSlices
from kernellab.lab.sweeps import sources
from kernellab.lab.sweeps.sweep import Grid, Sweep

_REFUSED = "Not timed"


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
        self.removers = row()
        """A button for each value that was typed."""
        self._progress = widgets.IntProgress(
            layout={"width": "auto", "height": "10px", "visibility": "hidden"}
        )
        # The only setting is always the axis, which leaves nothing to choose.
        axis, held = ([self.x], self.controls.values()) if len(self.controls) > 1 else ([], [])
        super().__init__(row(self.y, *axis, *self.typed.values()), row(*held), self.removers, self._progress)

        # Here an interruption must reach the notebook, so that it stops running cells.
        try:
            self._plot()
        except ValueError as error:
            self._show_instead(_REFUSED, error)
        for control in (self.y, self.x, *self.controls.values(), *self.typed.values()):
            control.observe(lambda change: self._redraw(), "value")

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
                self._set(control, held[name], self._slices.choices(name, others))
        return held

    def _set(self, control: Any, value: Any, options: list[Any] | None = None) -> None:
        self._adjusting = True
        try:
            if options is not None and list(control.options) != options:
                control.options = options
            control.value = value
        finally:
            self._adjusting = False

    def _redraw(self) -> None:
        if self._adjusting:
            return
        with self._reporting(_REFUSED):
            refusals = [refusal for name in self.typed if (refusal := self._take_text(name))]
            self._plot()
            if refusals:
                self._say(_REFUSED, f"{refusals[0]}. Mend it or move a control, and it is tried again")

    def _plot(self) -> None:
        x, y, held = self.x.value, self.y.value, self._offer_choices()
        settings = ", ".join(f"{name} {value}" for name, value in held.items())
        title = f"{y} against {x}" + (f": {settings}" if held else "")
        try:
            timings = self._slices.along(x, held, self._show_progress)
        finally:
            self._progress.layout.visibility = "hidden"
        rows = timings.results.rows
        self._show(plots.against(rows, x, y, title, timings.origin, joined=x in self._grid.ordered))

    def _take_text(self, name: str) -> ValueError | None:
        """Text that is refused stays in its box, as Enter sends nothing for text that has not changed."""
        box, slices = self.typed[name], self._slices
        if not box.value.strip() or not isinstance(slices, LiveSlices):
            return None
        known = slices.choices(name, {})
        try:
            value = slices.add(name, box.value, self.x.value, self._settings())
        except ValueError as error:
            return error
        self._set(box, "")
        self._set(self.controls[name], value, slices.choices(name, {}))
        if value not in known:
            remover = button(f"✕ {value}", f"Remove this {name}")
            remover.on_click(lambda _: self._remove(slices, name, value, remover))
            self.removers.children += (remover,)
        return None

    def _remove(self, slices: LiveSlices, name: str, value: Any, remover: Any) -> None:
        slices.remove(name, value)
        self.removers.children = [other for other in self.removers.children if other is not remover]
        control = self.controls[name]
        kept = self._grid.start[name] if control.value == value else control.value
        self._set(control, kept, slices.choices(name, {}))
        self._redraw()

    def _show_progress(self, done: int, total: int) -> None:
        self._progress.max, self._progress.value = total, done
        self._progress.layout.visibility = "visible"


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
