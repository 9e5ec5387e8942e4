"""Each of the answers really runs on a card, with no checker, and does there what its verdict says."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from kernellab import lab
from kernellab.lab.checker import trial
from kernellab.lab.checker.comparing import changed_input, difference
from kernellab.lab.tracer.tensors import map_tensors, storage_bytes
from tests.lab.answers import ANSWERS

_SHOWS_AS = {
    "right": ("passed", "broken rule"),
    "refused": ("does not compile", "does not launch", "bad grid", "error"),
    "wrong": ("wrong value", "unwritten output", "changed input", "race", "two writers"),
}
_PAGE = 20 << 20
_REPEATS_OF_A_LARGE_CASE = 3


def on_the_card(tensor, room):
    """With the same layout and alignment, as near the end of `room` bytes as can be."""
    content = storage_bytes(tensor)
    # With expandable segments, each stream has addresses of its own, and nothing is mapped after a page.
    with torch.cuda.stream(torch.cuda.Stream() if room else None):
        memory = torch.zeros(room or len(content) + -len(content) % 16, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    first = (len(memory) - len(content)) // 16 * 16
    memory[first : first + len(content)] = content
    offset = first // tensor.itemsize + tensor.storage_offset()
    return tensor.new_empty(0, device="cuda").set_(
        memory.untyped_storage(), offset, tensor.shape, tensor.stride()
    )


def outcome(name, room=0):
    answer = ANSWERS[name]
    exercise, function = lab.exercise(answer.exercise), answer.function()
    trials = [(case, lambda tensor: on_the_card(tensor, room)) for case in exercise.cases()]
    if exercise.timed and not room:
        trials += [(exercise.timed("cuda")[0], torch.clone)] * _REPEATS_OF_A_LARGE_CASE
    for case, copy in trials:
        given = map_tensors(copy, dict(case))
        trial.poison_outputs(exercise, given)
        try:
            function(*given.values())
        except Exception:
            return "refused"
        try:
            torch.cuda.synchronize()
        except RuntimeError as error:
            return "illegal access" if "illegal memory access" in str(error) else str(error)
        device = case[exercise.outputs[0]].device
        given = map_tensors(lambda tensor, device=device: tensor.to(device), given)
        expected = trial.expected_outputs(exercise, case)
        if changed_input(case, given, exercise.outputs) or any(
            difference(output, given[output], expected[output], exercise.tolerance) for output in expected
        ):
            return "wrong"
    return "right"


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Logical operators")
@pytest.mark.parametrize("name", ANSWERS)
def test_a_card_bears_the_verdict_out(name):
    answer = ANSWERS[name]
    if answer.kind.startswith("out-of-bounds"):
        # An illegal access ends its process's use of CUDA.
        code = f"from {__name__} import outcome; print(outcome({name!r}, {_PAGE}))"
        environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
        done = subprocess.run(
            [sys.executable, "-c", code],
            env=environment,
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
        )
        seen = done.stdout.strip()
        assert seen in ("illegal access", "wrong"), done.stderr
    else:
        seen = outcome(name)
        assert answer.kind in _SHOWS_AS[seen] or (answer.by_luck and seen == "right"), seen
    print(f"{name}: {answer.kind}; on the card: {seen}")
