"""`out=` and in-place calls: resizing, overlap, lazy views, versions."""

import pytest
import torch

import kernellab as kl
from tests.tensors import assert_same, values


def test_out_may_be_the_input(device):
    tensor = values(3, 40, 40, device=device).mT
    expected = tensor.triu(2)
    assert kl.explain(kl.triu, tensor, 2, out=tensor).bytes == kl.explain(kl.triu_, tensor, 2).bytes
    assert_same(kl.triu(tensor, 2, out=tensor), expected)


def test_a_certain_overlap_is_refused_before_any_write(device):
    tensor = torch.ones(3, 3, device=device)
    with pytest.raises(RuntimeError, match="single memory location"):
        kl.triu(tensor, out=tensor.T)
    assert tensor.all()


def test_memory_that_overlaps_itself_is_not_written(device):
    row = torch.tensor([1, 2, 3], device=device)
    with pytest.raises(RuntimeError, match=r"more than one element.*input has shape"):
        kl.triu_(row.expand(3, 3))
    with pytest.raises(RuntimeError, match=r"more than one element.*out has shape"):
        kl.triu(row.repeat(3, 1), out=row.expand(3, 3))
    assert row.tolist() == [1, 2, 3]


def test_dims_that_interleave_without_meeting(device):
    tensor = values(20, device=device).as_strided((2, 3), (3, 2))
    expected = tensor.tril()
    assert_same(kl.tril_(tensor), expected)


def test_a_refused_out_is_not_resized(device):
    tensor, out = values(2, 2, device=device), torch.zeros(0, dtype=torch.float64, device=device)
    with pytest.raises(RuntimeError, match=r"dtype torch\.float32, but got torch\.float64"):
        kl.triu(tensor, out=out)
    with pytest.raises(RuntimeError, match="same device"):
        kl.triu(tensor, out=torch.empty(0, device="meta"))
    with pytest.raises(TypeError, match="out must be a Tensor"):
        kl.triu(tensor, out=[])
    assert out.shape == (0,)


@pytest.mark.parametrize(
    "write", [kl.triu_, lambda saved: kl.tril(saved + 1, out=saved)], ids=["in place", "out"]
)
def test_a_write_is_seen_by_autograd(device, write):
    weight, saved = torch.ones(2, 2, device=device, requires_grad=True), torch.ones(2, 2, device=device)
    loss = (weight * saved).sum()
    write(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_autograd_refuses_a_leaf_before_any_write(device):
    leaf = torch.ones(2, 3, 3, device=device, requires_grad=True)
    derived = leaf + 0
    for tensor in (leaf, leaf[1], derived.unbind()[0]):
        with pytest.raises(RuntimeError, match=r"leaf Variable|multiple views"):
            kl.triu_(tensor)
    assert leaf.all()
    assert derived.all()
    with torch.no_grad():
        assert kl.triu_(leaf).sum() == 12


def test_inference_mode(device):
    with torch.inference_mode():
        frozen = kl.triu_(torch.ones(2, 2, device=device))
    with pytest.raises(RuntimeError, match="input is an inference tensor"):
        kl.tril_(frozen)
    with pytest.raises(RuntimeError, match="out is an inference tensor"):
        kl.tril(frozen + 1, out=frozen)
    assert frozen.sum() == 3
