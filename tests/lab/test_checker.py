import _thread
import runpy
import sys
import threading
from dataclasses import replace

import pytest
import torch

from kernellab import lab
from kernellab.lab.checker.checking import judge, time_on_device
from kernellab.lab.checker.inputs import blank, numbered
from kernellab.lab.exercises import lesson01, lesson02, lesson03
from kernellab.lab.exercises.catalogue import by_lesson
from kernellab.lab.tracer import stops
from kernellab.lab.tracer.schedule import Turns
from tests.lab.kernels import chained, copier

EXERCISES = [exercise for lesson in by_lesson().values() for exercise in lesson]
IMPORTS = "import torch\nfrom kernellab.lab import tl, triton\n"


def each(exercises):
    return pytest.mark.parametrize("exercise", exercises, ids=lambda one: one.name)


@each(EXERCISES)
def test_the_solution_passes_as_it_is_shown(exercise, tmp_path, no_gpu):
    shown = exercise._repr_markdown_().split("Solution</summary>")[1].split("```python\n")[1].split("```")[0]
    (tmp_path / "pasted.py").write_text(IMPORTS + shown, encoding="utf-8")
    verdict = lab.check(exercise.name, runpy.run_path(tmp_path / "pasted.py")[exercise.solution.__name__])
    assert verdict.passed, verdict


@pytest.mark.gpu
@each([exercise for exercise in EXERCISES if exercise.timed])
def test_a_gpu_adds_the_share_of_the_floor(exercise):
    verdict = lab.check(exercise.name, exercise.solution)
    assert verdict.passed and 0 < verdict.floor_share < 1.5, verdict


def test_the_timed_case_is_checked_before_it_is_timed():
    exercise, case = lab.exercise("copy-vector"), {"out": blank([9]), "x": numbered([9]), "block": 16}
    right = time_on_device(exercise, lambda out, x, block: out.copy_(x), case, 72, "")
    assert right.passed and f"{right.floor_share:.0%} of the floor" in right.message
    assert time_on_device(exercise, lambda out, x, block: None, case, 72, "").kind == "wrong value"


def test_every_exercise_has_hints_and_every_lesson_has_three():
    assert len({exercise.name for exercise in EXERCISES}) == len(EXERCISES)
    assert all(exercise.hints for exercise in EXERCISES)
    for lesson in (exercises for name, exercises in by_lesson().items() if name.startswith("lesson")):
        assert len(lesson) >= 3 and any(exercise.kind != "triton" for exercise in lesson)
        assert all(exercise.timed for exercise in lesson if exercise.kind == "triton")


@pytest.mark.parametrize(
    ("mistake", "kind", "said", "failing"),
    [
        ("load", "out-of-bounds read", "past the end of x", "x: shape (1,)"),
        ("store", "out-of-bounds write", "past the end of out", "x: shape (1,)"),
        ("far", "out-of-bounds write", "far from every tensor", "x: shape (1,)"),
        ("no stride", "out-of-bounds read", "offset 1 is in a gap of x", "shape (5,), strides (2,)"),
        ("floor", "unwritten output", "No program writes out[0]", "x: shape (1,)"),
        ("input", "changed input", "x[0] is an input", "x: shape (1,)"),
        ("overlap", "two writers", "program 0 and program 1 write out[15]", "x: shape (17,)"),
        ("aligned", "misaligned", "multiple of 16", "x: shape (1,), strides (1,), starting 1"),
        ("sum", "wrong value", "out[0] is nan, and should be 1", "x: shape (1,)"),
        ("loop", "endless loop", "still going", "x: shape (1,)"),
        ("torch", "broken rule", "torch's contiguous", "shape (5,), strides (2,)"),
        ("grid", "bad grid", "65,535", "x: shape (0,)"),
        ("typo", "error", "lood", "x: shape (1,)"),
        ("python", "does not compile", "the compiler does not", ""),
    ],
)
def test_a_mistake_in_a_kernel(mistake, kind, said, failing):
    verdict = lab.check("copy-vector", copier(mistake))
    assert (verdict.kind, said in verdict.message, failing in verdict.input) == (kind, True, True), verdict
    assert sys.gettrace() is None


def scan_exercise():
    return replace(
        lab.exercise("copy-vector"),
        cases=lambda: [{"out": blank([count]), "x": numbered([count])} for count in (30, 0, 9)],
        reference=lambda out, x: x.cumsum(0),
        timed=None,
    )


@pytest.mark.parametrize(
    ("mistake", "kind", "said"),
    [
        ("", "passed", "3 inputs"),
        ("no signal", "endless wait", "Program 1 waits for a value that no running program will write"),
        ("no ticket", "endless wait", "2 more can never start"),
        ("cached", "endless wait", "volatile=True"),
        ("early signal", "wrong value", "start from the last"),
        ("not zeroed", "wrong value", "is slow"),
    ],
)
def test_a_protocol_between_programs(mistake, kind, said):
    verdict = judge(scan_exercise(), chained(mistake))
    assert verdict.kind == kind and said in verdict.message, verdict
    assert ("while tl.load" in verdict.line) == (kind == "endless wait")


def past_the_end(program, out, x):
    out[0 : len(range(*x.shape)) + 1] = 0


def everyone_copies_all(program, out, x):
    for block in range(4):
        lesson02.copy_block(block, out, x)


def scribbles(program, out, x):
    x[0] = x[0]


def spins(program, out, x):
    while True:
        pass


def reads_too_much(row, out, x, diagonal):
    x[row * x.strides[0] : row * x.strides[0] + x.shape[1]]
    lesson03.triu_row(row, out, x, diagonal)


def copies_twice(out, inputs, dim):
    for _ in range(2):
        lesson01.cat_runs(out, inputs, dim)


def test_a_placeholder_that_is_left_under_a_right_answer_does_no_harm():
    def answer(out, inputs, dim):
        lesson01.cat_runs(out, inputs, dim)

    def blank(out, inputs, dim): ...

    assert [lab.check("cat-runs", one).kind for one in (answer, blank)] == ["passed", "not solved yet"]


def unfinished(shapes, dim):
    return ... * dim


@pytest.mark.parametrize(
    ("name", "function", "kind", "said"),
    [
        ("copy-block", past_the_end, "out-of-bounds write", "offset 1 is past the end of out"),
        ("copy-block", everyone_copies_all, "two writers", "out[0]"),
        ("copy-block", scribbles, "changed input", "x[0]"),
        ("copy-block", spins, "endless loop", "200,000 turns"),
        ("copy-block", lambda program, out, x: None, "unwritten output", "Unwritten: 1 of 1"),
        ("copy-block", lambda program, out, x: x[0, 0], "error", "a pointer takes one offset"),
        ("attend-once", lambda out, scores, values: max(scores), "error", "a pointer has no length"),
        ("triu-row", reads_too_much, "broken rule", "read 2 elements and keep 1"),
        ("cat-runs", copies_twice, "broken rule", "4 copies where 2 will do"),
        ("count-copies", unfinished, "not solved yet", "Replace each ... in unfinished"),
        ("count-copies", lambda shapes, dim: len(shapes), "wrong value", "to be 0, but it is 1"),
        ("count-copies", lambda shapes, dim: None, "wrong value", "it is None"),
        ("count-copies", lambda shapes: 0, "error", "TypeError"),
        ("count-copies", lambda shapes, dim: sys.exit(), "error", "SystemExit"),
        ("longest-run", lambda tensor, dim: tensor.add_(1), "changed input", "tensor is an input"),
    ],
)
def test_a_mistake_in_plain_python(name, function, kind, said):
    verdict = lab.check(name, function)
    assert verdict.kind == kind and said in verdict.message, verdict


def test_a_wrong_value_shows_the_values_of_a_small_input():
    verdict = lab.check("attend-once", lambda out, scores, values: out.__setitem__(0, 0))
    assert verdict.kind == "wrong value" and "values [3.0]" in verdict.input, verdict


def test_a_failure_shows_its_input_and_a_picture_and_text_stays_text():
    def ones(program, out, x):
        out[0] = 5

    def raises(program, out, x):
        raise ValueError("<b>$x$")

    assert "beside the expected" in lab.check("copy-block", ones)._repr_html_()
    page = lab.check("copy-block", past_the_end)._repr_html_()
    assert "<img" in page and "x: shape (1,)" in page and "out[0 : len" in page
    assert "&lt;b&gt;$x$" in lab.check("copy-block", raises)._repr_html_()


def test_torch_is_as_it_was_after_a_check():
    state = torch.get_rng_state()
    assert lab.check("cat-runs", lesson01.cat_runs).passed
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.triton
def test_an_interrupt_ends_the_programs_and_leaves_triton_as_it_was(monkeypatch):
    from triton import language

    load, threads, poll = language.load, set(threading.enumerate()), Turns.poll

    interrupts = [_thread.interrupt_main]

    def interrupt_once(turns):
        if interrupts:
            interrupts.pop()()
        poll(turns)

    monkeypatch.setattr(stops, "MOST_TURNS_IN_A_PROGRAM", 10**9)
    monkeypatch.setattr(Turns, "poll", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        lab.check("copy-vector", copier("loop"))
    for thread in set(threading.enumerate()) - threads:
        thread.join(60)
    assert language.load is load and set(threading.enumerate()) <= threads
    assert lab.check("copy-vector", copier("floor")).kind == "unwritten output"


def test_bad_calls_say_what_exists():
    with pytest.raises(ValueError, match="the exercises are count-copies"):
        lab.exercise("nope")
    with pytest.raises(TypeError, match="the plain function"):
        lab.check("copy-vector", lesson02.copy_kernel)
