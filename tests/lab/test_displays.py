import inspect
import math

import pytest

from kernellab import lab
from kernellab.studies import pr17032, pr46859


def test_source_is_the_code_that_runs():
    assert repr(lab.source(pr17032, "copy_runs")) == inspect.getsource(pr17032.copy_runs).rstrip()
    assert repr(lab.source(pr17032)) == inspect.getsource(pr17032).rstrip()
    assert "\n```python\n@triton.jit\ndef copy_one" in lab.source(pr46859, "copy_one")._repr_markdown_()


def test_source_says_what_there_is():
    with pytest.raises(ValueError, match="copy_batch"):
        lab.source(pr46859, "nothing")
    with pytest.raises(TypeError, match="module"):
        lab.source("pr46859")


def test_a_prediction_credits_the_nearest_choice_by_ratio_and_keeps_its_answer_hidden():
    prediction = lab.predict("<i>How</i> many?", [1, 10, 100], 40, "µs")
    question, *choices = prediction._repr_html_().split("<details")
    assert ["Too low" in choice for choice in choices] == [True, True, False]
    assert "The closest:</b> 40 µs" in choices[2]
    assert "<i>" not in question and "40" not in question + repr(prediction)


@pytest.mark.parametrize(
    ("choices", "answer"), [([1], 1), ([0, 1], 1), ([1, 2], math.nan), (["a", "b"], "a")]
)
def test_a_prediction_needs_positive_numbers(choices, answer):
    with pytest.raises(ValueError, match="above 0"):
        lab.predict("?", choices, answer)
