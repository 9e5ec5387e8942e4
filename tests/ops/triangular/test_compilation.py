"""Every kernel compiles for old and new cards without a GPU, and new shapes seldom compile anything."""

import random
import re

import pytest
import torch

from kernellab.runtime.layout import Layout, dense_strides
from tests.compiling import compiled_to_fit, each_card
from tests.ops.triangular.cases import CASES, gpu_variants

pytestmark = pytest.mark.triton

GPU = torch.device("cuda", 0)
ONE_OF_EACH_PATH = {(case.gpu, case.in_place): name for name, case in reversed(CASES.items())}.values()


def compiled(name, capability):
    case = CASES[name]
    layout = Layout(case.place.shape, case.place.strides, torch.uint8, GPU)
    return compiled_to_fit(gpu_variants(layout, case.in_place)[0], capability)


@each_card(75)
@pytest.mark.parametrize("name", ONE_OF_EACH_PATH)
def test_compiles(name, capability):
    compiled(name, capability)


@each_card(75)
@pytest.mark.parametrize(("itemsize", "in_place"), [(1, False), (8, True)])
def test_the_general_kernel_compiles(itemsize, in_place, capability):
    from kernellab.ops.triangular.gpu.general import variant

    compiled_to_fit(variant(itemsize, in_place), capability)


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
        needed.update(
            gpu_variants(layout, chance.random() < 0.3, chance.randint(-9, 9), chance.random() < 0.5)
        )
    assert 1 <= len(needed) <= 12
