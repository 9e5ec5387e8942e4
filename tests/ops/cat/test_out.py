"""`out=`: resizing, overlap, lazy views, versions."""

import pytest
import torch

import kernellab as kl
from tests.tensors import assert_same, values


def test_an_empty_out_is_resized_quietly_and_takes_the_memory_format(device, recwarn):
    last = values(2, 3, 4, 5, device=device).contiguous(memory_format=torch.channels_last)
    out = torch.empty(0, device=device)
    assert kl.cat([last, last], 1, out=out) is out
    assert_same(out, torch.cat([last, last], 1))
    assert out.is_contiguous(memory_format=torch.channels_last)
    assert not recwarn


def test_resizing_a_filled_out_warns_at_the_callers_line(device):
    tensor, out = values(2, 3, device=device), torch.ones(5, device=device)
    with pytest.warns(UserWarning, match="resized from") as caught:
        kl.cat([tensor, tensor], out=out)
    assert caught[0].filename == __file__
    assert_same(out, torch.cat([tensor, tensor]))


def test_resizing_may_move_an_input_that_shares_the_storage(device):
    storage = torch.arange(4.0, device=device)
    out = storage[4:]
    kl.cat([storage[:4]] * 50, out=out)
    assert out.tolist() == [0, 1, 2, 3] * 50


def test_a_certain_overlap_is_refused_before_any_write(device):
    numbers = torch.arange(6, device=device)
    with pytest.raises(RuntimeError, match="single memory location"):
        kl.cat([numbers[4:], numbers[:2]], out=numbers[:4])
    assert numbers.tolist() == list(range(6))


def test_a_possible_overlap_is_staged(device):
    numbers = torch.arange(6, device=device)
    tensors, out = [numbers[4:], numbers[0:4:2]], numbers[:4]
    assert "overlap" in kl.explain(kl.cat, tensors, out=out).notes[0]
    assert kl.cat(tensors, out=out).tolist() == [4, 5, 0, 2]


def test_out_between_the_elements_of_an_input(device):
    numbers = torch.arange(8, device=device)
    kl.cat([numbers[0:4:2], numbers[4::2]], out=numbers[1::2])
    assert numbers.tolist() == [0, 0, 2, 2, 4, 4, 6, 6]


@pytest.mark.parametrize("strides", [(0, 1), (1, 1), (2, 1)])
def test_out_that_overlaps_itself_is_refused(device, strides):
    out = torch.zeros(20, device=device).as_strided((4, 3), strides)
    with pytest.raises(RuntimeError, match="more than one element"):
        kl.cat([values(2, 3, device=device)] * 2, out=out)
    assert not out.any()


def test_out_whose_dims_interleave_without_meeting(device):
    out = torch.zeros(20, device=device).as_strided((2, 3), (3, 2))
    row = values(1, 3, device=device)
    assert_same(kl.cat([row, row], out=out), torch.cat([row, row]))


def test_lazy_out(device):
    tensors = [values(3, dtype=torch.complex64, device=device), values(2, device=device)]
    for view in (torch.Tensor.conj, torch._neg_view):
        out = view(torch.empty(5, dtype=torch.complex64, device=device))
        assert torch.equal(kl.cat(tensors, out=out), torch.cat(tensors))


def test_writing_out_is_seen_by_autograd(device):
    weight, saved = torch.ones(4, device=device, requires_grad=True), torch.ones(4, device=device)
    loss = (weight * saved).sum()
    kl.cat([values(2, device=device)] * 2, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_takes_no_gradients(device):
    tracked, out = values(2, device=device).requires_grad_(), torch.zeros(2, device=device)
    for tensors, target in (([tracked], out), ([out], tracked)):
        with pytest.raises(RuntimeError, match="automatic differentiation"):
            kl.cat(tensors, out=target)
    with torch.no_grad():
        assert_same(kl.cat([tracked], out=out), tracked.detach())


def test_inference_mode(device):
    tensor = values(2, device=device)
    with torch.inference_mode():
        out = torch.empty(4, device=device)
        assert_same(kl.cat([tensor, tensor.clone()], out=out), tensor.repeat(2))
    with pytest.raises(RuntimeError, match="inference tensor"):
        kl.cat([tensor, tensor], out=out)


def test_a_refused_out_is_not_resized(device):
    out = torch.zeros(0, dtype=torch.int32, device=device)
    with pytest.raises(TypeError, match=r"float32.*int32"):
        kl.cat([values(2, device=device)], out=out)
    narrow = torch.zeros(0, dtype=torch.float8_e5m2, device=device)
    with pytest.raises(NotImplementedError, match="float8_e5m2"):
        kl.cat([values(2, device=device)], out=narrow)
    assert out.shape == narrow.shape == (0,)


def test_an_aligned_slice_of_a_misaligned_out(device):
    tensors = [values(3, dtype=torch.float16, device=device), values(64, device=device)]
    out = torch.zeros(68, device=device)[1:]
    assert_same(kl.cat(tensors, out=out), torch.cat(tensors))
