import json

import pytest

from kernellab import lab
from kernellab.lab.exercises import passes, primer_threads
from kernellab.lab.exercises.catalogue import by_lesson
from kernellab.lab.exercises.progress import course

NAMES = [name for notebook in course() for name in notebook.exercises]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(passes.VARIABLE, str(tmp_path / "progress"))
    return tmp_path / "progress"


def mine(first, stride, itemsize):
    return primer_threads.count_sectors(first, stride, itemsize)


def test_a_newcomer_is_sent_to_the_first_exercise(folder):
    assert sorted(NAMES) == sorted(one.name for lesson in by_lesson().values() for one in lesson)
    assert f"0 of {len(NAMES)} exercises. **Next:** `count-copies`, in [1. " in repr(lab.progress())
    assert not folder.exists()


def test_only_a_pass_of_ones_own_counts_and_it_stays(folder):
    assert lab.check("count-sectors", primer_threads.count_sectors).passed
    assert not lab.check("count-sectors", lambda first, stride, itemsize: 4).passed
    assert lab.progress().passed == []
    assert lab.check("count-sectors", mine).passed
    lab.check("count-sectors", lambda first, stride, itemsize: 4)
    assert (lab.progress().passed, lab.progress().next) == (["count-sectors"], "add-constant")
    assert "| 1/2 | be-a-thread, **✓ count-sectors** |" in repr(lab.progress())
    assert json.loads((folder / "count-sectors.json").read_text())["version"] == 1


def test_what_was_left_out_comes_last_and_then_the_reading():
    for name in NAMES[1:]:
        passes.note(name)
    assert lab.progress().next == NAMES[0]
    passes.note(NAMES[0])
    assert "**Next:** [6. " in repr(lab.progress())


@pytest.mark.parametrize("content", [b"", b"\xff\x00", b"[]", b'{"version": 2, "passed_at": 0}'])
def test_a_record_that_cannot_be_read_costs_one_tick(content, folder):
    folder.mkdir()
    (folder / "cat-rows.json").write_text('{"version": 1, "passed_at": 1.5}')
    (folder / "count-sectors.json").write_bytes(content)
    assert lab.progress().passed == ["cat-rows"]
    assert "The record of count-sectors cannot be read" in repr(lab.progress())


def test_a_pass_that_cannot_be_stored_is_still_a_pass(folder):
    folder.write_text("a file in the folder's place")
    verdict = lab.check("count-sectors", mine)
    assert verdict.passed and passes.VARIABLE in verdict.message
    assert lab.progress().passed == []
