"""Every kernel compiles for old and new cards without a GPU, and new shapes seldom compile anything."""

import random

import pytest
import torch

from kernellab.runtime.layout import Layout, dense_strides
from tests.ops.cat.cases import plan_of
from tests.ops.cat.test_paths import CASES

pytestmark = pytest.mark.triton

GPU = torch.device("cuda", 0)
SHARED_MEMORY = 48 << 10


def variants(layouts, dim):
    from kernellab.ops.copy.gpu.launch import variant_of

    return {
        variant_of(launch) for launch in plan_of([one._replace(device=GPU) for one in layouts], dim).launches
    }


def variants_of_case(name):
    return variants(map(Layout.of, CASES[name][0]("cpu")), 1)


@pytest.mark.parametrize("capability", [75, 80, 90])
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
    from kernellab.runtime.gpu.variant import compile_for

    for variant in variants_of_case(name):
        compiled = compile_for(variant, capability)
        assert f"sm_{capability}" in compiled.asm["ptx"]
        assert compiled.metadata.shared <= SHARED_MEMORY


@pytest.mark.parametrize("capability", [75, 80, 90])
@pytest.mark.parametrize(
    ("dim", "shape"), [(0, (10**5, 5, 24)), (2, (10**5, 5, 2))], ids=["boxes", "deep rows"]
)
def test_small_planes_compile(dim, shape, capability):
    from kernellab.runtime.gpu.variant import compile_for

    layout = Layout(shape, (1000, 1, 5), torch.float64, GPU)
    (variant,) = variants([layout] * 2, dim)
    assert variant.kernel.__name__ == ("gather_rows" if dim else "copy_boxes")
    assert compile_for(variant, capability).metadata.shared <= SHARED_MEMORY


@pytest.mark.parametrize("name", ["aligned", "transposed floats", "transposed halves"])
def test_vector_paths_use_sixteen_byte_accesses(name):
    import re

    from kernellab.runtime.gpu.variant import compile_for

    (variant,) = variants_of_case(name)
    ptx = compile_for(variant, 90).asm["ptx"]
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
