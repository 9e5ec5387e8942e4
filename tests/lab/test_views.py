"""The access picture and the compiler view, live and from recordings."""

import re
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import kernellab as kl
from kernellab import lab
from kernellab.lab import tl, triton
from kernellab.lab.views import accesses, compiler_view, recordings
from kernellab.lab.views.access_maps import Mark, maps_of
from kernellab.runtime.executor.errors import UnsupportedError
from kernellab.studies import pr21067, pr46859
from tests.lab.kernels import chained, copier, square

pytestmark = pytest.mark.triton


def marks(view, name, program):
    (memory,) = (memory for memory in maps_of(view.trace) if memory.region.name == name)
    return memory.marks(program)


def test_it_follows_a_pointer_table_to_each_element():
    inputs = [torch.rand(40, 64)[:, :32], torch.rand(8, 32)]
    view = lab.draw_accesses(pr46859.after, inputs, least=kl.cat)
    assert view.programs == 4 and view.least_bytes == 2 * 48 * 32 * 4
    read = marks(view, "tensors[0]", 1) == Mark.READ
    assert read[32:40, :32].all() and read.sum() == 8 * 32
    assert (marks(view, "result", 2)[40:48] == Mark.WRITTEN).all()
    assert (marks(view, "table", 3) == Mark.READ).sum() == 1
    first = view.picture.png
    view.control.value = 3
    assert view.picture.png != first and "program (1, 1)" in view.picture.description


def test_masked_lanes_and_sectors_are_counted_as_by_hand():
    view = lab.draw_accesses(pr21067.after, torch.rand(16, 16), skip_loads=True, least=kl.triu)
    assert view.asked_bytes == view.least_bytes == 4 * (136 + 256)
    assert view.moved_bytes == 32 * (8 * 2 + 8) + 4 * 256
    cells = marks(view, "input", 0)
    assert np.array_equal(cells[:16] == Mark.READ, np.triu(np.ones((16, 16), bool)))
    assert (cells[8:16, :8] == Mark.MASKED).all() and cells[1, 0] == Mark.FETCHED


def test_atomics_and_waits_show_and_the_arguments_stay_as_they_were():
    out = torch.zeros(20)
    view = lab.draw_accesses(chained(""), out, torch.rand(20))
    assert marks(view, "ticket", 1)[0, 0] == Mark.ATOMIC
    assert marks(view, "flags", 1)[0, :3].tolist() == [Mark.READ, Mark.ATOMIC, Mark.FETCHED]
    assert not out.any()


@triton.jit
def racing_total(out, x):
    tl.store(out, tl.load(out) + tl.load(x + tl.program_id(0)))


def test_a_race_is_named_and_a_right_protocol_is_not():
    view = lab.draw_accesses(lambda out, x: racing_total[(4,)](out, x), torch.zeros(1), torch.ones(4))
    assert re.search(r"A race\. .*out\[0\]", view.picture.description)
    assert "race" not in lab.draw_accesses(kl.cumsum, torch.rand(20_000), 0).picture.description


def test_lanes_out_of_bounds_are_drawn_and_not_carried_out():
    memory = torch.zeros(32)
    view = lab.draw_accesses(copier("store"), memory[:16], torch.rand(16), 32)
    assert (marks(view, "out", 0) == Mark.STRAY).sum() == 16 and not memory.any()


@pytest.mark.parametrize(
    ("function", "argument", "said"),
    [
        (kl.triu, torch.empty(1).expand(512, 512), "Make the inputs 4 times smaller"),
        (kl.cat, [torch.ones(1) for _ in range(16)], "Pass fewer"),
        (pr21067.before, torch.empty(2000, 1, 1), "over 1,024 programs"),
        (torch.triu, torch.ones(2, 2), "ran no Triton kernel"),
        (kl.triu, torch.empty(2, 2, device="meta"), "has no memory"),
    ],
)
def test_what_cannot_be_drawn_is_refused(function, argument, said):
    with pytest.raises(ValueError, match=said):
        lab.draw_accesses(function, argument)


def test_the_compiler_view_tells_wide_accesses_from_narrow_ones():
    x = torch.rand(1024)
    view = lab.compiled(copier(""), x[:512], x[512:], 512).beside(
        lab.compiled(copier(""), x[:512], x[::2], 512)
    )
    assert [code.loads for code in view.kernels] == [{"16": 1}, {"4": 4}]
    assert re.findall(r"with strides \((\d),\)", repr(view).partition("\n")[0]) == ["1", "2"]
    assert all(8 <= code.registers <= 32 and code.instructions > 10 for code in view.kernels)
    for listing, picked in (("PTX", "ld.global.v4"), ("Triton IR", "tt.load")):
        view.listing.value = listing
        assert any(picked in part.split("</mark>")[0] for part in view.page.value.split("<mark>")[1:])
        assert "kernels.py" not in view.page.value


def test_tensor_cores_shared_memory_and_spills_follow_the_card():
    view = lab.compiled(square, torch.rand(64, 64).half())
    (code,) = view.kernels
    assert code.tensor_cores.startswith("wgmma") and code.shared_bytes >= 8192 and not code.spilled_bytes
    view.card.value = "A100"
    assert "sm_80" in view.page.value and "mma.sync m16n8k16" in view.page.value
    (cramped,) = lab.compiled(square, torch.rand(32, 32), card="T4", maxnreg=24).kernels
    assert cramped.spilled_bytes and not cramped.tensor_cores
    assert lab.draw_accesses(square, torch.rand(16, 16)).sector_share == 1


@triton.jit
def bulk_kernel(out, x, ROWS: tl.constexpr):
    source = tl.make_tensor_descriptor(x, (256, 256), (256, 1), (ROWS, 256))
    target = tl.make_tensor_descriptor(out, (256, 256), (256, 1), (ROWS, 256))
    target.store((0, 0), source.load((0, 0)))


def test_bulk_copies_are_counted_and_too_much_shared_memory_gets_a_warning():
    def copy(out, x, rows):
        bulk_kernel[(1,)](out, x, rows)

    small, large = (lab.compiled(copy, *torch.rand(2, 256, 256), rows) for rows in (16, 256))
    assert small.kernels[0].loads["bulk"] and small.kernels[0].stores["bulk"] and "bulk cop" in repr(small)
    assert "Does not launch" not in repr(small)
    assert "Does not launch" in large.page.value and "the H100 gives a program" in repr(large)


def test_recordings_stand_in_for_triton_but_only_for_the_same_call(tmp_path, monkeypatch):
    (tmp_path / "lesson").mkdir()
    monkeypatch.setattr(recordings, "FOLDER", tmp_path)
    monkeypatch.setenv(recordings.RECORD_INTO, str(tmp_path / "lesson"))
    call = (copier(""), torch.rand(512), torch.rand(512), 512)
    picture, code = lab.draw_accesses(*call), lab.compiled(*call, card="T4")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert "Recorded with Triton" in repr(lab.compiled(*call))
    monkeypatch.setattr(compiler_view, "has_triton", lambda: False)
    monkeypatch.setattr(accesses, "_run", Mock(side_effect=UnsupportedError("tl.flip")))

    assert np.array_equal(marks(lab.draw_accesses(*call), "x", 0), marks(picture, "x", 0))
    recorded = lab.compiled(*call, card="T4")
    assert recorded.kernels == code.kernels and "Recorded with Triton" in repr(recorded)
    for other in ((copier("load"), *call[1:]), (*call[:2], torch.rand(1024)[::2], 512)):
        with pytest.raises(UnsupportedError, match="flip needs Triton"):
            lab.draw_accesses(*other)
        assert repr(recorded.beside(lab.compiled(*other))).startswith("Skipped")


@pytest.mark.gpu
def test_tensors_on_a_gpu_give_the_same_views():
    x = torch.rand(2, 32, 32)
    for function in (kl.triu, pr21067.after):
        assert lab.draw_accesses(function, x.cuda()).picture.png == lab.draw_accesses(function, x).picture.png
        assert lab.compiled(function, x.cuda()).kernels == lab.compiled(function, x).kernels
