import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernellab import lab
from kernellab.lab.lessons.attention import call_profile
from kernellab.lab.lessons.attention.call_profile import KERNEL, REST, Profile
from kernellab.lab.lessons.attention.storage_verdicts import (
    NEEDED,
    NEEDLESS,
    RIGHT,
    WRONG,
    Storage,
    parse_storage,
    verdicts,
)

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")

RAISES = "a division by zero"


@pytest.fixture
def storage_editor():
    pytest.importorskip("ipywidgets")
    from kernellab.lab.lessons.attention import storage_editor

    return storage_editor


def test_each_example_shows_what_the_lesson_says_of_it(storage_editor):
    found = {
        name: [verdict.outcome for verdict in verdicts(parse_storage(*texts))]
        for name, texts in storage_editor.EXAMPLES.items()
    }
    assert found == {
        "end to end": [NEEDLESS, RIGHT, RIGHT, RIGHT],
        "key of a packed projection": [NEEDLESS, RIGHT, RIGHT, RIGHT],
        "padded": [WRONG, NEEDED, NEEDED, NEEDED],
        "two sequences and a hole": [WRONG, WRONG, WRONG, NEEDED],
        "holes as long as the sequences": [NEEDED, WRONG, WRONG, NEEDED],
        "a hole that rounds away": [NEEDED, NEEDED, WRONG, NEEDED],
        "an empty sequence": [NEEDLESS, RAISES, RAISES, RIGHT],
    }


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6), st.integers(0, 3)), min_size=1, max_size=3))
def test_kernellabs_verdict_is_always_the_truth(sequences):
    storage = Storage(*zip(*sequences, strict=True))
    assert verdicts(storage)[-1].outcome == (RIGHT if storage.has_view() else NEEDED)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (("2, x", "0, 4", "2"), "lengths are whole numbers"),
        (("2, 2", "0, -4", "2"), "offsets are whole numbers"),
        (("2, 2", "0, 4", ""), "strides are whole numbers"),
        (("2, 2", "0", "2"), "2 lengths need 2 offsets"),
        (("999999", "0", "0"), "1 to 24 tokens"),
        (("0", "0", "2"), "1 to 24 tokens"),
        (("2", "45", "2"), "need 49 places"),
    ],
)
def test_a_layout_that_cannot_be_drawn_says_why(texts, message):
    with pytest.raises(ValueError, match=message):
        parse_storage(*texts)


def test_the_editor_follows_its_boxes_and_its_menu(storage_editor):
    editor = lab.edit_storage("padded")
    assert f"before: {WRONG}" in editor.picture.description
    editor.boxes[0].value = "[3 3 1]"
    assert f"before: {RIGHT}" in editor.picture.description and editor.example.value is None
    editor.boxes[1].value = "<img src=x>"
    assert "Not drawn" in editor.status.value and "<img" not in editor.status.value
    editor.example.value = "padded"
    assert f"before: {WRONG}" in editor.picture.description and not editor.status.value
    with pytest.raises(ValueError, match="'padded'"):
        lab.edit_storage("paded")


def test_a_profile_finds_torchs_steps_and_survives_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr("kernellab.lab.sweeps.sources.bandwidth", lambda device, threads: 10.0)
    profile, path = call_profile.measure_profile("cpu", 0.01), tmp_path / "profile.json"
    assert len(profile.steps) > 2 and profile.steps[-1].name == REST and profile.python_calls > 100
    profile.save(path)
    assert Profile.load(path) == profile
    for change, message in (({"version": 2}, "newer"), ({"steps": [{"name": "a", "us": -1}]}, "row 1")):
        (tmp_path / "bad.json").write_text(json.dumps(json.loads(path.read_text()) | change))
        with pytest.raises(ValueError, match=message):
            Profile.load(tmp_path / "bad.json")


def test_the_profile_of_a_gpu_shows_the_kernels_launch():
    assert KERNEL in lab.profile_jagged().description


def test_only_keeps_the_named_contenders(no_gpu):
    timings = lab.measure("attention-uneven-gpu")
    kept = lab.only(timings, "torch: padded")
    assert set(kept.to_frame().contender) == {"torch: padded"}
    assert kept.us("torch: padded", name="longest 512") == timings.us("torch: padded", name="longest 512")
    with pytest.raises(ValueError, match="'torch: loop'"):
        lab.only(timings, "padded")


@pytest.mark.parametrize(
    ("texts", "working"),
    [
        (("1,1,1", "0,6,12", "2"), "single tokens, so stride = gap = 6"),
        (("1,1,1", "0,6,14", "2"), "single tokens, but gaps = 6, 8"),
        (("2,1,3", "0,4,6", "2"), "gap = size * 2 = 4, 2"),
        (("2,1,3", "0,6,12", "2"), "gap 6 ≠ size 2 * stride 2"),
        (("2,2", "0,4", "2,4"), "strides differ: 2 ≠ 4"),
    ],
)
def test_our_verdict_gives_its_true_reason_and_a_view_that_exists_has_no_token_astray(texts, working):
    storage = parse_storage(*texts)
    assert verdicts(storage)[-1].working == working
    assert (storage.viewed(*storage.likeliest_view()) == storage.places()) == storage.has_view()
