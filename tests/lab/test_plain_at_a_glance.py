"""Names, titles and errors that a reader must not have to look for."""

import pytest
import torch

from kernellab import lab
from kernellab.lab.views.call_names import described_arguments, distinct_names
from kernellab.lab.views.recordings import Call

pytest.importorskip("ipywidgets")

X = torch.zeros(4, 4)


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("kernellab.lab.figures.own_functions._SECONDS", 0.005)
    monkeypatch.setattr("kernellab.lab.sweeps.sources.bandwidth", lambda device, threads: 10.0)


def double(x, block=8):
    return 2 * x


@pytest.mark.parametrize(
    ("other", "names"),
    [
        (Call(torch.triu, (X,), {}), ["double", "triu"]),
        (Call(double, (X.half(), 8), {}), ["double: x float32", "double: x float16"]),
        (Call(double, (X[:2], 8), {}), ["double: x 4×4", "double: x 2×4"]),
        (Call(double, (X, 16), {}), ["double: block = 8", "double: block = 16"]),
        (Call(double, (X, 8), {}), ["1. double", "2. double"]),
    ],
)
def test_calls_side_by_side_are_named_by_what_sets_them_apart(other, names):
    calls = (Call(double, (X, 8), {}), other)
    assert distinct_names([(call.label(), described_arguments(call)) for call in calls]) == names


def square(side):
    return torch.rand(side, side)


def small_only(x):
    if len(x) > 4:
        raise KeyError("<too large>")
    return x.triu()


@pytest.mark.parametrize(
    ("function", "arguments", "like"),
    [
        (small_only, square, None),
        (small_only, square, torch.triu),
        (torch.triu, lambda side: small_only(square(side)), torch.triu),
    ],
)
def test_an_error_at_some_sizes_stands_above_the_plot(function, arguments, like):
    picture = lab.explore_function(function, arguments, like=like, side=[4, 8]).picture
    (alarm,) = picture.figure.axes[0].texts
    assert "failed on side 8" in alarm.get_text() and "KeyError" in alarm.get_text()
    assert picture.figure.get_suptitle() == "Time against side"


def test_an_error_at_every_size_takes_the_plot_s_place():
    explorer = lab.explore_function(small_only, square, side=[8, 16])
    assert explorer.picture is None and "KeyError: &#x27;&lt;too large&gt;" in explorer.status.value
    assert "KeyError" in explorer._repr_mimebundle_()[0]["text/plain"]
