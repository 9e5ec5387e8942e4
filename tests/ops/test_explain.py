import pytest
import torch

import kernellab as kl
from kernellab.runtime.explanation import Explanation, Refusal
from tests.tensors import forget_plans


def test_text_and_table_give_the_path_the_refusals_and_the_bytes(backend, device):
    explanation = kl.explain(kl.cat, [torch.ones(64, 32, device=device).T] * 2, dim=1)
    assert explanation.bytes == 2 * 2 * 64 * 32 * 4
    assert len(explanation.launches) == 1
    reasons = {refusal.path: refusal.reason for refusal in explanation.refused}
    assert "fastest along different dims" in reasons["runs" if backend == "cpu" else "vector runs"]
    for shown in (str(explanation), explanation._repr_html_()):
        assert all(part in shown for part in ["32,768 bytes", explanation.path, *reasons])


def test_nothing_is_written_or_resized(device):
    out = torch.empty(0, device=device)
    explanation = kl.explain(kl.cat, [torch.ones(3, device=device)], out=out)
    assert "resized" in explanation.notes[0]
    assert (out.shape, out._version) == ((0,), 0)


def test_an_empty_result_needs_no_launch():
    assert kl.explain(kl.cat, [torch.ones(0, 3)]).path == "nothing"


def test_only_our_operations_can_be_explained():
    with pytest.raises(TypeError, match=r"kernellab\.cat"):
        kl.explain(torch.cat, [torch.ones(1)])


def test_text_stays_text_in_the_table():
    assert "<b>" not in Explanation("<b>", "cpu", "", (), (Refusal("<b>", "<b>"),), ("<b>",))._repr_html_()


def test_a_missing_argument_is_reported_under_the_operations_name():
    with pytest.raises(TypeError, match=r"^cumsum\(\): missing a required argument: 'dim'"):
        kl.explain(kl.cumsum, torch.ones(1))


def test_the_plan_that_is_explained_is_the_one_that_a_call_finds(monkeypatch):
    forget_plans(monkeypatch)
    ones = torch.ones(2, 3)
    calls = [(kl.cat, [ones, ones], 1), (kl.triu, ones, 1), (kl.cumsum, ones, 1), (kl.cummax, ones, 1)]
    for call in calls:
        kl.explain(*call)
    monkeypatch.delattr("kernellab.ops.operation.Runner._prepare")
    for function, *arguments in calls:
        function(*arguments)
