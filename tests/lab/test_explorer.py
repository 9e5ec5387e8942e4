from dataclasses import replace
from itertools import pairwise

import pytest

from kernellab import lab
from kernellab.lab.display.style import drawing
from kernellab.lab.figures import slices
from kernellab.lab.figures.ticks import label_values
from kernellab.lab.sweeps.catalogue import SWEEPS

pytest.importorskip("ipywidgets")


@pytest.fixture
def live(monkeypatch):
    monkeypatch.setitem(SWEEPS, "quick", replace(SWEEPS["pr17032-grid"], seconds=0.005))
    return lab.explore("quick", "dim")


def ticks(explorer):
    return [label.get_text().split("\n")[0] for label in explorer.picture.figure.axes[0].get_xticklabels()]


def test_every_control_changes_the_plot(live):
    live.x.value = "inputs"
    for name, value in {"shape": "6×2×16", "dim": 2, "dtype": "uint8", "layout": "sliced"}.items():
        old = live.picture.png
        live.controls[name].value = value
        assert live.picture.png != old and f"{name} {value}" in live.picture.description
    assert live.controls["inputs"].disabled and ticks(live) == ["2", "5", "16", "64"]
    assert "Timed live" in live.picture.description


def test_one_output_holds_the_widget_and_its_still(live):
    data, _ = live._repr_mimebundle_()
    assert {"application/vnd.jupyter.widget-view+json", "image/png"} <= set(data)


@pytest.mark.parametrize("text", ["30x7", "(30, 7)", " 30 × 7 ", "30 7", "30X7"])
def test_a_typed_shape_is_timed_along_the_dims_that_it_has(live, text):
    live.typed["shape"].value = text
    assert live.controls["shape"].value == "30×7" and ticks(live) == ["0", "1"]
    assert "has no dim 2" in live.picture.figure.get_supxlabel()


def test_a_bad_or_huge_shape_is_refused(live):
    for text, words in [
        ("100000x100000", "of memory"),
        ("999999999999x999999999999", "Not timed"),
        ("4x-1", "a shape is"),
        ("4x0", "a shape is"),
        ("<b>$x$</b>", "&lt;b&gt;$x$"),
        *((text, "ambiguous") for text in ("64x1,500", "1,500", "64x1.500", "64 x 1 500", "(64,500)x2")),
    ]:
        live.status.value = ""
        live.typed["shape"].value = text
        assert words in live.status.value and live.controls["shape"].value == "6×2×1024", text


def test_a_refused_shape_is_plotted_once_the_other_setting_is_mended(live):
    live.x.value = "inputs"
    live.typed["shape"].value = "5000"
    assert "no dim 1" in live.status.value
    live.controls["dim"].value = 0
    assert not live.status.value and "shape 5000" in live.picture.description


def test_the_axis_s_own_disabled_control_refuses_no_shape(live):
    live.typed["shape"].value = "5000"
    assert ticks(live) == ["0"]


def test_many_typed_shapes_keep_the_axis_readable_and_can_be_removed(live):
    shapes = [f"{rows}×2×1000" for rows in range(10, 18)]
    for shape in shapes:
        live._slices.add("shape", shape, "dim", live._settings())
    live.x.value = "shape"
    live.typed["shape"].value = "7x2x9"
    labels = live.picture.figure.axes[0].get_xticklabels()
    assert len(labels) == 14 and all(label.get_rotation() for label in labels)
    (remover,) = live.removers.children
    remover.click()
    assert len(ticks(live)) == 13 and not live.removers.children


def test_numbers_on_an_axis_never_touch():
    with drawing(2) as page:
        axes = page.add_subplot()
        values = [*range(1000, 1030), 5000, 9000]
        axes.plot(values, values)
        label_values(axes, {value: f"{value:,}" for value in values})
        page.draw_without_rendering()
    boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
    assert len(boxes) == 3 and not any(left.overlaps(right) for left, right in pairwise(boxes))


def test_points_past_the_free_memory_are_left_out_with_the_reason(live, monkeypatch):
    monkeypatch.setattr(slices, "free_bytes", lambda device: 80 * 10**6)
    live.x.value = "shape"
    assert len(ticks(live)) == 4 and "the limit here is 40 MB" in live.picture.figure.get_supxlabel()
    monkeypatch.setattr(slices, "free_bytes", lambda device: 10)
    live.controls["dtype"].value = "float64"
    assert "of memory" in live.status.value


def test_without_a_gpu_the_controls_offer_only_what_was_recorded(no_gpu):
    explorer = lab.explore("pr46859-grid")
    assert not explorer.typed and "Recorded on" in explorer.picture.description
    explorer.controls["inputs"].value = 512
    assert "4096×4096" not in ticks(explorer)
    explorer.x.value = "layout"
    assert "4096×4096" not in explorer.controls["shape"].options
    explorer.controls["inputs"].value = 2
    explorer.controls["shape"].value = "4096×4096"
    assert explorer.controls["inputs"].options == (2, 8, 32)


def test_every_axis_and_quantity_of_the_recording_draws(no_gpu):
    explorer = lab.explore("pr46859-grid")
    for control in (explorer.x, explorer.y):
        for choice in control.options:
            control.value = choice
            assert not explorer.status.value
            assert explorer.picture.description.lower().startswith(
                f"{explorer.y.value} against {explorer.x.value}"
            )


def test_bad_requests_say_what_is_possible():
    with pytest.raises(ValueError, match="measure"):
        lab.explore("pr17032-runs")
    with pytest.raises(ValueError, match="shape, dim"):
        lab.explore("pr17032-grid", "colour")
