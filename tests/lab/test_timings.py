import math
from dataclasses import replace

import pytest
import torch

import kernellab as kl
from kernellab import bench, lab
from kernellab.lab.figures.timings import Timings
from kernellab.lab.sweeps import sources
from kernellab.lab.sweeps.catalogue import RECORDINGS, SWEEPS
from kernellab.maintenance.record import faults
from kernellab.runtime.backends import backend_name
from kernellab.workloads import TensorSpec, Workload

MACHINE = bench.Machine("cuda", "Some Card", "Some Host", "Linux", 1, 1000.0, {"torch": "9", "triton": "8"})
HOSTILE = r"<img src=x> $\frac{$ _名"


def timed(us, status="ok"):
    return bench.Measurement(status, "differs" * (status != "ok"), bench.Timing(us, 0.9 * us, 1.1 * us, 5))


def timings(name="row", **contenders):
    """Made-up rows of an operation that does not exist, as plots must not depend on which it is."""
    rows = [
        bench.Row(
            Workload(
                "fold", [TensorSpec((size,))], name=f"{name} {size}", labels={"size": size, "kind": name}
            ),
            least_bytes=size * 1000,
            floor_us=size,
            contenders={key: timed(size * factor, status) for key, (factor, status) in contenders.items()},
        )
        for size in (1, 10, 100)
    ]
    return Timings(bench.Results(MACHINE, "today", tuple(rows)), recorded=True)


def legend(picture):
    return [text.get_text() for text in picture.figure.axes[0].get_legend().get_texts()]


def test_a_curve_holds_the_medians_on_log_axes_with_units():
    (axes,) = timings(torch=(3, "ok")).plot("size").figure.axes
    assert list(axes.lines[0].get_ydata()) == [3, 30, 300]
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "log")
    assert "µs" in axes.get_ylabel()


def test_a_contender_keeps_its_colour_in_any_company():
    alone = timings(torch=(3, "ok")).plot("size")
    among = timings(mine=(1, "ok"), torch=(3, "ok"), before=(4, "ok")).plot()
    assert legend(among) == ["before", "torch", "mine", "floor"]
    assert alone.figure.axes[0].lines[0].get_color() == among.figure.axes[0].lines[1].get_color()


def test_bandwidth_and_gain_are_worked_out_from_the_times():
    found = timings(before=(8, "ok"), after=(2, "ok"))
    assert list(found.plot("bytes", "bandwidth").figure.axes[0].lines[1].get_ydata()) == [0.5] * 3
    assert list(found.plot(y="gain").figure.axes[0].lines[-1].get_xdata()) == [4] * 3


def test_a_wrong_contender_is_marked_and_gets_no_credit():
    found = timings(before=(8, "ok"), after=(1, "wrong"))
    for picture in (found.plot(), found.plot("size")):
        assert "after: wrong" in legend(picture)
        assert all(map(math.isnan, picture.figure.axes[0].lines[1].get_xydata().prod(axis=1)))
    assert found._repr_html_().count("<b>wrong</b>") == 3 and "8.00×" not in found._repr_html_()
    with pytest.raises(ValueError, match="wrong"):
        found.us("after", size=1)
    with pytest.raises(ValueError, match="both before and after were right"):
        found.plot(y="gain")


def test_names_stay_text():
    found = timings(HOSTILE, **{HOSTILE: (2, "wrong")})
    for picture in (found.plot(title=HOSTILE), found.plot("kind")):
        assert legend(picture)[0] == f"{HOSTILE}: wrong"
    assert "<img" not in found._repr_html_() and "mathjax_ignore" in found._repr_html_()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda found: found.plot("colour"), "bytes, size, kind"),
        (lambda found: found.plot(y="joy"), "y must be"),
        (lambda found: found.plot(y="device time"), "no contender has a figure"),
        (lambda found: found.us("torch"), "found 3"),
        (lambda found: found.us("nobody", size=1), "did not take part"),
        (lambda found: lab.measure("nothing"), "pr17032-published"),
        (lambda found: lab.measure("pr17032-grid"), "explore"),
        (lambda found: lab.measure("pr46859-dims", mine=torch.cat), "no GPU"),
    ],
)
def test_bad_requests_say_what_is_possible(no_gpu, call, words):
    with pytest.raises(ValueError, match=words):
        call(timings(torch=(3, "ok")))


def test_a_recording_says_that_it_is_one_and_sits_beside_the_published_figures(no_gpu):
    found = lab.measure("pr46859-published")
    machine = found.results.machine
    for shown in (found._repr_html_(), found.plot(y="gain").figure.get_supxlabel()):
        assert f"Recorded on {machine.name}" in shown and machine.versions["triton"] in shown
    assert len(found.results.rows) == 19
    assert "1,356" in found._repr_html_()


@pytest.mark.parametrize("name", RECORDINGS)
def test_recordings_hold_todays_sweeps_whole_and_right(name):
    results = bench.Results.load(sources.RECORDED / f"{name}.json")
    expected = [workload for sweep in RECORDINGS[name] for workload in sweep.workloads()]
    assert [row.workload for row in results.rows] == expected
    assert results.machine.device == "cuda" and not results.interrupted and not faults(results)


@pytest.mark.triton
def test_the_interpreter_is_never_timed(monkeypatch):
    seen = set()

    def spy(tensors, dim):
        seen.add(backend_name(tensors[0].device))
        return torch.cat(tensors, dim)

    monkeypatch.setitem(SWEEPS, "quick", replace(SWEEPS["pr17032-published"], seconds=0.02))
    with kl.backend("triton"):
        found = lab.measure("quick", spy=spy)
    assert seen == {"cpu"} and found.origin.startswith("Timed live")


@pytest.mark.gpu
def test_a_gpu_is_timed_live():
    found = lab.measure("pr46859-dims")
    assert not found.recorded and not faults(found.results)
    assert "Timed live" in found.plot("dims").description


@pytest.mark.triton
@pytest.mark.parametrize(
    ("capability", "hip", "device"), [((7, 5), None, "cuda"), ((6, 1), None, "cpu"), ((9, 0), "6.4", "cpu")]
)
def test_a_gpu_that_cannot_run_the_kernels_counts_as_none(monkeypatch, capability, hip, device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.version, "hip", hip)
    assert lab.triton_device() == device
    assert sources.is_live(SWEEPS["pr46859-grid"]) == (device == "cuda")
