"""A decoder's steps on the CPU, which share a loop for as long as the cache has as many tiles."""

import pytest
import torch

from kernellab.ops.attention import general
from kernellab.ops.attention.cpu.plan import KEY_TILE
from tests.ops.attention.cases import sdpa
from tests.tensors import assert_same, values, without_plans

# Either side of a tile's edge, and of the first length that is cut into parts.
LENGTHS = (1, 2, 95, 96, 97, 5, 1535, 1536, 1537, 1631)
CACHES = {
    "concatenated": lambda make, keys: make(2, 2, keys, 24),
    "allocated ahead": lambda make, keys: make(2, 2, 1700, 24)[:, :, :keys],
    "tokens first": lambda make, keys: make(2, keys, 2, 24).transpose(1, 2),
    "transposed": lambda make, keys: make(2, 2, 24, keys).mT,
}


@pytest.mark.parametrize(
    ("heads", "queries", "dtype", "keywords"),
    [
        (2, 1, torch.float32, {}),
        (6, 1, torch.bfloat16, {"enable_gqa": True, "scale": 0.3}),
        (2, 5, torch.float16, {"is_causal": True}),
    ],
)
def test_every_step_has_the_bits_of_its_plan(heads, queries, dtype, keywords):
    def make(*shape):
        return values(*shape, dtype=dtype) / 100

    query, caches = make(2, heads, queries, 24), list(CACHES.values())
    steps = [
        (query, caches[at](make, keys), caches[at - 1](make, keys))
        for keys in LENGTHS
        for at in range(len(caches))
    ]
    with without_plans():
        results = [sdpa(*step, **keywords) for step in steps]
        assert len(general._steps) == len({keys // KEY_TILE for keys in LENGTHS})
    for step, result in zip(steps, results, strict=True):
        assert_same(result, sdpa(*step, **keywords))


def test_a_known_step_lets_no_other_call_through():
    query, cache = values(1, 2, 1, 8), values(1, 2, 9, 8)
    with without_plans():
        sdpa(query, cache, cache)
        for key, value in [(cache, cache[:, :, 1:]), (cache, cache.half()), (cache.half(), cache.half())]:
            with pytest.raises(RuntimeError):
                sdpa(query, key, value)
        assert not sdpa(query, cache[:, :, :0], cache[:, :, :0]).any()
        assert sdpa(query, cache, cache[..., :4]).shape == (1, 2, 1, 4)
