"""How the CPU cuts copies whose first dims are short."""

import pytest
import torch

import kernellab as kl
from kernellab.ops.copy.cpu.plan import DIMS, HEADER
from kernellab.runtime.layout import Layout
from tests.ops.cat.cases import check_cat, plan_of
from tests.tensors import values


def loop_for(tensors, dim):
    (loop,) = plan_of(
        [Layout.of(tensor) for tensor in tensors], dim, Layout.of(torch.cat(tensors, dim))
    ).loops
    return loop


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
def test_squares_overlap_at_the_edges_of_tiles(dtype):
    side = 16 // dtype.itemsize
    for height in (side, side + 1, 65, 64 + side + 1):
        for width in (max(side, 8) + 1, 16 * side + 1, 17 * side + 3):
            tensors = [values(width, height, dtype=dtype).T] * 2
            assert kl.explain(kl.cat, tensors, 0).path == "tiles"
            check_cat(tensors, 0)


def test_single_words_are_not_runs():
    tensors = [values(50, 1)] * 5
    assert kl.explain(kl.cat, tensors, 1).path == "elements"
    check_cat(tensors, 1)


def test_a_block_of_single_words_takes_in_the_third_dim():
    tensors = [values(500, 1, 1).expand(500, 6, 1)] * 2
    assert loop_for(tensors, 2).table[HEADER + DIMS :][:3].tolist() == [6, 500, 1]
    check_cat(tensors, 2)


def test_a_long_third_dim_takes_the_place_of_a_short_second():
    tensors = [values(30_001, 3, 2).mT] * 2
    assert loop_for(tensors, 0).table[HEADER + DIMS :][:3].tolist() == [3, 30_001, 2]
    check_cat(tensors, 0)


def test_threads_may_start_and_stop_inside_a_small_block():
    tensors = [values(7, 1001, 4, 6)[:, 1:, 1:, 1:], values(7, 1000, 3, 5)]
    assert loop_for(tensors, 0).parts > 1
    check_cat(tensors, 0)


def test_inputs_that_share_no_rows_are_copied_in_long_stretches():
    tensors = [values(400, 2, 40)[..., :30]] * 3
    apart, interleaved = (loop_for(tensors, dim) for dim in (0, 2))
    assert apart.table[2] > 4 * interleaved.table[2]
    check_cat(tensors, 0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
def test_short_steps_and_few_channels_in_either_order(dtype):
    for channels in range(2, 9):
        pixels = values(3, 261, channels, dtype=dtype)
        check_cat([pixels.mT] * 2, 0)
        check_cat([pixels.mT.contiguous().mT] * 2, 0)
        check_cat([pixels[..., -1], pixels[:, 1:, 0]], 1)
