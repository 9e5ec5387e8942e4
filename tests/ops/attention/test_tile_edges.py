"""Lengths on either side of every tile's edge, at the head dims of real models: both passes, in float64."""

import random

import pytest
import torch

from kernellab.ops.attention.cpu.plan import KEY_TILE, QUERY_BLOCK, QUERY_TILE
from tests.ops.attention.cases import check, dense, packed, sdpa, varlen
from tests.stress.children import in_child

HEAD_DIMS = (40, 64, 80, 96, 128, 160, 256)
EDGES = (0, QUERY_TILE, 32, 64, KEY_TILE, 128, 2 * KEY_TILE, QUERY_BLOCK)
LENGTHS = [edge + past for edge in EDGES for past in range(-1, 5) if edge + past > 0]


def sweep(device, dim, dtype, lengths):
    """Each length stands once for the queries and once for the keys, in a packed batch and in dense calls."""
    chance = random.Random(dim)
    keys = chance.sample(lengths, len(lengths))
    check(varlen, *packed(device, lengths, keys, dim=dim, dtype=dtype), is_causal=chance.random() < 0.5)
    for queries, count in chance.sample(list(zip(lengths, keys, strict=True)), len(lengths) // 4):
        # A lone key's gradient is zero, but each query leaves a rounding error in it.
        slack = 2 if count == 1 else 1
        check(sdpa, *dense(device, queries, count, dim, dtype), is_causal=chance.random() < 0.5, slack=slack)


def sweep_on_the_cpu():
    for dim in HEAD_DIMS:
        sweep("cpu", dim, torch.float32, LENGTHS)
    return len(HEAD_DIMS)


def test_on_the_cpu_and_again_from_its_disk_cache():
    assert sweep_on_the_cpu() == in_child(sweep_on_the_cpu)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("dim", HEAD_DIMS)
def test_on_a_gpu(dim, dtype):
    for longest in (32, 256, 1000):  # Each has tiles of its own.
        sweep("cuda", dim, dtype, [one for one in (*LENGTHS, 511, 513, 641) if one <= longest])


@pytest.mark.parametrize("backend", [pytest.param("interpreter", marks=pytest.mark.triton)], indirect=True)
@pytest.mark.parametrize(
    "dim", [pytest.param(dim, marks=[pytest.mark.slow] * (dim not in (40, 128))) for dim in HEAD_DIMS]
)
def test_in_the_interpreter(device, dim):
    sweep(device, dim, torch.float16, [1, 33, 65])
