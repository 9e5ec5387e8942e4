"""Every kernel compiles for old and new cards without a GPU, and new shapes seldom compile anything."""

import random
import re

import pytest
import torch

from kernellab.runtime.layout import Layout, dense_strides
from tests.compiling import compiled_to_fit, each_card
from tests.ops.cat.cases import plan_of
from tests.ops.cat.test_paths import CASES

pytestmark = pytest.mark.triton

GPU = torch.device("cuda", 0)


def variants(layouts, dim):
    from kernellab.ops.copy.gpu.launch import variant_of

    return {
        variant_of(launch) for launch in plan_of([one._replace(device=GPU) for one in layouts], dim).launches
    }


def variants_of_case(name):
    return variants(map(Layout.of, CASES[name][0]("cpu")), 1)


@each_card(75)
@pytest.mark.parametrize(
    "name",
    [
        "aligned",
        "odd bytes",
        "xyz",
        "narrow, many",
        "transposed floats",
        "transposed, odd",
        "mixed dtypes",
        "rank nine",
    ],
)
def test_compiles(name, capability):
    for variant in variants_of_case(name):
        compiled_to_fit(variant, capability)


@each_card(75, 90)
def test_the_general_kernel_compiles(capability):
    from kernellab.ops.cat.gpu.general import variant

    compiled_to_fit(variant(), capability)


@each_card(75)
@pytest.mark.parametrize(
    ("dim", "shape"), [(0, (10**5, 5, 24)), (2, (10**5, 5, 2))], ids=["boxes", "deep rows"]
)
def test_small_planes_compile(dim, shape, capability):
    layout = Layout(shape, (1000, 1, 5), torch.float64, GPU)
    (variant,) = variants([layout] * 2, dim)
    assert variant.kernel.__name__ == ("gather_rows" if dim else "copy_boxes")
    compiled_to_fit(variant, capability)


@pytest.mark.parametrize("name", ["aligned", "transposed floats", "transposed halves"])
def test_vector_paths_use_sixteen_byte_accesses(name):
    (variant,) = variants_of_case(name)
    ptx = compiled_to_fit(variant, 90).asm["ptx"]
    for access in ("ld", "st"):
        assert re.search(rf"{access}\.global\S*\.(v4\.b32|v2\.b64)", ptx)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_random_shapes_need_a_dozen_compilations_at_most(dtype, rank):
    chance = random.Random(rank)

    def size():
        return chance.choice([chance.randint(1, 8), chance.randint(1, 100), 16 * chance.randint(1, 6)])

    needed = set()
    for _ in range(200):
        shape, dim = [size() for _ in range(rank)], chance.randrange(rank)
        order = chance.sample(range(rank), rank) if chance.random() < 0.5 else range(rank)
        layouts = []
        for _ in range(chance.choice([2, 3, 5, 20])):
            shape[dim] = size() if chance.random() < 0.3 else shape[dim]
            stored = dense_strides([shape[at] for at in order])
            layouts.append(
                Layout(tuple(shape), tuple(stored[order.index(at)] for at in range(rank)), dtype, GPU)
            )
        needed |= variants(layouts, dim)
    assert 1 <= len(needed) <= 12
