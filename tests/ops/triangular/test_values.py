"""Values and arguments that have gone wrong in other libraries."""

import pytest
import torch

import kernellab as kl
from tests.ops.triangular.cases import COPYING, IN_PLACE, check_copy
from tests.tensors import assert_same, values

INF, NAN = float("inf"), float("nan")
EACH_TRIANGLE = pytest.mark.parametrize("upper", [True, False], ids=["triu", "tril"])


def test_dropped_infinities_and_nans_become_zeros(device):
    tensor = torch.tensor([[INF, NAN], [-INF, 5]], device=device)
    expected = torch.tensor([[0, 0], [-INF, 0]], device=device)
    assert_same(kl.tril(tensor, -1), expected)
    assert_same(kl.tril_(tensor, -1), expected)


def test_few_elements_at_offsets_past_int32(device):
    far = torch.empty(2**31 + 2, dtype=torch.uint8, device=device).as_strided((3, 2), (2**30, 1))
    far.copy_(torch.tensor([[1, 2], [3, 4], [5, 6]]))
    assert kl.tril(far, -1).tolist() == [[0, 0], [3, 0], [5, 6]]
    assert kl.triu_(far, -1).tolist() == [[1, 2], [3, 4], [0, 6]]
    assert kl.tril(torch.full((3, 2), 9, dtype=torch.uint8, device=device), out=far).sum() == 45


@pytest.mark.parametrize(("diagonal", "above", "below"), [(2**63 - 1, 0, 6), (-(2**63), 6, 0), (2**32, 0, 6)])
def test_extreme_diagonals(device, diagonal, above, below):
    for function, total in [(kl.triu, above), (kl.tril, below), (kl.triu_, above), (kl.tril_, below)]:
        assert function(torch.ones(2, 3, device=device), diagonal).sum() == total


def test_a_batch_longer_than_a_grids_second_axis(device):
    assert kl.triu(torch.ones(70000, 2, 2, device=device)).sum() == 210000


@EACH_TRIANGLE
@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (0, 2, 3), (1, 1), (1, 5), (5, 1), (4, 1, 1)])
def test_empty_and_thin(device, upper, shape):
    for diagonal in (-1, 0, 1):
        tensor = values(*shape, device=device)
        expected = (torch.triu if upper else torch.tril)(tensor, diagonal)
        assert check_copy(upper, tensor, diagonal).stride() == expected.stride()
        assert_same(IN_PLACE[upper](tensor, diagonal), expected)


@EACH_TRIANGLE
@pytest.mark.parametrize("diagonal", [1, -9])
def test_lazy_views(device, upper, diagonal):
    plain = values(2, 5, 6, dtype=torch.complex64, device=device)
    for view in (plain.conj(), plain.mH, plain.conj().imag, torch._neg_view(plain.real.to(torch.int32))):
        result = COPYING[upper](view, diagonal)
        assert not (result.is_conj() or result.is_neg())
        assert_same(result, COPYING[upper](view.resolve_conj().resolve_neg(), diagonal))
        assert "lazy" in kl.explain(COPYING[upper], view, diagonal).notes[0]
    expected = COPYING[upper](plain.conj(), diagonal)
    assert torch.equal(IN_PLACE[upper](plain.conj(), diagonal), expected)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint64, torch.float8_e4m3fn], ids=str)
def test_dtypes_that_torch_lacks(device, dtype):
    tensor = torch.arange(1.0, 10).view(3, 3)
    assert_same(kl.triu(tensor.to(dtype).to(device)), tensor.triu().to(dtype).to(device))


def test_the_meta_device():
    tensor = torch.empty(2, 3, 4, device="meta").mT
    assert kl.triu(tensor).stride() == (12, 3, 1)
    assert kl.tril_(tensor) is tensor
    assert kl.tril(tensor, out=torch.empty(0, device="meta")).shape == tensor.shape


def test_anything_with_an_index_is_a_diagonal(device):
    tensor = values(4, 4, device=device)
    assert_same(kl.triu(tensor, torch.tensor(1)), tensor.triu(1))
    assert_same(kl.tril_(input=tensor.clone(), diagonal=torch.tensor(-1)), tensor.tril(-1))


@pytest.mark.parametrize("function", [kl.triu, kl.tril, kl.triu_, kl.tril_], ids=lambda one: one.__name__)
def test_bad_arguments(function):
    square = torch.ones(2, 2)
    for arguments, error, message in [
        (([[1.0]],), TypeError, "input must be a Tensor, but got list"),
        ((square, 1.0), TypeError, "diagonal must be an int, but got float"),
        ((square, True), TypeError, "diagonal must be an int, but got bool"),
        ((square, 2**63), ValueError, "diagonal must fit 64 bits"),
        ((square[0],), RuntimeError, r"at least 2 dimensions, but has shape \(2,\)"),
        ((square[0, 0],), RuntimeError, "at least 2 dimensions"),
        ((square.to_sparse(),), NotImplementedError, "input must be a dense strided tensor"),
        ((torch.nested.as_nested_tensor([square], layout=torch.jagged),), NotImplementedError, "nested"),
        ((square.to(torch.float8_e8m0fnu),), NotImplementedError, "cannot hold a single zero"),
    ]:
        for call in (function, lambda *given: kl.explain(function, *given)):
            with pytest.raises(error, match=rf"{function.__name__}\(\): .*{message}"):
                call(*arguments)
    assert square.all()


def test_a_view_whose_storage_was_freed_after_a_good_call():
    whole = torch.ones(16, 4)
    view = whole[4:8]
    kl.triu(view)
    whole.untyped_storage().resize_(0)
    with pytest.raises(NotImplementedError, match="no memory"):
        kl.triu(view)
