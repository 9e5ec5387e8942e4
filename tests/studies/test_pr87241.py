import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernellab.lab.sweeps.attention_sweeps import projection_case
from kernellab.ops.attention.reference import sdpa_reference
from kernellab.runtime.guards import Guard
from kernellab.studies import pr87241, trace
from kernellab.workloads import Sequences, TensorSpec, Workload, build

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    return request.param


def nested(lengths=(2, 3), dim=8, dtype="float32"):
    spec = TensorSpec((2, "tokens", dim), dtype, permute=(1, 0, 2), nested="strided")
    return build(Workload("attention", [spec] * 3, sequences={"tokens": Sequences(lengths)})).args


def means(output):
    return [round(sequence[0, 0, 0].item(), 3) for sequence in output.unbind()]


@pytest.mark.parametrize(
    ("function", "lengths", "copies"),
    [
        (pr87241.before, "equal", 0),
        (pr87241.before, "ragged", 3),
        (pr87241.after, "ragged", 0),
        (pr87241.unchecked, "ragged", 0),
    ],
)
def test_a_packed_projection_is_right_and_only_the_old_check_copies_it(function, lengths, copies, place):
    inputs = build(projection_case(4, 16, lengths), place).args
    traced = trace(function, *inputs)
    assert [step.copies for step in traced.steps] == [copies]
    for found, expected in zip(traced.result.unbind(), sdpa_reference(*inputs).unbind(), strict=True):
        torch.testing.assert_close(found, expected, rtol=5e-3, atol=5e-3)


def test_the_old_check_takes_padding_for_tokens():
    inputs = pr87241.averaging([2, 4, 100, 9, 100, 100, 1, 1, 1], [2, 1, 3], [1, 2, 0])
    assert means(pr87241.before(*inputs)) == [3, 100, 69.667]
    assert means(pr87241.after(*inputs)) == means(sdpa_reference(*inputs)) == [3, 9, 1]


def test_the_new_check_cannot_fault_two_sequences():
    inputs = pr87241.averaging([2, 4, 100, 9], [2, 1], [1, 0])
    assert means(pr87241.after(*inputs)) == [3, 100] != means(sdpa_reference(*inputs))


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 3)), min_size=1, max_size=4), st.integers(2, 6))
def test_the_missing_brackets_only_make_the_check_stricter(sequences, stride):
    lengths, offsets = [length for length, _ in sequences], [0]
    for length, hole in sequences[:-1]:
        offsets.append(offsets[-1] + length * stride + hole)
    layout = lengths, [(stride, 1)] * len(lengths), offsets
    packed = not any(hole for _, hole in sequences[:-1])
    assert packed <= pr87241.storage_after(*layout) <= pr87241.storage_later(*layout)


@pytest.mark.parametrize("function", [pr87241.before, pr87241.after])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 12}, "head dim: 12"),
        ({"dtype": "float64", "dim": 12}, "dtype: no kernel for torch.float64"),
    ],
)
def test_the_first_guard_that_fails_is_named(function, options, message):
    with pytest.raises(RuntimeError, match=message):
        function(*nested(**options))


def test_the_chain_stops_early_and_builds_no_message(monkeypatch):
    def never(call):
        pytest.fail("this was not to be called")

    monkeypatch.setattr(pr87241, "GUARDS", (Guard("a", lambda call: False, never), Guard("b", never, never)))
    assert pr87241.guards_after(pr87241.Call(*nested())) is False


def test_bad_input_is_refused():
    with pytest.raises(TypeError, match="query must be a nested tensor"):
        pr87241.after(*torch.ones(3, 1, 2, 4, 8))
    with pytest.raises(RuntimeError, match="no mask"):
        pr87241.after(*nested(), torch.ones(2, 2))
    with pytest.raises(RuntimeError, match="equal lengths"):
        pr87241.after(*nested()[:2], nested((3, 2))[2])
    with pytest.raises(NotImplementedError, match="no empty sequence"):
        pr87241.after(*nested((2, 0, 1)))
    with pytest.raises(ValueError, match="holds 4 tokens"):
        pr87241.averaging([1, 2], [2, 1], [1, 0])
