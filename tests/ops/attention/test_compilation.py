"""The kernels compile for old and new cards without a GPU, and new shapes seldom compile anything."""

import random
import re

import pytest
import torch

from kernellab.ops.attention.gpu.tile_sizes import H100, Card
from kernellab.ops.attention.plan import plan_attention
from kernellab.ops.attention.problem import SDPA, Options, describe
from kernellab.runtime.layout import Layout

pytestmark = pytest.mark.triton

GPU = torch.device("cuda", 0)
T4, RTX_3090 = Card(75, 64 << 10), Card(86, 99 << 10)


def variants(card, length, dim, dtype, mask=None, dropout=0.0, heads=2, backward=True):
    from kernellab.ops.attention.gpu.launch import variant_of

    tensors = [torch.empty(2, count, length, dim, dtype=dtype, device="meta") for count in (heads, 1, 1)]
    tensors += [torch.empty(length, length, dtype=mask, device="meta")] if mask else []
    options = Options(SDPA, dropout, False, None, False)
    problem = describe(tuple(tensors), options)._replace(device=GPU)
    layouts = [Layout.of(tensor)._replace(device=GPU) for tensor in tensors]
    plans = [plan_attention(problem, options, layouts, card=card)]
    if backward:
        plans.append(plan_attention(problem, options, layouts, (*plans[0].results, layouts[0]), card=card))
    return [variant_of(launch) for plan in plans for launch in plan.work]


def compiled(variant, capability):
    from kernellab.runtime.gpu.variant import compile_for

    kernel = compile_for(variant, capability)
    assert f"sm_{capability}" in kernel.asm["ptx"]
    return kernel


@pytest.mark.parametrize(
    ("card", "capability", "call"),
    [
        (T4, 75, {"length": 100, "dim": 64, "dtype": torch.bfloat16}),
        (
            RTX_3090,
            80,
            {"length": 100, "dim": 64, "dtype": torch.float16, "mask": torch.float32, "dropout": 0.1},
        ),
        (H100, 90, {"length": 100, "dim": 64, "dtype": torch.bfloat16, "heads": 1}),
        (H100, 90, {"length": 4096, "dim": 128, "dtype": torch.bfloat16, "backward": False}),
    ],
    ids=["sm_75", "sm_80", "sm_90", "sm_90, copy engine"],
)
def test_every_kernel_compiles_and_fits_shared_memory(card, capability, call):
    from kernellab.ops.attention.gpu.launch import LISTER

    compiled(LISTER, capability)
    for variant in variants(card, **call):
        kernel = compiled(variant, capability)
        assert kernel.metadata.shared <= card.shared_bytes
        assert re.search(r"st\.global\S*\.v4\.b32", kernel.asm["ptx"])
        assert {75: "fma", 80: "mma.sync", 90: "wgmma"}[capability] in kernel.asm["ptx"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_random_shapes_need_a_dozen_compilations_at_most(dtype):
    chance = random.Random(0)
    needed = set()
    for _ in range(200):
        length = chance.randint(1, chance.choice([32, 300, 5000]))
        dim = chance.choice([chance.randint(1, 256), 8 * chance.randint(1, 32)])
        needed.update(variants(H100, length, dim, dtype, heads=chance.randint(1, 9), backward=False))
    assert 1 <= len(needed) <= 12
