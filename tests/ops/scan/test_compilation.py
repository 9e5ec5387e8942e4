"""The kernel compiles for old cards without a GPU, seldom for a new shape, and needs little scratch."""

import random
import re

import pytest
import torch

from kernellab.ops.scan.lines import Element, Operands
from kernellab.ops.scan.rules import RECURRENCE, rule_for
from kernellab.runtime.layout import Layout, dense_strides
from tests.compiling import compiled_to_fit, each_card
from tests.ops.scan.cases import CASES, NAMES, plan_of

GPU = torch.device("cuda", 0)


def launch(name, shape, dim, dtype=torch.float32, strides=None, reverse=False):
    source = Layout(shape, strides or dense_strides(shape), dtype, GPU)
    return plan_of(name, *[source] * (1 + (name == RECURRENCE)), dim=dim, reverse=reverse).work


def compiled(name, case, dtype, capability, reverse=False):
    from kernellab.ops.scan.gpu.launch import variant_of

    tensor = CASES[case].input(name, dtype, "cpu")
    work = launch(name, tuple(tensor.shape), CASES[case].dim, dtype, tensor.stride(), reverse)
    return compiled_to_fit(variant_of(work), capability)


def random_calls(rank, longest, permuted):
    chance = random.Random(rank)
    for _ in range(200):
        sizes = [
            (chance.randint(1, 8), chance.randint(1, longest), 16 * chance.randint(1, 6)) for _ in range(rank)
        ]
        shape = tuple(map(chance.choice, sizes))
        order = chance.sample(range(rank), rank) if permuted and chance.random() < 0.5 else range(rank)
        stored = dense_strides([shape[at] for at in order])
        yield shape, chance.randrange(rank), tuple(stored[order.index(at)] for at in range(rank))


@pytest.mark.triton
@each_card(75)
@pytest.mark.parametrize(
    ("name", "case", "dtype", "reverse"),
    [
        ("cumsum", "one long line", torch.bfloat16, True),
        ("cummax", "tall", torch.float32, False),
        ("logcumsumexp", "two columns", torch.float32, False),
        ("cumprod", "overlapping strips", torch.complex128, True),
        ("cummin", "low and wide", torch.float16, False),
        (RECURRENCE, "columns", torch.float32, True),
        (RECURRENCE, "transposed input", torch.complex64, False),
    ],
    ids=str,
)
def test_compiles(tuned, name, case, dtype, reverse, capability):
    compiled(name, case, dtype, capability, reverse)


@pytest.mark.triton
def test_an_exclusive_sum_in_runs_compiles_with_an_early_start():
    from kernellab.ops.scan.gpu.launch import CLEAR, variant_of

    source = Layout((50_000, 67), (67, 1), torch.float32, GPU)
    work = plan_of("cumsum", source, source._replace(dtype=torch.bool), dim=0, exclusive=True).work
    assert work.kernel.tile.split and work.scratch_words
    for variant in (variant_of(work, early=True), CLEAR):
        assert "griddepcontrol.wait" in compiled_to_fit(variant, 90).asm["ptx"]


@pytest.mark.triton
@each_card(86)
def test_a_kernel_that_loads_ahead_fits(capability):
    from kernellab.ops.scan.gpu.launch import variant_of

    work = launch(RECURRENCE, (4096, 8192), 0)
    assert work.kernel.tile.stages == 3
    assert ("cp.async" in compiled_to_fit(variant_of(work), capability).asm["ptx"]) == (capability >= 80)


@pytest.mark.triton
@each_card(75)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("cummax", torch.float64), (RECURRENCE, torch.bfloat16)]
    + [pytest.param(name, torch.float32, marks=pytest.mark.slow) for name in NAMES]
    + [pytest.param("logcumsumexp", torch.complex128, marks=pytest.mark.slow)],
    ids=str,
)
def test_the_general_kernel_compiles(name, dtype, capability):
    from kernellab.ops.scan.gpu.launch import general_variant

    element, has_gate = Element(dtype), name == RECURRENCE
    elements = Operands(element, element, *[element if has_gate else None] * 2)
    rule = rule_for(name, dtype.is_complex, False, has_gate, has_gate)
    compiled_to_fit(general_variant(rule, elements, 4), capability)


@pytest.mark.triton
@pytest.mark.parametrize("case", ["one long line", "columns"])
def test_compiled_code_moves_vectors_and_scans_a_tile_once(tuned, case):
    kernel = compiled("cumsum", case, torch.float32, 90)
    assert set(re.findall(r"(ld|st)\.global\S*\.v4\.b32", kernel.asm["ptx"])) == {"ld", "st"}
    assert kernel.asm["ttgir"].count('"tt.scan"') == len(["runs", "groups", "siblings"])


@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.float32, torch.complex128], ids=str)
@pytest.mark.parametrize(("rank", "longest"), [(1, 10**7), (2, 20_000), (3, 1000), (4, 100), (5, 50)])
def test_random_shapes_need_a_dozen_compilations_at_most(dtype, rank, longest):
    calls = random_calls(rank, longest, permuted=True)
    launches = (launch("cumsum", shape, dim, dtype, strides) for shape, dim, strides in calls)
    assert 1 <= len({one.kernel if one else "general" for one in launches}) <= 12


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("name", ["cumsum", "cummax"])
def test_scratch_is_a_hundredth_of_the_input_and_a_mebibyte_at_most(tuned, name, dtype):
    for shape, dim, strides in (*random_calls(2, 10**6, True), *random_calls(3, 10**4, True)):
        work = launch(name, shape, dim, dtype, strides)
        assert 8 * work.scratch_words <= work.lines.bytes_read // 100 + 2**20


@pytest.mark.parametrize(
    ("shape", "dim"),
    [((2**26,), 0), ((2**24, 4), 1), ((8, 2**23), 1), ((8192, 8192), 0), ((2**24, 4), 0)],
    ids=str,
)
def test_every_kind_of_shape_has_programs_to_fill_a_gpu(shape, dim):
    assert launch("cumsum", shape, dim).programs >= 1024
