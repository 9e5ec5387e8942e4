"""The kernel that needs no plan. Outside the interpreter, `check_cat` sends it all other inputs too."""

import pytest
import torch

import kernellab as kl
from kernellab.ops.cat.api import FAMILY
from kernellab.runtime.cache import Thrift, forget_plans
from tests.tensors import assert_same, values, without_plans


def channels_last(make):
    return [make(2, 3, 5, count).permute(0, 3, 1, 2) for count in (4, 7)]


CASES = {
    "a cache and a new token": (lambda make: [make(2, 3, 9, 16), make(2, 1, 3, 16).transpose(1, 2)], 2),
    "swapped halves": (lambda make: make(5, 3, 24).chunk(2, -1)[::-1], -1),
    "every width of word": (lambda make: [make(64)[:length] for length in (16, 8, 4, 2, 1, 0, 32)], 0),
    "misaligned": (lambda make: [make(1300)[1:], make(64)], 0),
    "more than one launch": (lambda make: [make(3, width) for width in range(19)], 1),
    "expanded and stepped": (lambda make: [make(1, 5).expand(7, 5), make(7, 9)[:, ::2]], 1),
    "five dims": (lambda make: [make(3, 4, 3, 4, 3).permute(4, 2, 0, 3, 1)[1:, 1:, 1:, 1:, 1:]] * 2, 3),
    "channels last": (channels_last, 1),
}


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.complex128], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_small_calls_make_no_plan(name, dtype, device):
    build, dim = CASES[name]
    tensors = build(lambda *shape: values(*shape, dtype=dtype, device=device))
    with without_plans():
        result = kl.cat(tensors, dim)
        assert len(FAMILY._plans) == 0
    assert_same(result, torch.cat(tensors, dim))
    assert result.stride() == torch.cat(tensors, dim).stride()


def test_a_layout_that_comes_again_gets_a_plan():
    forget_plans()
    counts = []
    for _ in range(3):
        kl.cat([torch.ones(3, 5)] * 2)
        counts.append(len(FAMILY._plans))
    assert counts == [0, 1, 1]


def test_a_decoder_that_repeats_each_layout_for_every_layer_seldom_plans():
    forget_plans()
    steps, layers = 200, 12
    for length in range(1, steps + 1):
        tensors = [torch.ones(length, 2), torch.ones(1, 2)]
        for _ in range(layers):
            kl.cat(tensors)
    assert len(FAMILY._plans) <= (Thrift._MOST_CREDIT + steps * layers) // Thrift.PRICE < steps / 3
