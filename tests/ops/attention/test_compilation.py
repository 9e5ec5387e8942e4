"""The kernels compile to fit every card, without a GPU, and new shapes seldom compile anything."""

import itertools
import random
import re
from types import SimpleNamespace

import pytest
import torch

from kernellab.ops.attention import plan
from kernellab.ops.attention.gpu import tile_sizes
from kernellab.ops.attention.gpu.decoding.plan import decoder_for
from kernellab.ops.attention.gpu.hopper import plan as hopper
from kernellab.ops.attention.gpu.plan import kernel_for
from kernellab.ops.attention.gpu.tile_sizes import ATTEND, HUGE, KEY_GRADIENTS, LONG, MEDIUM, Card, Needs
from kernellab.ops.attention.problem import SDPA, Options
from kernellab.runtime.gpu import limits
from kernellab.runtime.layout import Layout, dense_strides
from kernellab.runtime.plans import Call
from tests.compiling import compiled_to_fit, each_card

pytestmark = pytest.mark.triton

KERNELS = (ATTEND, tile_sizes.QUERY_GRADIENTS, KEY_GRADIENTS)
HALF, FLOAT = torch.bfloat16, torch.float32


def kernel_of(capability, name, size, columns, dtype, aligned=True, extras=False):
    """`extras` are all that can add to a kernel's needs: a wide mask, dropout, a window and grouped heads."""
    vector, mask = 16 // dtype.itemsize if aligned else 1, FLOAT if extras else None
    mask_vector, grouped = 4 if extras and aligned else 1, extras and name == KEY_GRADIENTS
    columns = tile_sizes.columns_for(columns, aligned)
    needs = Needs(name, size, columns, dtype, vector, mask, mask_vector, extras, extras, grouped, False)
    return kernel_for(needs, Card(capability, limits.SHARED_BYTES[capability]))


def compiled(capability, *kind, **options):
    from kernellab.ops.attention.gpu.launch import variant_of

    return compiled_to_fit(variant_of(kernel_of(capability, *kind, **options)), capability)


@pytest.mark.parametrize(
    ("capability", "name", "size", "columns", "dtype", "product"),
    [
        (75, ATTEND, MEDIUM, 64, HALF, "fma"),
        (86, KEY_GRADIENTS, MEDIUM, 64, HALF, "mma.sync"),
        (90, tile_sizes.QUERY_GRADIENTS, MEDIUM, 80, HALF, "wgmma"),
        (90, ATTEND, HUGE, 128, HALF, "cp.async.bulk"),
        (100, ATTEND, LONG, 128, FLOAT, "mma"),
        (100, KEY_GRADIENTS, LONG, 256, HALF, "mma"),
    ],
    ids=str,
)
def test_each_generation_of_cards_gets_its_instructions(capability, name, size, columns, dtype, product):
    ptx = compiled(capability, name, size, columns, dtype, extras=capability == 86).asm["ptx"]
    assert re.search(r"st\.global\S*\.v[48]\.b32", ptx)
    assert product in ptx


@pytest.mark.slow
@pytest.mark.parametrize("capability", limits.SHARED_BYTES)
@pytest.mark.parametrize("dtype", [HALF, FLOAT], ids=str)
@pytest.mark.parametrize("columns", tile_sizes.PIECES)
@pytest.mark.parametrize("name", KERNELS)
def test_every_tile_fits_every_card(name, columns, dtype, capability):
    # Of the sizes that share a tile, the longest has the loop, and so needs the most.
    kinds = {
        (kernel_of(capability, name, size, columns, dtype, *options).tile, *options): (size, *options)
        for size, *options in itertools.product(range(HUGE + 1), (True, False), (False, True))
        if options[0] or options[1]
    }
    for size, *options in kinds.values():
        compiled(capability, name, size, columns, dtype, *options)


def compile_decoder(capability, columns, dtype, aligned, extras, is_tall):
    from kernellab.ops.attention.gpu.decoding.launch import variants_of

    vector, mask = 16 // dtype.itemsize if aligned else 1, FLOAT if extras else None
    columns = tile_sizes.columns_for(columns, aligned)
    needs = Needs(ATTEND, LONG, columns, dtype, vector, mask, 1, False, extras, False, False)
    decoder = decoder_for(needs, is_tall, Card(capability, limits.SHARED_BYTES[capability]))
    return [compiled_to_fit(variant, capability).asm["ptx"] for variant in variants_of(decoder)]


def test_decoding_loads_its_keys_ahead_and_its_parts_as_vectors():
    decode, merge = compile_decoder(90, 128, HALF, True, False, False)
    assert "cp.async" in decode and re.search(r"ld\.global\S*\.v4\.b32", merge)
    assert all("griddepcontrol.wait" in ptx for ptx in (decode, merge))


@pytest.mark.slow
@pytest.mark.parametrize("capability", limits.SHARED_BYTES)
@pytest.mark.parametrize("dtype", [HALF, FLOAT], ids=str)
@pytest.mark.parametrize("columns", tile_sizes.PIECES)
def test_decoding_fits_every_card(columns, dtype, capability):
    for (aligned, extras), is_tall in itertools.product([(1, 0), (1, 1), (0, 1)], (False, True)):
        compile_decoder(capability, columns, dtype, bool(aligned), bool(extras), is_tall)


def test_a_growing_cache_and_its_mask_need_one_decoder(monkeypatch):
    monkeypatch.setattr(plan, "card_of", lambda device: tile_sizes.H100)
    options, needed = Options(SDPA, 0.0, False, None, True, has_mask=True), set()
    for keys in range(33, 200_000, 997):
        shapes = [(2, 32, 1, 128), (2, 8, keys, 128), (2, 8, keys, 128), (2, 1, 1, keys)]
        inputs = tuple(Layout(one, dense_strides(one), HALF, torch.device("cuda", 0)) for one in shapes)
        call = Call(inputs, plan.describe_output(inputs, options), options, "triton")
        needed.add(plan.plan_forward(call).work.decoder)
    assert len(needed) == 1


@each_card(90)
def test_the_lister_of_tiles_compiles(capability):
    from kernellab.ops.attention.gpu.launch import LISTER

    compiled_to_fit(LISTER, capability)


@pytest.mark.parametrize(("shared", "columns", "lacking"), [(262_720, 0, "shared"), (0, 608, "tensor")])
def test_a_kernel_that_does_not_fit_is_never_loaded(shared, columns, lacking, monkeypatch):
    from kernellab.runtime.gpu import launch

    card = SimpleNamespace(name="B200", shared_memory_per_block_optin=limits.SHARED_BYTES[100])
    binary = SimpleNamespace(name="attend", shared_bytes=shared, tensor_columns=columns)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(limits, "capability_of", lambda device: 100)
    monkeypatch.setattr(launch, "binary_for", lambda *arguments: binary)
    with pytest.raises(NotImplementedError, match=f"of {lacking} memory, but the B200 has"):
        launch.load_directly(object(), 0)


@pytest.mark.parametrize(
    ("major", "driver", "cure"), [(7, 13_000, "sm_75"), (8, 11_080, "Update the driver")]
)
def test_an_old_card_or_driver_is_named(major, driver, cure, monkeypatch):
    card = SimpleNamespace(name="card", major=major, minor=0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(limits, "driver_version", lambda: driver)
    with pytest.raises(RuntimeError, match=cure):
        limits.capability_of.__wrapped__(0)


def test_a_t4_is_said_to_use_no_tensor_cores(monkeypatch):
    import kernellab as kl

    monkeypatch.setattr(tile_sizes, "card_of", lambda device: Card(75, 64 << 10))
    assert "no tensor cores" in repr(kl.explain(kl.scaled_dot_product_attention, *torch.ones(3, 2, 4, 8)))


def launches_for(batch, heads, length, dim, dtype):
    shapes = [(batch, count, length, dim) for count in (heads, 1, 1)]
    inputs = tuple(Layout(one, dense_strides(one), dtype, torch.device("cuda", 0)) for one in shapes)
    options = Options(SDPA, 0.0, False, None, False)
    return plan.plan_forward(Call(inputs, plan.describe_output(inputs, options), options, "triton")).work


@pytest.mark.usefixtures("true_tiles")
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_one_head_dim_needs_five_compilations_at_most(dtype, monkeypatch):
    monkeypatch.setattr(plan, "card_of", lambda device: tile_sizes.H100)
    shapes = list(itertools.product((1, 7, 300), (1, 16), (2, 32, 33, 300, 600, 2048, 20_000)))
    for dim in (7, *tile_sizes.PIECES):
        assert 1 <= len({launch[0] for one in shapes for launch in launches_for(*one, dim, dtype)}) <= 5


@pytest.mark.usefixtures("true_tiles")
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_random_shapes_need_a_dozen_compilations_at_most(dtype, monkeypatch):
    monkeypatch.setattr(plan, "card_of", lambda device: tile_sizes.H100)
    chance, needed, for_hopper = random.Random(0), set(), set()
    for _ in range(200):
        length = chance.randint(1, chance.choice([32, 300, 5000]))
        dim = chance.choice([chance.randint(1, 256), 8 * chance.randint(1, 32)])
        for launch in launches_for(2, chance.randint(1, 9), length, dim, dtype):
            (for_hopper if isinstance(launch, hopper.Launch) else needed).add(launch[0])
    assert 1 <= len(needed) <= 12
    # Hopper's kernel is as wide as the heads are, so it is compiled once for each width that they round to.
    assert len(for_hopper) == len({build.widths for build in for_hopper}) <= 9


def test_registers_are_capped_only_in_the_kernel_that_the_cap_was_tuned_for():
    needs = Needs(KEY_GRADIENTS, LONG, 80, HALF, 8, None, 1, False, False, False, False)
    assert kernel_for(needs, tile_sizes.H100).tile.registers
    for more in ({"grouped": True}, {"windowed": True}, {"dropout": True}, {"mask": HALF}):
        assert kernel_for(needs._replace(**more), tile_sizes.H100).tile.registers is None
