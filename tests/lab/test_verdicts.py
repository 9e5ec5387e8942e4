"""The checker's verdicts on the answers that a card has confirmed."""

import pytest

from kernellab import lab
from tests.lab.answers import ANSWERS


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(one, id=name, marks=[pytest.mark.triton] * one.needs_triton)
        for name, one in ANSWERS.items()
    ],
)
def test_an_answer_gets_its_verdict(answer, no_gpu):
    verdict = lab.check(answer.exercise, answer.function())
    assert verdict.kind == answer.kind and answer.said in verdict.message, verdict
