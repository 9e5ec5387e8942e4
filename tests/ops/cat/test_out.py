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


def test_a_certain_overlap_is_refused_before_any_write(device):
    numbers = torch.arange(6, device=device)
    with pytest.raises(RuntimeError, match="single memory location"):
        kl.cat([numbers[4:], numbers[:2]], out=numbers[:4])
    assert numbers.tolist() == list(range(6))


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
