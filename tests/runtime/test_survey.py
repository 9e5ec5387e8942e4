import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kernellab as kl
from kernellab.runtime import survey
from kernellab.runtime.compat import tensor_fields
from kernellab.runtime.layout import Layout
from tests.strategies import placements

SHAPES = st.lists(st.integers(1, 3), max_size=8)


@pytest.fixture(scope="module")
def compiled():
    found = tensor_fields.make_survey()
    assert found is not None, "this torch lays tensors out in a new way: long lists are read slowly"
    return found


@given(SHAPES.flatmap(placements), st.sampled_from([torch.uint8, torch.bfloat16, torch.complex128]))
def test_the_compiled_survey_reads_what_torch_tells(compiled, place, dtype):
    tensor = place.over(torch.empty(place.storage, dtype=dtype))
    fingerprint, addresses, _ = compiled((tensor, tensor))
    misalignments, sizes, strides = tensor_fields.decode(fingerprint)
    assert addresses.tolist() == [tensor.data_ptr()] * 2
    assert misalignments[1] == tensor.data_ptr() % 16
    assert (tuple(sizes[1]), tuple(strides[1])) == (tensor.shape, tensor.stride())


def test_whatever_changes_a_plan_changes_the_fingerprint(compiled):
    plain = torch.empty(5, 4, dtype=torch.complex64)[:4]
    different = [plain, plain.T, plain[:3], plain.conj(), torch._neg_view(plain), plain.view(torch.float64)]
    different += [plain.view(torch.int64), plain.to("meta"), plain.as_strided((4, 4), (4, 1), 1), plain[None]]
    for read in (compiled, survey.survey_in_python):
        assert len(
            {(read((tensor,)) or survey.survey_in_python((tensor,)))[0] for tensor in different}
        ) == len(different)
        assert read((plain,))[0] == read((plain.clone(),))[0]


def test_long_lists_that_differ_only_in_order_have_different_hashes(compiled):
    short, long = torch.empty(2, 3), torch.empty(5, 3)
    lists = [(*[short] * at, long, *[short] * (199 - at)) for at in range(200)]
    assert len({hash(compiled(tensors)[0]) for tensors in lists}) == len(lists)
    assert {compiled(lists[7])[0]: "found"}[compiled(tuple(map(torch.clone, lists[7])))[0]] == "found"


def test_gradients_are_noticed(compiled):
    base = torch.ones(4)
    early_view = base[:2]
    base.requires_grad_()
    for tensor in (base, base * 2, base[1:], early_view, torch.nn.Parameter(torch.ones(1))):
        assert compiled((torch.ones(1), tensor))[2] or not tensor.requires_grad


def test_a_torch_that_cannot_be_read_is_read_in_python(monkeypatch):
    monkeypatch.setattr(tensor_fields, "_KIND", tensor_fields._KIND + 1)
    assert tensor_fields.make_survey() is None
    monkeypatch.setattr(survey, "_compiled_survey", lambda: survey.survey_in_python)
    assert kl.cat([torch.tensor([index]) for index in range(20)]).tolist() == list(range(20))


def test_a_list_of_several_dtypes_is_read_too(compiled):
    dtypes = (torch.float16, torch.int64, torch.bool, torch.float32)
    views = [torch.empty(64, dtype=dtype)[16:19] for dtype in dtypes]
    assert compiled(tuple(views))[1].tolist() == [view.data_ptr() for view in views]
    assert len({compiled((views[0], view))[0] for view in views}) == len(views)
    assert compiled((views[0], torch.empty(3, dtype=torch.float8_e5m2))) is None


def test_a_fingerprint_from_python_holds_each_layout():
    tensors = torch.empty(5, 3, dtype=torch.complex64)[1:].T.conj(), torch._neg_view(torch.empty(3)[1:])
    assert survey.survey_in_python(tensors)[0] == tuple(map(Layout.of, tensors))
