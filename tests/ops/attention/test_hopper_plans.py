"""Which calls take Hopper's kernels, and what these compile to. It needs no GPU."""

import itertools
import random
import re

import pytest
import torch

import kernellab as kl
from kernellab.ops.attention import plan
from kernellab.ops.attention.gpu.hopper import plan as hopper
from kernellab.ops.attention.gpu.hopper.guards import HOPPER, MOST_TOKENS, TRIED_TRITONS
from kernellab.ops.attention.gpu.tile_sizes import H100, Card
from kernellab.ops.attention.problem import ABSENT, SDPA, SHARED_BOUNDS, VARLEN, Options
from kernellab.runtime import backends
from kernellab.runtime.layout import Layout, dense_strides
from kernellab.runtime.plans import Call
from tests.compiling import compiled_to_fit

pytestmark = pytest.mark.triton

HALF, CUDA = torch.bfloat16, torch.device("cuda", 0)
PLAIN = Options(SDPA, 0.0, False, None, False)


@pytest.fixture(autouse=True)
def _on_an_h100(monkeypatch):
    monkeypatch.setattr(plan, "card_of", lambda device: H100)
    monkeypatch.setattr(backends, "TRIED_TRITONS", (backends.triton_release(),))


def layout(*shape, dtype=HALF, strides=None):
    return Layout(shape, strides or dense_strides(shape), dtype, CUDA)


def planned(*inputs, options=PLAIN):
    inputs = inputs * 3 if len(inputs) == 1 else inputs
    return plan.plan_forward(Call(inputs, plan.describe_output(inputs, options), options, "triton"))


def refusal(*inputs, **keywords):
    work = planned(*inputs, **keywords).explain()
    assert (HOPPER.name in work.launches[0].detail) != bool(work.refused)
    return work.refused[0].reason if work.refused else None


LONG = layout(2, 16, 2048, 64)


def test_a_long_call_is_explained():
    work = planned(layout(2, 16, 2048, 80)).explain()
    assert work.launches[0].workers == H100.processors and "64 + 16 columns" in work.launches[0].detail
    assert all(guard.name in work.notes[0] for guard in HOPPER.guards)


@pytest.mark.parametrize(
    ("guard", "inputs", "options"),
    [
        ("long sequences", [layout(512, 16, 100, 64)], PLAIN),
        ("long sequences", [layout(512, 16, 400, 64)], PLAIN),
        ("enough work", [layout(1, 2, 1024, 64)], PLAIN),
        ("half precision", [layout(2, 16, 2048, 64, dtype=torch.float32)], PLAIN),
        ("plain scores", [LONG] * 3 + [layout(2048, 2048, dtype=torch.bool)], PLAIN._replace(has_mask=True)),
        ("plain scores", [LONG] * 3 + [layout(1, dtype=torch.int64)], PLAIN._replace(dropout_p=0.1)),
        ("plain scores", [LONG], PLAIN._replace(scale=-1.0)),
        ("plain scores", [LONG], PLAIN._replace(scale=1e-50)),
        ("whole rows", [layout(2, 16, 2048, 36)], PLAIN),
        ("whole rows", [LONG._replace(misalignment=2)], PLAIN),
        ("whole rows", [LONG, LONG, layout(2, 16, 2048, 64, strides=(0, 64, 0, 1))], PLAIN),
        ("whole rows", [*[LONG._replace(shape=(2, 16, 2048, 0))] * 2, LONG], PLAIN._replace(scale=1.0)),
        ("token count", [LONG, *[layout(2, 16, MOST_TOKENS + 1, 64)] * 2], PLAIN),
    ],
)
def test_a_guard_that_fails_is_named(guard, inputs, options):
    assert refusal(*inputs, options=options).startswith(guard)


def test_a_ragged_batch_is_judged_by_its_mean_length_and_its_window():
    def refused(sequences, **changes):
        options = PLAIN._replace(name=VARLEN, bounds=SHARED_BOUNDS, **changes)
        return refusal(
            *[layout(30_000, 16, 64)] * 3, layout(sequences + 1, dtype=torch.int32), options=options
        )

    assert refused(20) is None and refused(20, window=(1024, 0)) is None
    assert refused(300).startswith("long sequences") and refused(20, window=(64, 0)).startswith(
        "long sequences"
    )


@pytest.mark.parametrize("value_offsets", [3, 4])
def test_a_value_with_offsets_of_its_own_gets_the_plain_backward_pass(value_offsets):
    bounds = (3, ABSENT, 3, ABSENT, value_offsets, ABSENT)
    options = PLAIN._replace(bounds=bounds, keeps_statistics=True)
    inputs = (*[layout(16, 8192, 128)] * 3, *[layout(5, dtype=torch.int64)] * 2)
    assert refusal(*inputs, options=options) is None
    output, statistics = plan.describe_output(inputs, options)
    inputs += output, statistics, output
    backward = plan.plan_backward(Call(inputs, plan.describe_gradients(inputs, options), options, "triton"))
    assert {isinstance(launch, hopper.Launch) for launch in backward.work} == {value_offsets == 3}


def test_other_cards_and_untried_tritons_keep_the_plain_kernel(monkeypatch):
    assert refusal(LONG) is None
    monkeypatch.setattr(backends, "TRIED_TRITONS", ())
    assert refusal(LONG).startswith("tried Triton")
    for capability in (80, 100):
        monkeypatch.setattr(
            plan, "card_of", lambda device, number=capability: Card(number, H100.shared_bytes)
        )
        assert f"this card is sm_{capability}" in refusal(LONG)


def test_explain_shows_the_guard(monkeypatch):
    monkeypatch.undo()
    tokens = torch.zeros(64, dtype=HALF).expand(2, 16, 2048, 64).contiguous()
    with kl.backend("triton"):
        shown = repr(kl.explain(kl.scaled_dot_product_attention, tokens, tokens, tokens))
    assert re.search(r"refused +warp-specialised +Hopper: Gluon has no interpreter", shown)


def test_a_head_dim_is_padded_by_less_than_the_next_power_of_two():
    assert [sum(hopper.pieces_of(dim)) for dim in (40, 72, 80, 96, 160)] == [48, 80, 80, 96, 160]
    for dim in range(8, 257, 8):
        pieces = hopper.pieces_of(dim)
        assert sum(pieces[:-1]) < dim <= sum(pieces) and all(piece.bit_count() == 1 for piece in pieces)


def test_one_kernel_serves_a_head_dim_at_every_length():
    chance, needed = random.Random(0), set()
    for _ in range(100):
        queries, keys, heads = chance.randint(2048, 9000), chance.randint(2048, 9000), chance.randint(8, 40)
        options = PLAIN._replace(is_causal=chance.random() < 0.5)
        (launch,) = planned(
            layout(1, heads, queries, 96), *[layout(1, 1, keys, 96)] * 2, options=options
        ).work
        needed.add(launch.build)
    assert len(needed) == 1


@pytest.mark.parametrize("is_ragged", [False, True])
def test_a_tensor_map_finds_each_row_and_none_past_the_end(is_ragged):
    from kernellab.ops.attention.gpu.hopper.launch import map_of

    options = PLAIN._replace(name=VARLEN, bounds=SHARED_BOUNDS) if is_ragged else PLAIN
    inputs = [*[layout(9000, 16, 64)] * 3, layout(4, dtype=torch.int32)] if is_ragged else [LONG]
    described = map_of("key", planned(*inputs, options=options).geometry, 128, 64)

    def element(row, head, sequence, wrap=0):
        place = row, head, sequence, wrap
        if all(0 <= at < size for at, size in zip(place, described.sizes[1:], strict=True)):
            return sum(at * stride for at, stride in zip(place, described.strides, strict=True)) % 2**64 // 2
        return None

    if is_ragged:
        start, length = 8000, 1000
        found = [
            element(MOST_TOKENS - length + row, 3, start + length, MOST_TOKENS) for row in (0, 999, 1000)
        ]
        assert found == [(8000 * 16 + 3) * 64, (8999 * 16 + 3) * 64, None]
    else:
        assert [element(row, 3, 1) for row in (5, 2048)] == [((16 + 3) * 2048 + 5) * 64, None]
    assert described.span == inputs[0].dtype.itemsize * torch.Size(inputs[0].shape).numel()
    assert all(stride % 16 == 0 and 0 <= stride < 2**40 for stride in described.strides)


def test_the_tiles_of_any_two_head_dims_leave_room_for_the_barriers():
    dims = range(16, 257, 16)
    for is_backward, dim, value_dim in itertools.product((False, True), dims, dims):
        for build in hopper.builds_for(is_backward, HALF, dim, value_dim, False):
            outer, inner, _ = (sum(sum(build.widths_of(name)) for name in side) for side in build.operands)
            held = build.outer * (outer * build.outer_stages + sum(set(build.result_widths)))
            assert 2 * (held + build.inner * inner * build.stages) <= H100.shared_bytes - 3072, build


def compiled(is_backward, *kind):
    from kernellab.ops.attention.gpu.hopper.launch import variant_of

    if backends.triton_release() not in TRIED_TRITONS:
        pytest.skip("this Triton keeps the plain kernels")
    return [compiled_to_fit(variant_of(build), 90) for build in hopper.builds_for(is_backward, *kind)]


@pytest.mark.parametrize("is_backward", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_warps_are_specialised_and_the_products_asynchronous(is_backward):
    for kernel in compiled(is_backward, HALF, 40, 40, True):
        assert kernel.metadata.num_warps == 12
        assert all(
            word in kernel.asm["ptx"] for word in ("setmaxnreg", "cp.async.bulk.tensor", "wgmma.mma_async")
        )


@pytest.mark.slow
@pytest.mark.parametrize("dim", sorted({sum(hopper.pieces_of(dim)) for dim in range(8, 257, 8)}))
def test_every_head_dim_fits_the_card(dim):
    for is_backward, value_dim in itertools.product((False, True), {dim, 128}):
        compiled(is_backward, torch.float16, dim, value_dim, True)
