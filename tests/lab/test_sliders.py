"""The two sliders of the lesson on `triu`."""

import pytest
import torch

from kernellab import bench, lab
from kernellab.lab.lessons.triangular.index_pictures import divisions
from kernellab.lab.sweeps.triangular_sweeps import triu_case
from kernellab.maintenance import record
from kernellab.studies import pr21067

STRIDED = torch.zeros(2, 4, 4)[:, :, 1:].mT


@pytest.mark.parametrize("place", ["meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_batch_slider_finds_the_cliff(place, monkeypatch):
    monkeypatch.setattr("kernellab.lab.lessons.triangular.grid_limits.triton_device", lambda: place)
    slider = lab.slide_batch(pr21067.before, pr21067.after)
    success = "launched" if place == "cuda" else "fits"
    slider.control.value = 65_535
    assert slider.picture.description.endswith(f"before {success}, after {success}")
    slider.control.value = 65_536
    assert slider.picture.description.endswith(f"before FAILS, after {success}")


def test_a_slider_s_box_takes_grouped_digits_and_refuses_all_else():
    slider = lab.slide_batch(pr21067.before)
    for text, value in {"65,536": 65_536, " 70 000": 70_000, "9": 9}.items():
        slider.box.value = text
        assert (slider.control.value, slider.box.value) == (value, f"{value:,}")
    for text in ("65,53", "65.536", "6e4", "100,001", "0", "", "<b>"):
        slider.box.value = text
        assert slider.control.value == 9 and "from 1 to 100,000" in slider.status.value
    assert "&lt;b&gt;" in slider.status.value


def test_the_batch_slider_states_the_limit_and_the_excess():
    slider = lab.slide_batch(pr21067.before)
    slider.control.value = 65_537
    texts = [text.get_text() for text in slider.picture.figure.axes[0].texts]
    assert texts == ["limit 2,147,483,647", "limit 65,535, and 65,537 is 2 too many"]


@pytest.mark.triton
def test_the_working_shown_is_the_kernels():
    shown = [sum(turn.position * turn.stride for turn in divisions(STRIDED, at)) for at in range(24)]
    assert shown == pr21067.offsets(STRIDED, 32).flatten().tolist()


def test_stepping_shows_each_elements_place_and_fate():
    slider = lab.step_through(STRIDED, diagonal=1)
    slider.control.value = 5
    assert slider.picture.description.endswith("place 1 + 5 = 6;  column − row = 0 < 1: write zero")
    slider.control.value = 13
    assert slider.picture.description.endswith("place 1 + 20 = 21;  column − row = 1 ≥ 1: keep")


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(ValueError, match="2 to 4 dims"):
        lab.step_through(torch.zeros(3))
    with pytest.raises(ValueError, match="a picture holds"):
        lab.step_through(torch.zeros(30, 30))
    with pytest.raises(ValueError, match=r"pr21067\.before"):
        lab.slide_batch(torch.triu)


def test_the_recorder_expects_before_to_fail_past_the_cliff():
    row = triu_case(65_536, "2×2", "uint8", "contiguous")

    def faults(before):
        options = {"seconds": 0.01, "bandwidth_gbs": 10.0, "progress": False}
        return record.faults(bench.run(row, "cpu", extra={"before": before}, **options))

    assert not faults(pr21067.before)
    assert "before ok" in faults(torch.triu)[0]
