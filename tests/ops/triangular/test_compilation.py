"""Every kernel compiles for old and new cards without a GPU, and new shapes seldom compile anything."""

import random
import re

import pytest
import torch

from kernellab.runtime.layout import Layout, dense_strides
from tests.ops.triangular.cases import CASES, gpu_variant

pytestmark = pytest.mark.triton

GPU = torch.device("cuda", 0)
ONE_OF_EACH_PATH = {(case.gpu, case.in_place): name for name, case in reversed(CASES.items())}.values()


def compiled(name, capability):
    from kernellab.runtime.gpu.variant import compile_for

    case = CASES[name]
    layout = Layout(case.place.shape, case.place.strides, torch.uint8, GPU)
    return compile_for(gpu_variant(layout, case.in_place), capability)


@pytest.mark.parametrize("capability", [75, 80, 90])
@pytest.mark.parametrize("name", ONE_OF_EACH_PATH)
def test_compiles(name, capability):
    kernel = compiled(name, capability)
    assert f"sm_{capability}" in kernel.asm["ptx"]
    assert kernel.metadata.shared <= 48 << 10


@pytest.mark.parametrize(
    ("name", "accesses"),
    [("odd width", {"ld", "st"}), ("transposed", {"ld", "st"}), ("in place", {"st"})],
)
def test_vector_paths_use_sixteen_byte_accesses(name, accesses):
    ptx = compiled(name, 90).asm["ptx"]
    assert set(re.findall(r"(ld|st)\.global\S*\.(?:v4\.b32|v2\.b64)", ptx)) == accesses


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.complex128], ids=str)
@pytest.mark.parametrize("rank", [2, 3, 4, 5])
def test_random_shapes_need_a_dozen_compilations_at_most(dtype, rank):
    chance = random.Random(rank)
    longest = 1000 if rank < 4 else 100
    needed = set()
    for _ in range(200):
        sizes = [
            (chance.randint(1, 8), chance.randint(1, longest), 16 * chance.randint(1, 6)) for _ in range(rank)
        ]
        shape = tuple(map(chance.choice, sizes))
        order = chance.sample(range(rank), rank) if chance.random() < 0.5 else range(rank)
        stored = dense_strides([shape[at] for at in order])
        layout = Layout(shape, tuple(stored[order.index(at)] for at in range(rank)), dtype, GPU)
        needed.add(gpu_variant(layout, chance.random() < 0.3, chance.randint(-9, 9), chance.random() < 0.5))
    assert 1 <= len(needed - {None}) <= 12
