"""The timelines, the errors and the shuffled tiles of the lesson on scans."""

import json
import random
from itertools import accumulate, product

import pytest
import torch

from kernellab import lab
from kernellab.lab.lessons.scan import prefixes
from kernellab.lab.lessons.scan.errors import DTYPES, ERRORS, accuracy
from kernellab.lab.lessons.scan.experiments import FOLDER
from kernellab.lab.lessons.scan.timelines import HOST_WORK, TIMELINES, Timeline
from kernellab.lab.sweeps.scan_sweeps import SHAPES

each_experiment = pytest.mark.parametrize("experiment", [TIMELINES, ERRORS], ids=lambda one: one.name)


def test_only_look_back_depends_on_the_order():
    generator = random.Random(0)
    outcomes = {prefixes.look_back: set(), prefixes.fixed_tree: set()}
    exact = list(accumulate(prefixes.TOTALS))
    for _ in range(30):
        events = prefixes.shuffled_events(generator)
        for scheme, seen in outcomes.items():
            finished = prefixes.play(scheme, events)
            seen.add(tuple(finished[tile].prefix for tile in range(len(exact))))
            for tile, found in finished.items():
                assert [earlier for term in found.terms for earlier in term.tiles] == list(range(tile))
                assert abs(found.prefix - exact[tile]) <= tile / 2
        for at, (tile, finishes) in enumerate(events):
            assert not finishes or {event.tile for event in events[:at]} >= set(range(tile + 1))
    assert len(outcomes[prefixes.fixed_tree]) == 1 < len(outcomes[prefixes.look_back])


def test_the_slider_counts_the_prefixes_that_differ():
    slider = lab.shuffle_tiles(seed=1)
    assert "Look-back: the runs disagree on 5 prefixes" in slider.picture.description
    assert "Fixed tree: the runs disagree on 0" in slider.picture.description
    slider.control.value = 0
    assert slider.picture.description.count("disagree on 0") == 2
    with pytest.raises(ValueError, match="seed"):
        lab.shuffle_tiles("one")


def test_a_timeline_knows_its_length_and_the_idle_share():
    timeline = Timeline("mine", 0, [["prepare", 0, 10], ["scan", 10, 12]], [["scan", 10, 40]])
    assert (timeline.us, timeline.idle_share) == (40, 0.25)


def test_accuracy_finds_the_worst_element_and_counts_results():
    factors = iter((1.0, 1.25, 1.0, 1.5))

    def drifting(x, dim):
        return x.cumsum(dim) * torch.tensor([1.0, next(factors)])

    found = accuracy("mine", drifting, torch.tensor([[0.0, 1.0], [2.0, 3.0]]), 0, runs=4)
    assert (found.error, found.distinct, found.shape, found.dtype) == (0.5, 3, (2, 2), "float32")


def test_the_recordings_are_whole_and_say_that_they_are_recordings(no_gpu):
    timelines, errors = lab.scan_timelines(), lab.scan_errors()
    assert timelines.origin.startswith("Recorded on") and errors.origin.startswith("Recorded on")
    assert all(timelines.us(*case) for case in product(("before", "after", "kernellab"), HOST_WORK))
    with pytest.raises(ValueError, match="before, after, kernellab"):
        timelines.us("torch", 0)
    ours = [row for row in errors.rows if row.contender == "kernellab"]
    assert len(ours) == (2 * len(SHAPES) - 1) * len(DTYPES)
    assert {row.distinct for row in ours} == {1}


@each_experiment
def test_a_recording_is_saved_as_it_was_read(experiment, tmp_path):
    experiment.save(experiment.load(FOLDER), tmp_path)
    assert (tmp_path / experiment.file).read_bytes() == (FOLDER / experiment.file).read_bytes()


@pytest.mark.parametrize(
    ("experiment", "field", "value", "words"),
    [
        (TIMELINES, "version", 2, "timelines.json: version 2 is newer"),
        (TIMELINES, "device", [["scan", 5, 4]], "row 1: device: expected a finite number of 5 or more"),
        (TIMELINES, "host", [], "row 1: host: expected one or more"),
        (ERRORS, "error", "small", "errors.json: row 1: error: expected a finite number"),
    ],
)
def test_a_damaged_recording_is_refused(experiment, field, value, words, tmp_path):
    document = json.loads((FOLDER / experiment.file).read_bytes())
    (document if field in document else document["rows"][0])[field] = value
    (tmp_path / experiment.file).write_text(json.dumps(document))
    with pytest.raises(ValueError, match=words):
        experiment.load(tmp_path)
